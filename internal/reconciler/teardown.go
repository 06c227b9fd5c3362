package reconciler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"berth/internal/pod"
)

// TeardownPods stops every run gracefully, dependents first, and releases it. It is called instead of Run. The records are not
// changed, so a later agent launches the pods again.
func (r *Reconciler) TeardownPods(ctx context.Context) error {
	defer context.AfterFunc(ctx, r.deps.Queue.ShutDown)()
	if err := r.deps.Supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	levels, err := r.listRunsByStopLevel()
	if err != nil {
		return err
	}
	var errs []error
	for _, level := range slices.Sorted(maps.Keys(levels)) {
		if err := r.stopStartedRuns(ctx, levels[level]); err != nil {
			return err
		}
		for id := range levels[level] {
			if err := r.waitForRunExit(ctx, id); err != nil {
				return err
			}
			if err := r.deps.Launcher.ReleaseRun(ctx, id); err != nil {
				errs = append(errs, fmt.Errorf("pod %s: %w", id.Pod, err))
			}
		}
	}
	return errors.Join(append(errs, r.deps.Supervisor.RemoveOrphans(ctx))...)
}

// listRunsByStopLevel returns the set of runs that hold a resource, by pod.StopStep.LevelsBefore.
func (r *Reconciler) listRunsByStopLevel() (map[int]map[pod.RunID]bool, error) {
	r.mu.Lock()
	steps := r.getStopOrderLocked().ComputeSteps()
	r.mu.Unlock()
	names, err := r.deps.Launcher.Rescan()
	levels := map[int]map[pod.RunID]bool{}
	for _, name := range slices.Concat(names, r.deps.Supervisor.ListPods()) {
		level := steps[name].LevelsBefore
		if levels[level] == nil {
			levels[level] = map[pod.RunID]bool{}
		}
		runs, _ := r.deps.Supervisor.GetRuns(name)
		for _, runNumber := range slices.Concat(r.deps.Launcher.ListRuns(name), slices.Collect(maps.Keys(runs))) {
			levels[level][pod.RunID{Pod: name, RunNumber: runNumber}] = true
		}
	}
	return levels, err
}

// stopStartedRuns begins to stop each run in ids that has been started.
func (r *Reconciler) stopStartedRuns(ctx context.Context, ids map[pod.RunID]bool) error {
	var errs []error
	for id := range ids {
		if runs, _ := r.deps.Supervisor.GetRuns(id.Pod); runs[id.RunNumber].Phase == pod.RunStarted {
			errs = append(errs, r.deps.Supervisor.StopRun(ctx, id))
		}
	}
	return errors.Join(errs...)
}

func (r *Reconciler) waitForRunExit(ctx context.Context, id pod.RunID) error {
	for ctx.Err() == nil {
		if runs, _ := r.deps.Supervisor.GetRuns(id.Pod); !runs[id.RunNumber].Phase.IsAlive() {
			return nil
		}
		// The supervisor client queues a pod at each change of its status.
		name, _ := r.deps.Queue.Get()
		r.deps.Queue.Done(name)
	}
	return ctx.Err()
}
