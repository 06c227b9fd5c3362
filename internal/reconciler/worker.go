package reconciler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/retry"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/reconciler/prober"
	supervisorclient "berth/internal/supervisor/client"
)

// runStatuses holds the supervisor's status of each run of a pod, by run number.
type runStatuses = map[int]supervisorapi.RunStatus

// worker holds the state of one pod. Only the goroutine that took the pod's name from the queue accesses it, except for
// the fields that Reconciler.mu guards.
type worker struct {
	*Reconciler
	name    pod.Name
	record  lifecycle.Record
	backoff *retry.Backoff
	// recordStored is false until the pod's first record has been saved.
	recordStored bool
	// syncPending is set while effects must wait for the record to be durable.
	syncPending bool
	operations  map[lifecycle.Operation]*operation
	// canceledOperations have been canceled, but their goroutines may still be running.
	canceledOperations []*operation
	// reportedExits has the number of exits of each task that have been recorded as events.
	reportedExits map[taskKey]int
	// runRevisions identifies the revision of each run, also after the record has dropped a run that is stopping.
	runRevisions map[int]runRevision
	// postStartTimes has the time at which each running process was first observed to have finished its postStart handler.
	postStartTimes map[prober.TargetKey]time.Time
	// requeueAt is when the next reconcile is due, or zero. resumedAt is when one was last found overdue.
	requeueAt, resumedAt time.Time
	// prepareWarnings are the warnings from the most recent preparation of a revision.
	prepareWarnings []string
	// retainedLogs lists the runs whose logs were last retained. It is nil before the first reconcile.
	retainedLogs []int
	// hadHostFault and lastRunCount are from the previous observation.
	hadHostFault bool
	lastRunCount int
	// intentVersion identifies the last intent, and intentSequence is a value of Reconciler.sequence from after it was first read.
	intentVersion  intentVersion
	intentSequence uint64

	// Reconciler.mu guards the remaining fields.
	claimsState
	peerState
	revisions []*lifecycle.Revision
	commands  []command
}

// intentVersion changes whenever a write to a source may have started an update of the pod, and so of other pods.
type intentVersion struct {
	hash                                    pod.Hash
	presence                                lifecycle.Presence
	restartToken, retryToken, rollbackToken string
}

func newWorker(r *Reconciler, name pod.Name) *worker {
	return &worker{
		Reconciler: r, name: name, record: lifecycle.Record{Name: name}, backoff: retry.NewBackoff(initialRetryDelay, maxRetryDelay),
		operations: map[lifecycle.Operation]*operation{}, runRevisions: map[int]runRevision{},
	}
}

func (w *worker) getRunID(runNumber int) pod.RunID {
	return pod.RunID{Pod: w.name, RunNumber: runNumber}
}

func (w *worker) requeuePod() { w.deps.Queue.Add(w.name) }

// recordEvent adds the pod's application to event, and stores it.
func (w *worker) recordEvent(event pod.Event) {
	event.Application = w.record.Membership.Application
	w.deps.Events.Record(event)
}

// setStoredRecord replaces the worker's record with one that is in the store.
func (w *worker) setStoredRecord(record lifecycle.Record) {
	w.record = record
	w.recordStored = true
	w.recordRunRevisions()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.revisions = record.ListRevisions()
}

// loadRecord adopts a stored record, and resumes the probes of its runs. The status that it publishes already reflects a reboot,
// lost runs and the readiness that the previous agent saw.
func (w *worker) loadRecord(record lifecycle.Record) {
	w.setStoredRecord(record)
	observed := w.observeHost()
	runs, connected := w.deps.Supervisor.GetRuns(w.name)
	if connected && record.BootID == w.config.BootID {
		w.updateProbeTargets(runs)
	}
	w.observeRuns(&observed, runs)
	if connected || record.BootID != w.config.BootID {
		record = lifecycle.ComputePlan(record, lifecycle.Intent{}, observed).Record
	}
	w.publishStatus(&record, observed, nil)
	for _, revision := range w.record.ListRevisions() {
		w.resolveHostPaths(&revision.Spec)
	}
	w.publishClaims(lifecycle.Intent{}, observed, 0)
}

