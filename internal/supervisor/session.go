package supervisor

import (
	"context"
	"encoding/json"
	"net"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// session is one connection from an agent. An agent that stops reading blocks nothing, because the session queues run IDs
// and sends only the newest status of each.
type session struct {
	conn           net.Conn
	messagePending syncutil.Notifier

	// server.mu guards these fields.
	changedRuns map[pod.RunID]bool
	responses   []supervisorapi.Response
}

// serveConnection handles the requests on conn concurrently, until reading fails.
func (s *server) serveConnection(conn net.Conn) {
	defer conn.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	agent := &session{conn: conn, messagePending: syncutil.NewNotifier(), changedRuns: map[pod.RunID]bool{}}
	if !s.addSession(agent) {
		return
	}
	defer s.removeSession(agent)
	go s.sendMessages(ctx, agent)

	decoder := json.NewDecoder(conn)
	for {
		var request supervisorapi.Request
		if decoder.Decode(&request) != nil {
			return
		}
		complete := s.beginRequest(ctx, request)
		go func() {
			response := supervisorapi.Response{RequestID: request.ID}
			err := complete(&response)
			response.SetError(err)
			s.queueResponse(agent, response)
		}()
	}
}

// addSession registers agent and queues every run for it. It returns false if the server is exiting.
func (s *server) addSession(agent *session) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.exiting {
		return false
	}
	s.sessions[agent] = true
	for runID := range s.statuses {
		agent.changedRuns[runID] = true
	}
	return true
}

func (s *server) removeSession(agent *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, agent)
	s.pendingStartCheck.Notify()
	s.sessionEnded.Notify()
	s.notifyIfIdleLocked()
}

func (s *server) queueResponse(agent *session, response supervisorapi.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	agent.responses = append(agent.responses, response)
	agent.messagePending.Notify()
}

// sendMessages writes the first message, and then one message per notification, until a write fails or ctx is done.
func (s *server) sendMessages(ctx context.Context, agent *session) {
	encoder := json.NewEncoder(agent.conn)
	message := s.takePendingMessage(agent)
	message.BuildID = s.buildID
	for encoder.Encode(message) == nil {
		select {
		case <-agent.messagePending:
			message = s.takePendingMessage(agent)
		case <-ctx.Done():
			return
		}
	}
}

// takePendingMessage empties both queues of agent under one lock, so a response never precedes its status changes.
func (s *server) takePendingMessage(agent *session) supervisorapi.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	message := supervisorapi.Message{Responses: agent.responses, Shutdown: s.shutdownPhase}
	for runID := range agent.changedRuns {
		if status, found := s.statuses[runID]; found {
			message.Runs = append(message.Runs, status)
		} else {
			message.RemovedRuns = append(message.RemovedRuns, runID)
		}
	}
	clear(agent.changedRuns)
	agent.responses = nil
	return message
}
