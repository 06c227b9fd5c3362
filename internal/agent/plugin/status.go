package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"berth/internal/api/pluginpb"
	"berth/internal/metadata"
	"berth/internal/pod"
)

const (
	// earlyInitializationQuery is the GetStatusRequest.Data that asks whether the early stage is done.
	earlyInitializationQuery = "early-initialization"
	// reportTimeout is half of the guest agent's RPC deadline. After two missed deadlines it restarts the plugin.
	reportTimeout = time.Second
	// maxResultsBytes is below 4 MiB, the size at which the guest agent drops a response.
	maxResultsBytes = 3 << 20
)

// GetStatus never returns an error. A non-zero code, which the guest agent only records, means that the agent is not running
// or, for earlyInitializationQuery, that the early stage is not done.
func (s *service) GetStatus(_ context.Context, req *pluginpb.GetStatusRequest) (*pluginpb.Status, error) {
	s.mu.Lock()
	agent := s.agent
	startErr := s.startErr
	s.mu.Unlock()

	var snapshot agentSnapshot
	if agent != nil {
		snapshot = s.takeSnapshot(agent)
	}
	agentErr := errors.Join(startErr, snapshot.err)
	healthy := agentErr == nil
	if req.GetData() == earlyInitializationQuery {
		healthy = snapshot.earlyDone
	}
	status := &pluginpb.Status{Results: encodeResults(snapshot.report, agentErr)}
	if !healthy {
		status.Code = 1
	}
	return status, nil
}

type agentSnapshot struct {
	earlyDone bool
	report    pod.Report
	// err is set if the agent panicked or timed out.
	err error
}

// takeSnapshot queries agent, for at most reportTimeout. Concurrent callers share one goroutine, so a deadlocked agent
// blocks only that goroutine.
func (s *service) takeSnapshot(agent Agent) agentSnapshot {
	results := s.reportCalls.DoChan("", func() (any, error) {
		var snapshot agentSnapshot
		snapshot.err = s.recoverPanic(func() error {
			snapshot.earlyDone = agent.EarlyDone()
			snapshot.report = metadata.TruncateReport(agent.Report(), maxResultsBytes)
			return nil
		})
		return snapshot, nil
	})
	select {
	case result := <-results:
		return result.Val.(agentSnapshot)
	case <-time.After(reportTimeout):
		return agentSnapshot{err: fmt.Errorf("the agent did not report its status within %v", reportTimeout)}
	}
}

// encodeResults returns one JSON object per module and per pod, omitting those that would exceed maxResultsBytes. If agentErr
// is not nil, the first object is a failed module with the ID "agent".
func encodeResults(report pod.Report, agentErr error) []string {
	var results []string
	remainingBytes := maxResultsBytes
	appendResult := func(object any) {
		// json.Marshal also replaces invalid UTF-8, which a protobuf string must not contain.
		if data, err := json.Marshal(object); err == nil && len(data) <= remainingBytes {
			results = append(results, string(data))
			remainingBytes -= len(data)
		}
	}
	if agentErr != nil {
		appendResult(pod.ModuleStatus{ID: "agent", Stage: "early", InitType: "blocking", Status: "failed", Error: agentErr.Error()})
	}
	for _, module := range report.Modules {
		appendResult(module)
	}
	for _, status := range report.Pods {
		appendResult(status)
	}
	return results
}
