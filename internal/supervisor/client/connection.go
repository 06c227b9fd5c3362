package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"berth/internal/api/supervisorapi"
)

// defaultRequestTimeout exceeds the supervisor's own timeout for creating a container. A hung supervisor ends a request much
// earlier, by being replaced.
const defaultRequestTimeout = 5 * time.Minute

// connection matches the responses on one socket to their requests.
type connection struct {
	socket   net.Conn
	decoder  *json.Decoder
	stalls   *stallMonitor
	openedAt time.Time
	// closed is closed after the Client has dropped the connection.
	closed chan struct{}
	// writeSlot holds a value while a request is being written, which keeps the requests in order.
	writeSlot chan struct{}

	mu            sync.Mutex
	lastRequestID int
	pending       map[int]chan supervisorapi.Response
}

// newConnection returns a connection that calls onStallChange when a stall of the supervisor begins or ends, and onHang
// after each HangTimeout of a stall.
func newConnection(socket net.Conn, onStallChange, onHang func()) *connection {
	conn := &connection{
		openedAt:  time.Now(),
		socket:    socket,
		decoder:   json.NewDecoder(socket),
		closed:    make(chan struct{}),
		writeSlot: make(chan struct{}, 1),
		pending:   map[int]chan supervisorapi.Response{},
	}
	conn.stalls = &stallMonitor{sendPing: conn.sendPing, onChange: onStallChange, onHang: onHang}
	return conn
}

func (c *connection) closeSocket() { _ = c.socket.Close() }

func (c *connection) readMessage() (supervisorapi.Message, error) {
	var message supervisorapi.Message
	err := c.decoder.Decode(&message)
	c.stalls.recordMessage()
	return message, err
}

func (c *connection) writeRequest(request supervisorapi.Request) error {
	return json.NewEncoder(c.socket).Encode(request)
}

// sendPing waits for any response, so it also works with a supervisor that does not know MethodPing.
func (c *connection) sendPing() {
	_, _ = c.exchangeRequest(context.Background(), supervisorapi.Request{Method: supervisorapi.MethodPing}, nil)
}

// sendRequest sends request and waits for its response. If ctx expires because the supervisor is stalled, the error is
// ErrNotResponding. A ctx without a deadline gets defaultRequestTimeout.
// Detecting a stall delays the return by up to stallTimeout at the beginning of a stall.
func (c *connection) sendRequest(ctx context.Context, request supervisorapi.Request) (supervisorapi.Response, error) {
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultRequestTimeout)
		defer cancel()
	}
	start := time.Now()
	pingTicker := time.NewTicker(pingInterval)
	defer pingTicker.Stop()
	response, err := c.exchangeRequest(ctx, request, pingTicker.C)
	if errors.Is(err, context.DeadlineExceeded) && c.stalls.wasSlowSince(start) {
		return response, fmt.Errorf("request %q: %w", request.Method, ErrNotResponding)
	}
	return response, err
}

// exchangeRequest assigns request an ID, writes it, and waits for its response. It starts a ping at each of pingTicks.
func (c *connection) exchangeRequest(
	ctx context.Context, request supervisorapi.Request, pingTicks <-chan time.Time,
) (supervisorapi.Response, error) {
	requestID, responses := c.addPending()
	defer c.removePending(requestID)
	request.ID = requestID
	writeSlot := c.writeSlot
	for {
		select {
		case writeSlot <- struct{}{}:
			writeSlot = nil
			go c.writeAndReleaseSlot(request) // the write blocks once a stalled supervisor's socket buffer is full
		case <-pingTicks:
			c.stalls.startPing()
		case response := <-responses:
			return response, response.Err()
		case <-c.closed:
			return supervisorapi.Response{}, ErrUnavailable
		case <-ctx.Done():
			return supervisorapi.Response{}, ctx.Err()
		}
	}
}

func (c *connection) writeAndReleaseSlot(request supervisorapi.Request) {
	if c.writeRequest(request) != nil {
		c.closeSocket()
	}
	<-c.writeSlot
}

func (c *connection) addPending() (requestID int, responses <-chan supervisorapi.Response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastRequestID++
	c.pending[c.lastRequestID] = make(chan supervisorapi.Response, 1)
	return c.lastRequestID, c.pending[c.lastRequestID]
}

func (c *connection) removePending(requestID int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, requestID)
}

func (c *connection) deliverResponses(responses []supervisorapi.Response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, response := range responses {
		if waiter := c.pending[response.RequestID]; waiter != nil {
			waiter <- response
			delete(c.pending, response.RequestID)
		}
	}
}
