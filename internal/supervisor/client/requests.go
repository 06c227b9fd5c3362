package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// CreateRun registers a run, and returns when its first containers are created. If a container's own settings cause a
// failure, the run's status shows it and CreateRun succeeds. The call cannot be canceled, and ends after
// defaultRequestTimeout.
func (c *Client) CreateRun(spec supervisorapi.RunSpec) error {
	return c.sendCommand(context.Background(), supervisorapi.Request{Method: supervisorapi.MethodCreateRun, Spec: &spec})
}

// StartRun starts the tasks of a created run. It does not wait for them.
func (c *Client) StartRun(ctx context.Context, runID pod.RunID) error {
	return c.sendCommand(ctx, supervisorapi.Request{Method: supervisorapi.MethodStartRun, RunID: runID})
}

// SetPendingStart makes the supervisor have run runNumber of a pod started and routed, if no agent is connected once the
// pod's other runs have exited. It replaces the pod's earlier request, and runNumber 0 only cancels that. A stop of the run
// cancels it too, and a start does not. A supervisor that predates the method ignores it.
func (c *Client) SetPendingStart(ctx context.Context, name pod.Name, runNumber int) error {
	err := c.sendCommand(ctx, supervisorapi.Request{
		Method: supervisorapi.MethodSetPendingStart, RunID: pod.RunID{Pod: name, RunNumber: runNumber},
	})
	if remote, ok := errors.AsType[*supervisorapi.Error](err); ok && (remote.Code == "" || remote.Code == supervisorapi.CodeUnknownMethod) {
		return nil
	}
	return err
}

// StopRun begins a graceful stop, which the supervisor completes without the agent.
func (c *Client) StopRun(ctx context.Context, runID pod.RunID) error {
	return c.sendCommand(ctx, supervisorapi.Request{Method: supervisorapi.MethodStopRun, RunID: runID})
}

// RemoveRun stops a run, waits for its processes, and deletes everything except its logs. An unknown run is not an error.
func (c *Client) RemoveRun(ctx context.Context, runID pod.RunID) error {
	return c.sendCommand(ctx, supervisorapi.Request{Method: supervisorapi.MethodRemoveRun, RunID: runID})
}

// RemoveOrphans removes the containers and cgroups that belong to no run, and restores damaged run files.
func (c *Client) RemoveOrphans(ctx context.Context) error {
	return c.sendCommand(ctx, supervisorapi.Request{Method: supervisorapi.MethodRemoveOrphans})
}

// MarkStartupPassed records that an attempt has passed its startup probe. It returns ErrNotRunning if the attempt has exited.
func (c *Client) MarkStartupPassed(ctx context.Context, runID pod.RunID, attemptID string) error {
	return c.sendProbeResult(ctx, supervisorapi.Request{Method: supervisorapi.MethodMarkStartupPassed, RunID: runID, AttemptID: attemptID})
}

// TerminateUnhealthy stops an attempt gracefully as a failure with the given cause, and its restart policy then applies.
// gracePeriod, unless zero, replaces the pod's. It returns ErrNotRunning if the attempt has exited.
func (c *Client) TerminateUnhealthy(ctx context.Context, runID pod.RunID, attemptID, cause string, gracePeriod time.Duration) error {
	return c.sendProbeResult(ctx, supervisorapi.Request{
		Method: supervisorapi.MethodTerminateUnhealthy, RunID: runID, AttemptID: attemptID, Cause: cause, HostFault: c.GetHostFault(),
		StopGracePeriod: gracePeriod,
	})
}

// Exec runs argv in an attempt, and returns an error unless it exits with code 0. ctx must have a deadline. A timeout is the
// command's, and is not attributed to the supervisor.
func (c *Client) Exec(ctx context.Context, runID pod.RunID, attemptID string, argv []string) error {
	deadline, _ := ctx.Deadline()
	_, err := c.sendRequest(ctx, supervisorapi.Request{
		Method: supervisorapi.MethodExec, RunID: runID, AttemptID: attemptID, Argv: argv, Timeout: time.Until(deadline),
	})
	return err
}

// BuildExecCommand returns a command that runs argv in an attempt, for the caller to execute.
func (c *Client) BuildExecCommand(
	ctx context.Context, runID pod.RunID, attemptID string, argv []string, tty bool,
) (process.Command, error) {
	response, err := c.sendRequest(ctx, supervisorapi.Request{
		Method: supervisorapi.MethodBuildExecCommand, RunID: runID, AttemptID: attemptID, Argv: argv, TTY: tty,
	})
	if err != nil {
		return process.Command{}, err
	}
	return *response.Command, nil
}

// sendProbeResult sends a request that can fail in the supervisor only if the attempt is not running. It supplies that
// code if the supervisor predates error codes, which is the case after a failed upgrade.
func (c *Client) sendProbeResult(ctx context.Context, request supervisorapi.Request) error {
	err := c.sendCommand(ctx, request)
	if remote, ok := errors.AsType[*supervisorapi.Error](err); ok && remote.Code == "" {
		return &supervisorapi.Error{Code: supervisorapi.CodeNotRunning, Message: remote.Message}
	}
	return err
}

// sendCommand is sendRequest for a method that has no result.
func (c *Client) sendCommand(ctx context.Context, request supervisorapi.Request) error {
	_, err := c.sendRequest(ctx, request)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the supervisor did not complete the request %q in time: %w", request.Method, err)
	}
	return err
}

func (c *Client) sendRequest(ctx context.Context, request supervisorapi.Request) (supervisorapi.Response, error) {
	conn := c.getConnection()
	if conn == nil || c.isShuttingDown() {
		return supervisorapi.Response{}, ErrUnavailable
	}
	return conn.sendRequest(ctx, request)
}