// reconcilePod computes one plan, stores its record and applies it.
func (w *worker) reconcilePod(ctx context.Context) error {
	if err := w.deps.Supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	// Operations are read before runs, so a completed operation is never observed without its result.
	operationStatuses := w.getOperationStatuses()
	observed := w.observeHost()
	observed.Operations = operationStatuses
	runs, connected := w.deps.Supervisor.GetRuns(w.name)
	if !connected {
		w.requeuePod()
		return nil
	}
	w.updateProbeTargets(runs)
	w.observeRuns(&observed, runs)
	w.observeDisk(&observed)
	w.recordExits(runs)

	record, commands := w.applyCommands(operationStatuses)
	sequence := w.sequence.Add(1)
	desired := w.resolveIntent(&record, operationStatuses)
	if !w.recordStored && desired.Presence != lifecycle.PresencePresent && len(observed.Runs) == 0 {
		completeCommands(commands, pod.ErrNotFound)
		w.stopWorker()
		return nil
	}
	observed.FindBlocker = w.findBlocker
	observed.Peers = &peerView{worker: w, sourceTimeoutElapsed: observed.SourceTimeoutElapsed}
	observed.DesiredSpec = desired.Spec
	defer w.publishClaims(desired, observed, sequence)
	if !w.recordStored {
		record.LastRunNumber = w.deps.Logs.GetLastRunNumber(w.name) // An earlier pod of this name may have left unexported logs.
	}
	plan := w.computePlan(w.applyRollbackToken(record, desired), desired, observed)
	if err := w.commitPlan(plan); err != nil {
		completeCommands(commands, err)
		w.publishStatus(new(w.record), observed, err)
		return err
	}
	if plan.DeleteRecord {
		completeCommands(commands, pod.ErrNotFound)
		return w.deleteRecord()
	}
	w.syncOperations(ctx, plan.Operations, operationStatuses, desired)
	w.scheduleRequeue(plan.RequeueAt)
	w.scheduleRequeue(findCrashLoopEnd(runs, observed.Now))
	err := errors.Join(w.applyProbeResults(ctx, runs), w.applyPlan(ctx, &plan))
	if errors.Is(err, supervisorclient.ErrUnavailable) {
		w.requeuePod()
		err = nil
	}
	w.publishStatus(&plan.Record, observed, err)
	completeCommands(commands, nil)
	w.trimLogs(observed)
	return err
}

// computePlan calls lifecycle.ComputePlan. If that shows that another pod has released a port, it ends the backoff of the operation
// that failed to get it.
func (w *worker) computePlan(record lifecycle.Record, desired lifecycle.Intent, observed lifecycle.Observation) lifecycle.Plan {
	version := intentVersion{desired.Hash, desired.Presence, desired.RestartToken, desired.RetryToken, desired.RollbackToken}
	if version != w.intentVersion {
		w.intentVersion = version
		w.resolveHostPaths(desired.Spec)
		w.intentSequence = w.sequence.Add(1)
	}
	hadConflict := w.resetConflict()
	plan := lifecycle.ComputePlan(record, desired, observed)
	if hadConflict && !w.hasConflict { // Only this goroutine writes hasConflict.
		w.retryFailedOperations(observed.Operations)
	}
	return plan
}

// scheduleRequeue has the pod reconciled at the steady time requeueAt, unless that is zero.
func (w *worker) scheduleRequeue(requeueAt time.Time) {
	if requeueAt.IsZero() {
		return
	}
	w.deps.Queue.AddAfter(w.name, w.deps.Clock.Until(requeueAt))
	if dueAt := findLatest(requeueAt, w.deps.Clock.Now()); w.requeueAt.IsZero() || dueAt.Before(w.requeueAt) {
		w.requeueAt = dueAt
	}
}

// commitPlan saves the record of plan, and then records its events.
func (w *worker) commitPlan(plan lifecycle.Plan) error {
	if plan.Err != nil {
		return plan.Err
	}
	w.syncPending = w.syncPending || plan.SyncRecord
	if w.recordStored && reflect.DeepEqual(w.record, plan.Record) {
		return nil
	}
	if err := w.deps.Records.Save(&plan.Record); err != nil {
		return err
	}
	w.setStoredRecord(plan.Record)
	for _, event := range plan.Events {
		event.Time = w.deps.Clock.ToWall(event.Time)
		w.recordEvent(event)
	}
	if err := w.deps.Secrets.CacheRollbackSecrets(&w.record); err != nil {
		w.deps.Log.Warn("cannot cache secrets; a rollback will fetch them again", "pod", w.name, "error", err)
	}
	return nil
}

