package reconciler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
)

// syncPendingStart tells the supervisor which run to have started and routed if the agent dies. It sends a request only if
// that changes. Call it after the route of plan is applied and before any run is stopped.
func (w *worker) syncPendingStart(ctx context.Context, plan *lifecycle.Plan) error {
	runs, _ := w.deps.Supervisor.GetRuns(w.name)
	var pending supervisorapi.RunStatus
	for _, run := range runs {
		if run.PendingStart {
			pending = run
		}
	}
	runNumber := plan.PendingStartRun
	if runNumber == pending.RunID.RunNumber || runNumber == 0 && isStartIncomplete(plan, pending) {
		return nil
	}
	if err := w.deps.Supervisor.SetPendingStart(ctx, w.name, runNumber); err != nil {
		return fmt.Errorf("set the pending start to run %d: %w", runNumber, err)
	}
	return nil
}

// isStartIncomplete reports whether the agent is about to start run, or has started it and has yet to route it. If the
// agent died in that period with the request canceled, the pod would not serve.
func isStartIncomplete(plan *lifecycle.Plan, run supervisorapi.RunStatus) bool {
	record := &plan.Record
	runNumber := run.RunID.RunNumber
	if !isCurrentRun(record, runNumber) {
		return false
	}
	needsRoute := run.Phase == pod.RunStarted && record.RoutedRun != runNumber && !record.Current.Spec.HostNetwork
	return plan.StartRun == runNumber || needsRoute
}

// isCurrentRun reports whether runNumber is the run that record selects to serve.
func isCurrentRun(record *lifecycle.Record, runNumber int) bool {
	current := record.Current
	isStopping := record.IsStopRequested() || record.IsTerminating()
	return current != nil && runNumber != 0 && current.RunNumber == runNumber && current.Phase != lifecycle.PhaseCompleted && !isStopping
}

// StartPendingRuns is called instead of Run, after LoadRecords. It starts and routes each run whose pending start is due,
// unless the pod's record has withdrawn it, and cancels the request. It reads no source and computes no plan.
func (r *Reconciler) StartPendingRuns(ctx context.Context) error {
	if err := r.deps.Supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	names := r.deps.Supervisor.ListPods()
	errs := make([]error, len(names))
	for i, name := range names {
		runs, _ := r.deps.Supervisor.GetRuns(name)
		if due, found := supervisorapi.FindDueStart(slices.Collect(maps.Values(runs))); found {
			r.goroutines.Go(func() {
				if err := r.ensureWorker(name).completePendingStart(ctx, due); err != nil {
					errs[i] = fmt.Errorf("run %s: %w", due.RunID, err)
				}
			})
		}
	}
	r.goroutines.Wait()
	return errors.Join(errs...)
}

// completePendingStart can be repeated after an interruption at any point.
func (w *worker) completePendingStart(ctx context.Context, run supervisorapi.RunStatus) error {
	if w.record.BootID == w.config.BootID && isCurrentRun(&w.record, run.RunID.RunNumber) {
		if err := w.startAndRoute(ctx, run); err != nil {
			return launcher.RedactError(err, w.deps.Secrets.GetRunSecrets(run.RunID))
		}
	}
	return w.deps.Supervisor.SetPendingStart(ctx, w.name, 0)
}

// startAndRoute does not wait for readiness: no probe runs without an agent, and no other run could serve.
func (w *worker) startAndRoute(ctx context.Context, run supervisorapi.RunStatus) error {
	if run.Phase == pod.RunCreated {
		if err := w.deps.Launcher.StartRun(ctx, run.RunID, &w.record.Current.Revision); err != nil {
			return fmt.Errorf("start: %w", err)
		}
	}
	// Without this, the next agent would refuse connections until its first probe passes.
	record := w.record
	record.RoutedRun = run.RunID.RunNumber
	if err := w.deps.Records.Save(&record); err != nil {
		return err
	}
	w.setStoredRecord(record)
	if err := w.deps.Network.RouteTraffic(w.name, record.RoutedRun, false); err != nil {
		return fmt.Errorf("publish the ports: %w", err)
	}
	return nil
}
