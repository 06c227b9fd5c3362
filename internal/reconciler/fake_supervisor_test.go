package reconciler_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/pod"
)

// fakeSupervisor holds runs that have one task per container. A process exits only at a stop or when a test says so.
type fakeSupervisor struct {
	calls     *callLog
	clock     *clock.Clock
	hostFault atomic.Pointer[string]
	// deferStops keeps a stopped run in pod.RunStopping until completeStop.
	deferStops atomic.Bool
	stopOrder  atomic.Pointer[pod.StopOrder]

	mu   sync.Mutex
	runs map[pod.RunID]*supervisorapi.RunStatus
	// reconnected is nil while the supervisor is connected.
	reconnected chan struct{}
	onChange    func(pod.Name)
}

func newFakeSupervisor(calls *callLog, steadyClock *clock.Clock) *fakeSupervisor {
	return &fakeSupervisor{calls: calls, clock: steadyClock, runs: map[pod.RunID]*supervisorapi.RunStatus{}}
}

func (s *fakeSupervisor) WaitUntilConnected(ctx context.Context) error {
	s.mu.Lock()
	reconnected := s.reconnected
	s.mu.Unlock()
	if reconnected == nil {
		return nil
	}
	select {
	case <-reconnected:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *fakeSupervisor) ListPods() []pod.Name {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []pod.Name
	for id := range s.runs {
		names = append(names, id.Pod)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *fakeSupervisor) GetRuns(name pod.Name) (map[int]supervisorapi.RunStatus, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reconnected != nil {
		return nil, false
	}
	runs := map[int]supervisorapi.RunStatus{}
	for id, run := range s.runs {
		if id.Pod == name {
			runs[id.RunNumber] = run.Clone()
		}
	}
	return runs, true
}

func (s *fakeSupervisor) GetHostFault() string { return *cmp.Or(s.hostFault.Load(), new("")) }

func (s *fakeSupervisor) SetPendingStart(ctx context.Context, name pod.Name, runNumber int) error {
	if err := s.calls.recordCall(ctx, "SetPendingStart", newRunID(name, runNumber)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, run := range s.runs {
		if id.Pod == name {
			run.PendingStart = id.RunNumber == runNumber
		}
	}
	return nil
}

func (s *fakeSupervisor) SetStopOrder(order pod.StopOrder) error {
	s.stopOrder.Store(&order)
	return nil
}

func (s *fakeSupervisor) StopRun(ctx context.Context, id pod.RunID) error {
	if err := s.calls.recordCall(ctx, "StopRun", id); err != nil {
		return err
	}
	if s.deferStops.Load() {
		s.updateRun(id, func(run *supervisorapi.RunStatus) { run.Phase = pod.RunStopping })
	} else {
		s.updateRun(id, s.markStopped)
	}
	return nil
}

func (s *fakeSupervisor) MarkStartupPassed(ctx context.Context, id pod.RunID, attemptID string) error {
	if err := s.calls.recordCall(ctx, "MarkStartupPassed", id, attemptID); err != nil {
		return err
	}
	s.updateAttempt(id, attemptID, func(task *supervisorapi.TaskStatus) { task.StartupProbePassed = true })
	return nil
}

func (s *fakeSupervisor) TerminateUnhealthy(ctx context.Context, id pod.RunID, attemptID, cause string, _ time.Duration) error {
	if err := s.calls.recordCall(ctx, "TerminateUnhealthy", id, attemptID, cause); err != nil {
		return err
	}
	s.updateAttempt(id, attemptID, func(task *supervisorapi.TaskStatus) {
		task.Termination = &supervisorapi.Termination{Reason: supervisorapi.ReasonUnhealthy, Cause: cause}
	})
	return nil
}

func (s *fakeSupervisor) Exec(ctx context.Context, id pod.RunID, attemptID string, argv []string) error {
	return s.calls.recordCall(ctx, "Exec", id, attemptID, argv)
}

func (s *fakeSupervisor) RemoveOrphans(ctx context.Context) error {
	return s.calls.recordCall(ctx, "RemoveOrphans")
}

// The fixture and the other fakes call the following methods.

func (s *fakeSupervisor) setListener(onChange func(pod.Name)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onChange = onChange
}

func (s *fakeSupervisor) closeConnection() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reconnected = make(chan struct{})
}

func (s *fakeSupervisor) createRun(id pod.RunID, spec *pod.Spec) {
	kinds := map[pod.Role]supervisorapi.TaskKind{
		pod.RoleMain: supervisorapi.KindMain, pod.RoleInit: supervisorapi.KindInit, pod.RoleSidecar: supervisorapi.KindSidecar,
	}
	run := &supervisorapi.RunStatus{RunID: id, Phase: pod.RunCreated}
	for _, container := range spec.Containers {
		run.Tasks = append(run.Tasks, supervisorapi.TaskStatus{
			Name: container.Name, Container: container.Name, Kind: kinds[container.Role], Phase: supervisorapi.TaskCreated,
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runs[id] = run
	s.onChange(id.Pod)
}

func (s *fakeSupervisor) startRun(id pod.RunID) {
	s.updateRun(id, func(run *supervisorapi.RunStatus) {
		run.Phase = pod.RunStarted
		run.StartedAt = s.clock.Now()
		for i := range run.Tasks {
			s.markRunning(&run.Tasks[i])
		}
	})
}

func (s *fakeSupervisor) removeRun(id pod.RunID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, id)
	s.onChange(id.Pod)
}

func (s *fakeSupervisor) updateRun(id pod.RunID, update func(*supervisorapi.RunStatus)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update(s.runs[id])
	s.onChange(id.Pod)
}

func (s *fakeSupervisor) updateAttempt(id pod.RunID, attemptID string, update func(*supervisorapi.TaskStatus)) {
	s.updateRun(id, func(run *supervisorapi.RunStatus) {
		for i := range run.Tasks {
			if run.Tasks[i].AttemptID == attemptID {
				update(&run.Tasks[i])
			}
		}
	})
}

// Tests call the following methods, which return when the reconciler is idle. They act on the first task of a run.

func (s *fakeSupervisor) restoreConnection() {
	s.mu.Lock()
	close(s.reconnected)
	s.reconnected = nil
	s.mu.Unlock()
	synctest.Wait()
}

func (s *fakeSupervisor) completeStop(id pod.RunID) {
	s.updateRun(id, s.markStopped)
	synctest.Wait()
}

// crashTask ends the attempt with exit code 1, and leaves the task in backoff until restartTask.
func (s *fakeSupervisor) crashTask(id pod.RunID, reason supervisorapi.ExitReason, cause string) {
	s.updateRun(id, func(run *supervisorapi.RunStatus) {
		task := &run.Tasks[0]
		isTransient := reason == supervisorapi.ReasonSetupError && s.GetHostFault() != ""
		s.markExited(task, supervisorapi.Exit{Code: 1, Reason: reason, Cause: cause, HostFault: s.GetHostFault(), Transient: isTransient})
		task.Phase = supervisorapi.TaskBackoff
		task.RetryAt = s.clock.Now().Add(time.Second)
		task.ConsecutiveFailures++
	})
	synctest.Wait()
}

func (s *fakeSupervisor) restartTask(id pod.RunID) {
	s.updateRun(id, func(run *supervisorapi.RunStatus) {
		run.Tasks[0].Attempt++
		s.markRunning(&run.Tasks[0])
	})
	synctest.Wait()
}

func (s *fakeSupervisor) finishRun(id pod.RunID, exitCode int) {
	reason := supervisorapi.ReasonCompleted
	if exitCode != 0 {
		reason = supervisorapi.ReasonError
	}
	s.updateRun(id, func(run *supervisorapi.RunStatus) {
		run.Phase = pod.RunFinished
		s.markExited(&run.Tasks[0], supervisorapi.Exit{Code: exitCode, Reason: reason})
	})
	synctest.Wait()
}

func (s *fakeSupervisor) markRunning(task *supervisorapi.TaskStatus) {
	task.Phase = supervisorapi.TaskRunning
	task.AttemptID = fmt.Sprintf("%s-%d", task.Name, task.Attempt)
	task.StartedAt = s.clock.Now()
	task.PostStartDone = true
}

func (s *fakeSupervisor) markExited(task *supervisorapi.TaskStatus, exit supervisorapi.Exit) {
	exit.Attempt = task.Attempt
	exit.StartedAt = task.StartedAt
	exit.FinishedAt = s.clock.Now()
	task.Phase = supervisorapi.TaskDone
	task.PostStartDone = false
	task.Termination = nil
	task.LastExit = &exit
	if task.FirstFailure == nil && exit.Code != 0 {
		task.FirstFailure = &exit
	}
	if exit.Code != 0 {
		task.RecentFailures = append(slices.Clip(task.RecentFailures), exit)
	}
}

func (s *fakeSupervisor) markStopped(run *supervisorapi.RunStatus) {
	run.Phase = pod.RunStopped
	for i := range run.Tasks {
		if task := &run.Tasks[i]; task.Phase == supervisorapi.TaskRunning {
			s.markExited(task, supervisorapi.Exit{Reason: supervisorapi.ReasonStopped})
		}
	}
}

func (s *fakeSupervisor) WasStalledSince(time.Time) bool { return false }
