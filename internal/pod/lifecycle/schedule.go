package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"berth/internal/pod"
	"berth/internal/pod/timetable"
)

// A scheduled revision becomes Current without a run, in PhaseSuspended. It gets one whenever a time of its schedule is later
// than ScheduleState.HandledUntil. The plan that launches the run advances HandledUntil, and its record is synced before the run
// starts, so neither a restart of the agent nor a reboot repeats or skips a time.

const (
	// MaxConcurrentRuns limits the runs of a scheduled pod. At the limit, a due run waits as it does for pod.ConcurrencyForbid.
	MaxConcurrentRuns = 8
	// startingDeadlineTolerance covers the latency of the timer, so that a starting deadline of zero can be met.
	startingDeadlineTolerance = time.Second
	// maxClockSetback is the largest backward step of the wall clock after which the times that were handled are not repeated.
	maxClockSetback = 3 * time.Hour
)

// ScheduleState is the state of a scheduled pod. It is zero for any other, once EarlierRuns is empty.
type ScheduleState struct {
	// Cron and TimeZone identify the schedule for which every time up to HandledUntil, on the wall clock, has been launched or missed.
	Cron, TimeZone string
	HandledUntil   time.Time
	// RunRequested is set from `berth run-job` until the launch of that run.
	RunRequested bool
	// Runs has the launched runs that are running or within the history limits, and the last missed one, oldest first.
	Runs []pod.JobRun
	// EarlierRuns are still running, although Current has a later run or revision. They are never modified.
	EarlierRuns []*Instance
}

// getSchedule returns the schedule of Current, or nil.
func (r *Record) getSchedule() *pod.Schedule {
	if r.Current == nil || !r.Current.Spec.Scheduled {
		return nil
	}
	return r.Current.Spec.Policy.Schedule
}

// IsScheduled reports whether the deployed revision runs only on its schedule or on request.
func (r *Record) IsScheduled() bool { return r.getSchedule() != nil }

// RequestJobRun returns the record after `berth run-job`. On error it returns the record unchanged.
func (r Record) RequestJobRun() (Record, error) {
	switch {
	case r.Current == nil:
		return r, errors.New("no revision is deployed yet; see `berth status`")
	case !r.IsScheduled():
		return r, errors.New("not a CronJob; `berth restart` starts a new run of it")
	case r.Deletion.Phase != DeletionNone:
		return r, errors.New("the manifest key was deleted; set it again first")
	case r.StopRequested:
		return r, errors.New("stopped by `berth stop`; run `berth start` first")
	}
	if blocker := r.describeConcurrencyBlocker(); blocker != "" {
		return r, errors.New(blocker + "; wait for it, or end it with `berth restart`")
	}
	r.Schedule.RunRequested = true
	return r, nil
}

// listRunningJobs returns the launched runs of a scheduled pod, oldest first.
func (r *Record) listRunningJobs() []*Instance {
	if r.Current.isLaunched() {
		return append(slices.Clone(r.Schedule.EarlierRuns), r.Current)
	}
	return r.Schedule.EarlierRuns
}

// describeConcurrencyBlocker explains why a new run must wait for a running one, or returns "".
func (r *Record) describeConcurrencyBlocker() string {
	running, policy := r.listRunningJobs(), r.getSchedule().Concurrency
	switch {
	case len(running) == 0 || policy == pod.ConcurrencyReplace:
		return ""
	case policy == pod.ConcurrencyForbid:
		return fmt.Sprintf("run %d is still running, and the concurrency policy is Forbid", running[0].RunNumber)
	case len(running) >= MaxConcurrentRuns:
		return fmt.Sprintf("run %d is the oldest of %d running runs, which is the limit", running[0].RunNumber, len(running))
	}
	sharing := r.Current.Spec.Policy
	for _, instance := range running {
		if !instance.isEquivalent(&r.Current.Revision) && (instance.HasUnsharedData(sharing) || r.Current.HasUnsharedData(sharing)) {
			return fmt.Sprintf("run %d of an earlier revision is still running, and the pod has persistent data", instance.RunNumber)
		}
	}
	return ""
}

// deploySchedule makes Next, a scheduled revision, the current instance without launching it.
func (p *planner) deploySchedule() {
	record, next := p.record, p.record.Next
	p.transitionTo(&next.Phase, PhaseSuspended)
	next.RunNumber = 0
	p.promoteNext()
	next.Trigger = TriggerUpdate
	if entry := record.findHistoryEntry(next.HistoryNumber); entry != nil && entry.Result == pod.ResultProgressing {
		entry.setResult(pod.ResultScheduled, Failure{})
	}
	p.completeRestart("")
}

// retainScheduledRuns precedes the replacement of Current with Next. An update lets the running runs of a schedule finish, and
// a restart stops them.
func (p *planner) retainScheduledRuns() {
	record := p.record
	if record.Next.Trigger == TriggerRestart {
		record.Schedule.EarlierRuns = nil
	} else if record.IsScheduled() {
		record.Schedule.EarlierRuns = record.listRunningJobs()
	}
}