// applyPlan applies the effects of plan that do not block: routing traffic, and stopping and starting runs.
func (w *worker) applyPlan(ctx context.Context, plan *lifecycle.Plan) error {
	isStopping := w.record.IsStopRequested() || w.record.IsTerminating() // A stop must work despite a bad disk or network.
	if w.syncPending && !isStopping {
		if err := w.deps.Records.Sync(w.name); err != nil {
			return err
		}
		w.syncPending = false
	}
	if w.record.Current != nil {
		if err := w.deps.Network.RouteTraffic(w.name, w.record.RoutedRun, w.record.IsStabilizing()); err != nil && !isStopping {
			return fmt.Errorf("publish the ports: %w", err)
		}
	}
	requestCtx, cancel := context.WithTimeout(ctx, launcher.SupervisorTimeout)
	defer cancel()
	if err := w.syncPendingStart(requestCtx, plan); err != nil {
		return err
	}
	for _, runNumber := range plan.StopRuns {
		if err := w.deps.Supervisor.StopRun(requestCtx, w.getRunID(runNumber)); err != nil {
			return fmt.Errorf("stop run %d: %w", runNumber, err)
		}
	}
	if plan.StartRun != 0 {
		if err := w.deps.Launcher.StartRun(ctx, w.getRunID(plan.StartRun), &w.record.Current.Revision); err != nil {
			return fmt.Errorf("start: %w", err)
		}
	}
	return nil
}

// trimLogs deletes the logs of runs that neither exist nor are named by the record.
func (w *worker) trimLogs(observed lifecycle.Observation) {
	needed := append([]int{}, w.record.ListLoggedRuns()...)
	needed = slices.AppendSeq(needed, maps.Keys(observed.Runs))
	isObsolete := func(runNumber int) bool { return !slices.Contains(needed, runNumber) }
	if w.retainedLogs != nil && !slices.ContainsFunc(w.retainedLogs, isObsolete) {
		w.retainedLogs = needed
		return
	}
	// Logs that are still being exported stay in retainedLogs, so a later reconcile deletes them.
	retained, err := w.deps.Logs.RetainLogs(w.name, needed)
	if err != nil {
		w.deps.Log.Warn("cannot delete old logs", "pod", w.name, "error", err)
	}
	w.retainedLogs = retained
}

func (w *worker) deleteRecord() error {
	if err := w.deps.Records.Delete(w.name); err != nil {
		return fmt.Errorf("delete the record: %w", err)
	}
	w.recordEvent(pod.Event{Pod: w.name, Kind: pod.EventRemoved})
	w.stopWorker()
	return nil
}

// stopWorker removes the worker. The next reconcile of the same name creates a new one.
func (w *worker) stopWorker() {
	w.cancelOperations(nil, nil)
	w.deps.Prober.SetTargets(w.name, nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	completeCommands(w.commands, pod.ErrNotFound)
	delete(w.workers, w.name)
	w.queueConflictingPodsLocked()
	w.removePeerLocked()
	w.deps.Snapshots.deletePod(w.name)
}

// publishStatus updates the pod's snapshot. reconcileErr is the error that failed this reconcile, or nil.
func (w *worker) publishStatus(record *lifecycle.Record, observed lifecycle.Observation, reconcileErr error) {
	status := lifecycle.BuildStatus(record, observed)
	status.Warnings = append(status.Warnings, w.prepareWarnings...)
	status.Warnings = append(status.Warnings, w.listDiskWarnings(observed)...)
	status.Pull = w.sumDownloads()
	if current := record.Current; current != nil {
		if versions := w.deps.Secrets.GetRunSecrets(w.getRunID(current.RunNumber)).Versions(); len(versions) > 0 {
			status.SecretVersions = versions
		}
	}
	if reconcileErr != nil {
		status.SetRetrying(reconcileErr)
	}
	w.deps.Snapshots.setPod(w.name, PodSnapshot{Record: record, Status: status, HasProcesses: observed.HasAliveRun()})
}
