package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"berth/internal/platform/localsock"
	"berth/internal/platform/process"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// reconnectInterval is the delay between connection attempts in RetryWhileUnavailable.
const reconnectInterval = 100 * time.Millisecond

// Client calls the agent. Each call opens its own connection, so a Client does not need to be closed.
type Client struct{ stateDir string }

// NewClient returns a client for the agent that uses stateDir. The agent does not need to be running.
func NewClient(stateDir string) Client { return Client{stateDir: stateDir} }

// GetReport returns the status document.
func (c Client) GetReport(ctx context.Context) (pod.Report, error) {
	resp, err := c.callUnary(ctx, request{Method: methodReport})
	return resp.Report, err
}

// Watch calls onReport with the current status document and again after each change. It returns when ctx is done,
// onReport returns an error, or the agent exits.
func (c Client) Watch(ctx context.Context, onReport func(pod.Report) error) error {
	return c.callStream(ctx, request{Method: methodWatch}, func(resp response) (bool, error) {
		if resp.Error != nil {
			return false, resp.Error
		}
		return true, onReport(resp.Report)
	})
}

// Stop stops a pod. The pod stays stopped until Start.
func (c Client) Stop(ctx context.Context, name pod.Name) error {
	return c.sendCommand(ctx, methodStop, name)
}

// Start starts a pod that was stopped with Stop.
func (c Client) Start(ctx context.Context, name pod.Name) error {
	return c.sendCommand(ctx, methodStart, name)
}

// Restart starts a new run of a pod.
func (c Client) Restart(ctx context.Context, name pod.Name) error {
	return c.sendCommand(ctx, methodRestart, name)
}

// Retry deploys a pod's rolled-back, failed or rejected manifest again, and skips any backoff.
func (c Client) Retry(ctx context.Context, name pod.Name) (RetryResult, error) {
	resp, err := c.callUnary(ctx, request{Method: methodRetry, Pod: name})
	return resp.Retry, err
}

// WaitForUpdate blocks until a pod's update has a result, and returns an error unless that is pod.UpdateCurrent.
func (c Client) WaitForUpdate(ctx context.Context, name pod.Name) error {
	return c.sendCommand(ctx, methodWaitForUpdate, name)
}

// ListHistory returns a pod's last revisions, oldest first.
func (c Client) ListHistory(ctx context.Context, name pod.Name) ([]pod.HistoryEntry, error) {
	resp, err := c.callUnary(ctx, request{Method: methodHistory, Pod: name})
	return resp.History, err
}

// ReadManifest returns the manifest of a pod's history entry.
func (c Client) ReadManifest(ctx context.Context, name pod.Name, number int) (string, error) {
	resp, err := c.callUnary(ctx, request{Method: methodManifest, Pod: name, Number: number})
	return string(resp.Manifest), err
}

// Rollback starts a rollback to a pod's history entry, or to its previous good revision if number is 0.
func (c Client) Rollback(ctx context.Context, name pod.Name, number int) (RollbackResult, error) {
	resp, err := c.callUnary(ctx, request{Method: methodRollback, Pod: name, Number: number})
	return resp.Rollback, err
}

// WaitForRollback blocks until the rollback to revisionID has a result, and returns an error unless it succeeded.
func (c Client) WaitForRollback(ctx context.Context, name pod.Name, revisionID pod.Hash) error {
	_, err := c.callUnary(ctx, request{Method: methodWaitForRollback, Pod: name, RevisionID: revisionID})
	return err
}

// Wait blocks until the pod exists and has completed, and returns its exit code.
func (c Client) Wait(ctx context.Context, name pod.Name) (int, error) {
	resp, err := c.callUnary(ctx, request{Method: methodWait, Pod: name})
	return resp.ExitCode, err
}

// Flush blocks until the pod's record, logs and status have been stored or delivered.
func (c Client) Flush(ctx context.Context, name pod.Name) error {
	return c.sendCommand(ctx, methodFlush, name)
}

// WaitForSupervisor blocks until the agent is connected to the supervisor.
func (c Client) WaitForSupervisor(ctx context.Context) error {
	_, err := c.callUnary(ctx, request{Method: methodWaitForSupervisor})
	return err
}

// Prune deletes the data that req selects. If it returns an error, the result still lists the deleted items.
func (c Client) Prune(ctx context.Context, req PruneRequest) (PruneResult, error) {
	resp, err := c.callUnary(ctx, request{Method: methodPrune, Prune: req})
	return resp.Pruned, err
}

// Exec returns the command that runs req.Argv in a container.
func (c Client) Exec(ctx context.Context, req ExecRequest) (process.Command, error) {
	called := methodExec
	if !req.Overrides.IsZero() {
		called = methodExecWithOverrides
	}
	resp, err := c.callUnary(ctx, request{Method: called, Exec: req})
	return resp.Command, err
}

// RetryWhileUnavailable repeats call while it returns ErrAgentUnavailable, so that it survives an agent restart.
func RetryWhileUnavailable(ctx context.Context, call func() error) error {
	for ctx.Err() == nil {
		if err := call(); !errors.Is(err, ErrAgentUnavailable) {
			return err
		}
		syncutil.Sleep(ctx, reconnectInterval)
	}
	return ctx.Err()
}

func (c Client) sendCommand(ctx context.Context, command method, name pod.Name) error {
	_, err := c.callUnary(ctx, request{Method: command, Pod: name})
	return err
}

// callUnary sends req and returns its only response. The response is also valid if the error is an *Error.
func (c Client) callUnary(ctx context.Context, req request) (response, error) {
	var result response
	err := c.callStream(ctx, req, func(resp response) (bool, error) {
		result = resp
		if resp.Error != nil {
			return false, resp.Error
		}
		return false, nil
	})
	return result, err
}

// dialAgent connects to the first of the agent's sockets that has a listener.
func (c Client) dialAgent(ctx context.Context) (conn net.Conn, err error) {
	for _, dir := range layout.ListSocketDirs(c.stateDir) {
		if conn, err = localsock.Dial(ctx, dir, SocketName); !errors.Is(err, localsock.ErrNoListener) {
			break
		}
	}
	return conn, err
}

// callStream sends req and passes each response to onResponse, until that returns false or an error.
func (c Client) callStream(ctx context.Context, req request, onResponse func(response) (more bool, err error)) error {
	conn, err := c.dialAgent(ctx)
	if errors.Is(err, localsock.ErrNoListener) {
		return fmt.Errorf("%w (state directory %s)", ErrAgentUnavailable, c.stateDir)
	} else if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	if err := json.NewEncoder(conn).Encode(req); err != nil {
		return translateTransportError(ctx, req.Method, err)
	}
	decoder := json.NewDecoder(conn)
	for {
		var resp response
		if err := decoder.Decode(&resp); err != nil {
			return translateTransportError(ctx, req.Method, err)
		}
		if more, err := onResponse(resp); err != nil || !more {
			return err
		}
	}
}

// translateTransportError maps a closed connection to ctx.Err() or ErrAgentUnavailable.
func translateTransportError(ctx context.Context, called method, err error) error {
	_, isNetworkError := errors.AsType[*net.OpError](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case isNetworkError || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: connection closed before the response", ErrAgentUnavailable)
	}
	return fmt.Errorf("decode response to %q request: %w", called, err)
}