// advanceSchedule gives Current a run while one is due, and takes back a run that is no longer due before its launch.
func (p *planner) advanceSchedule() {
	record, state := p.record, &p.record.Schedule
	if record.mustStop() {
		state.EarlierRuns = nil
		state.RunRequested = false
	}
	p.endDroppedRuns(pod.JobFailed, "stopped before it finished")
	schedule := record.getSchedule()
	if schedule == nil {
		*state = ScheduleState{EarlierRuns: state.EarlierRuns}
		return
	}
	now := p.getWallTime().UTC()
	if state.Cron != schedule.Cron || state.TimeZone != schedule.TimeZone || state.HandledUntil.Sub(now) > maxClockSetback {
		state.Cron = schedule.Cron
		state.TimeZone = schedule.TimeZone
		state.HandledUntil = now
		p.plan.SyncRecord = true
	}
	p.expireDueTime()
	isDue := !record.findDueTime(now).IsZero() || state.RunRequested && record.Deletion.Phase == DeletionNone
	switch isPreparing := record.Current.Phase == PhasePending || record.Current.Phase == PhaseProvisioning; {
	case isPreparing && (!isDue || record.describeConcurrencyBlocker() != ""):
		previousRun := record.PreviousRun
		p.resetCurrent(PhaseSuspended, TriggerUpdate)
		record.PreviousRun = previousRun // the dropped run has no output
	case !isPreparing && isDue && p.isIntentProcessed():
		p.beginScheduledRun()
	}
	if next := record.findNextTime(findLatest(now, state.HandledUntil)); !next.IsZero() {
		p.scheduleRequeue(next.Add(-p.observed.WallClockOffset))
	}
	state.trimRuns(schedule)
}

// getActiveTimetable returns false if no time of the pod's schedule is going to launch a run.
func (r *Record) getActiveTimetable() (timetable.Timetable, bool) {
	schedule := r.getSchedule()
	if schedule == nil || schedule.Suspend || r.StopRequested || r.Deletion.Phase != DeletionNone {
		return timetable.Timetable{}, false
	}
	parsed, err := timetable.Parse(schedule.Cron, schedule.TimeZone)
	return parsed, err == nil
}

// findNextTime returns the first time of an active schedule after the given one, or the zero time.
func (r *Record) findNextTime(after time.Time) time.Time {
	if active, isActive := r.getActiveTimetable(); isActive {
		return active.FindNext(after)
	}
	return time.Time{}
}

// findDueTime returns the latest unhandled time of an active schedule, or the zero time. One run covers all unhandled times.
func (r *Record) findDueTime(now time.Time) time.Time {
	if active, isActive := r.getActiveTimetable(); isActive {
		return active.FindLatest(r.Schedule.HandledUntil, now)
	}
	return time.Time{}
}

// expireDueTime records the due time as missed once its starting deadline has passed. A run whose containers are being created
// without an error has met the deadline, unless the agent has been down since then.
func (p *planner) expireDueTime() {
	record, current := p.record, p.record.Current
	limit := record.getSchedule().StartingDeadline
	if limit == nil {
		return
	}
	dueTime := record.findDueTime(p.getWallTime())
	deadline := dueTime.Add(*limit + startingDeadlineTolerance - p.observed.WallClockOffset)
	isBeingCreated := current.Phase == PhaseProvisioning && p.observed.ProbingSince.Before(deadline) &&
		p.observed.Operations[Operation{Kind: OpProvision, RunNumber: current.RunNumber}].Error == ""
	if dueTime.IsZero() || isBeingCreated || !p.checkDeadline(deadline) {
		return
	}
	message := fmt.Sprintf("the run for %s did not start within its starting deadline of %v", dueTime.Format(time.RFC3339), *limit)
	if blocker := record.describeConcurrencyBlocker(); blocker != "" {
		message += ": " + blocker
	}
	record.Schedule.HandledUntil = dueTime
	record.Schedule.Runs = append(record.Schedule.Runs, pod.JobRun{ScheduledTime: &dueTime, Result: pod.JobMissed, Message: message})
	p.emitRevisionEvent(pod.EventFailed, &current.Revision, message)
}

// beginScheduledRun applies the concurrency policy to the running runs and, unless that forbids it, makes Current pending.
func (p *planner) beginScheduledRun() {
	record, current, state := p.record, p.record.Current, &p.record.Schedule
	if record.describeConcurrencyBlocker() != "" || current.isLaunched() && !current.PostLaunchHooksDone {
		return
	}
	replaces := record.getSchedule().Concurrency == pod.ConcurrencyReplace
	if replaces {
		for _, instance := range record.listRunningJobs() {
			p.emitStopEvent(instance, fmt.Sprintf("run %d is replaced by a later run", instance.RunNumber))
		}
		state.EarlierRuns = nil
	} else if current.isLaunched() {
		state.EarlierRuns = append(state.EarlierRuns, clonePointer(current))
	}
	p.resetCurrent(PhaseSuspended, TriggerUpdate)
	p.transitionTo(&current.Phase, PhasePending)
	current.MayOverlap = len(state.EarlierRuns) > 0
	p.endDroppedRuns(pod.JobReplaced, "stopped for a later run")
}

// recordScheduledLaunch attributes the launch of Current to the due time or, if there is none, to the request.
func (p *planner) recordScheduledLaunch() {
	state, now := &p.record.Schedule, p.getWallTime().UTC()
	run := pod.JobRun{Number: p.record.Current.RunNumber, StartTime: &now, Result: pod.JobRunning}
	if dueTime := p.record.findDueTime(now); dueTime.IsZero() {
		state.RunRequested = false
	} else {
		state.HandledUntil = dueTime
		run.ScheduledTime = &dueTime
	}
	state.Runs = append(state.Runs, run)
	p.plan.SyncRecord = true
}
