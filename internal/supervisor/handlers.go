package supervisor

import (
	"context"
	"fmt"

	"berth/internal/api/supervisorapi"
)

// beginRequest does the part of request that must precede the next request on the connection, and returns a function
// that does the rest. MethodCreateRun registers the run there, so that a removal cannot overtake it. MethodSetPendingStart
// does all its work there, so that it cannot overtake its own cancellation.
func (s *server) beginRequest(ctx context.Context, request supervisorapi.Request) (complete func(*supervisorapi.Response) error) {
	if request.Method == supervisorapi.MethodSetPendingStart {
		err := s.setPendingStart(request.RunID)
		return func(*supervisorapi.Response) error { return err }
	}
	if request.Method != supervisorapi.MethodCreateRun || request.Spec == nil {
		return func(response *supervisorapi.Response) error { return s.handleRequest(ctx, request, response) }
	}
	added, err := s.addRun(*request.Spec)
	return func(*supervisorapi.Response) error {
		if err != nil {
			return err
		}
		return s.waitUntilCreated(added)
	}
}

func (s *server) handleRequest(ctx context.Context, request supervisorapi.Request, response *supervisorapi.Response) error {
	switch request.Method {
	case supervisorapi.MethodPing:
		return nil
	case supervisorapi.MethodCreateRun:
		return fmt.Errorf("request %q has no spec", request.Method) // beginRequest handles a valid one
	case supervisorapi.MethodStartRun:
		return s.withRun(request, (*run).requestStart)
	case supervisorapi.MethodStopRun:
		return s.withRun(request, (*run).requestStop)
	case supervisorapi.MethodRemoveRun:
		if target := s.findRun(request.RunID); target != nil {
			return s.removeRun(target)
		}
		return nil
	case supervisorapi.MethodMarkStartupPassed:
		return s.withRunningTask(request, func(target *task) error {
			target.markStartupPassed(request.AttemptID)
			return nil
		})
	case supervisorapi.MethodTerminateUnhealthy:
		return s.withRunningTask(request, func(target *task) error {
			target.failAttempt(request.AttemptID, supervisorapi.Termination{
				Reason: supervisorapi.ReasonUnhealthy, Cause: request.Cause, HostFault: request.HostFault,
			}, request.StopGracePeriod)
			return nil
		})
	case supervisorapi.MethodExec:
		ctx, cancel := context.WithTimeout(ctx, request.Timeout)
		defer cancel()
		return s.withRunningTask(request, func(target *task) error { return target.execCommand(ctx, request.AttemptID, request.Argv) })
	case supervisorapi.MethodBuildExecCommand:
		return s.withRunningTask(request, func(target *task) error {
			command, err := target.buildExecCommand(request.AttemptID, request.Argv, request.TTY)
			response.Command = &command
			return err
		})
	case supervisorapi.MethodRemoveOrphans:
		s.repairRuns()
		return s.removeOrphans()
	case supervisorapi.MethodBeginShutdown:
		s.shutdownRequested.Notify()
		return nil
	case supervisorapi.MethodUpgrade:
		return s.upgradeBinary(request.BinaryPath)
	default:
		return fmt.Errorf("%w %q", supervisorapi.ErrUnknownMethod, request.Method)
	}
}

// withRun calls action with the run that has request.RunID.
func (s *server) withRun(request supervisorapi.Request, action func(*run)) error {
	target := s.findRun(request.RunID)
	if target == nil {
		return fmt.Errorf("%s %s: %w", request.Method, request.RunID, supervisorapi.ErrRunNotFound)
	}
	action(target)
	return nil
}

// withRunningTask calls action with the task of request.RunID whose running attempt has request.AttemptID.
func (s *server) withRunningTask(request supervisorapi.Request, action func(*task) error) error {
	if owner := s.findRun(request.RunID); owner != nil {
		for _, candidate := range owner.tasks {
			if status := candidate.getStatus(); isRunningAttempt(&status, request.AttemptID) {
				return action(candidate)
			}
		}
	}
	return fmt.Errorf("attempt %s: %w", request.AttemptID, supervisorapi.ErrNotRunning)
}
