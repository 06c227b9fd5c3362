package reconciler

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// RunJob starts a run of a scheduled pod outside of its schedule, and returns it once it has been launched.
func (r *Reconciler) RunJob(ctx context.Context, name pod.Name) (pod.JobRun, error) {
	var refusal error
	var earlierRuns []pod.JobRun
	err := r.submitCommand(ctx, name, func(record lifecycle.Record) lifecycle.Record {
		earlierRuns = record.Schedule.Runs
		record, refusal = record.RequestJobRun()
		return record
	})
	if err != nil {
		return pod.JobRun{}, err
	}
	if refusal != nil {
		return pod.JobRun{}, wrapPodError(name, refusal)
	}
	isRequestedRun := func(run pod.JobRun) bool {
		return run.ScheduledTime == nil && findJobRun(earlierRuns, run.Number) == nil
	}
	var launched pod.JobRun
	err = r.waitUntil(ctx, name, func(snapshot PodSnapshot) (bool, error) {
		state, status := &snapshot.Record.Schedule, snapshot.Status
		switch index := slices.IndexFunc(state.Runs, isRequestedRun); {
		case index >= 0:
			launched = state.Runs[index]
			return true, nil
		case !state.RunRequested:
			return false, errors.New("stopped or replaced before the run started")
		case status.Update == pod.UpdateRetrying && snapshot.Record.Current.Phase == lifecycle.PhaseProvisioning,
			status.Reason == pod.ReasonDependencyFailed && snapshot.Record.Next == nil:
			return false, fmt.Errorf("%s (the run starts when that is resolved; `berth stop` cancels it)", status.Message)
		}
		return false, nil
	})
	return launched, err
}

// WaitForJobRun returns the run of a scheduled pod that has runNumber, once it has ended.
func (r *Reconciler) WaitForJobRun(ctx context.Context, name pod.Name, runNumber int) (pod.JobRun, error) {
	var ended pod.JobRun
	err := r.waitUntil(ctx, name, func(snapshot PodSnapshot) (bool, error) {
		run := findJobRun(snapshot.Record.Schedule.Runs, runNumber)
		if run == nil {
			return false, fmt.Errorf("run %d is no longer within the history limits; `berth events %s` has its result", runNumber, name)
		}
		ended = *run
		return run.Result != pod.JobRunning, nil
	})
	return ended, err
}

// findJobRun returns the run that has runNumber, or nil.
func findJobRun(runs []pod.JobRun, runNumber int) *pod.JobRun {
	if index := slices.IndexFunc(runs, func(run pod.JobRun) bool { return run.Number == runNumber }); index >= 0 {
		return &runs[index]
	}
	return nil
}
