package lifecycle

import (
	"fmt"
	"slices"
	"time"

	"berth/internal/pod"
)

// evaluateEarlierRuns records the result of each of ScheduleState.EarlierRuns that has ended, and drops it.
func (p *planner) evaluateEarlierRuns() {
	state := &p.record.Schedule
	var running []*Instance
	for _, instance := range state.EarlierRuns {
		switch run := p.observed.Runs[instance.RunNumber]; run.Phase {
		case pod.RunStarted:
			running = append(running, instance)
		case pod.RunFinished:
			p.recordRunResult(instance, run.Result)
		default:
			p.recordRunResult(instance, newLostJobResult())
		}
	}
	state.EarlierRuns = running
}

// recordRunResult records the result of the run of instance in the history, in an event and in ScheduleState.Runs.
func (p *planner) recordRunResult(instance *Instance, result *RunResult) {
	p.record.recordResultInHistory(&Instance{Revision: instance.Revision, Result: result})
	eventKind, jobResult := pod.EventFailed, pod.JobFailed
	if result.Succeeded {
		eventKind = pod.EventSucceeded
		jobResult = pod.JobSucceeded
	}
	p.emitRevisionEvent(eventKind, &instance.Revision, result.Message)
	p.plan.Events[len(p.plan.Events)-1].ExitCode = &result.ExitCode

	runs := p.record.Schedule.Runs
	if index := slices.IndexFunc(runs, func(run pod.JobRun) bool { return run.Number == instance.RunNumber }); index >= 0 {
		runs[index].Result = jobResult
		runs[index].Message = result.Message
		runs[index].ExitCode = &result.ExitCode
		runs[index].EndTime = new(findEndTime(result, p.getWallTime()).UTC())
	}
}

// findEndTime returns the time of the last exit in result, or now if there is none.
func findEndTime(result *RunResult, now time.Time) time.Time {
	var endTime time.Time
	for _, container := range result.Containers {
		if container.FinishedAt != nil {
			endTime = findLatest(endTime, *container.FinishedAt)
		}
	}
	if endTime.IsZero() {
		return now
	}
	return endTime
}

// endDroppedRuns gives result and message to each run that is listed as running, but that no instance references any more.
func (p *planner) endDroppedRuns(result pod.JobResult, message string) {
	runs := p.record.Schedule.Runs
	for i := range runs {
		if runs[i].Result == pod.JobRunning && p.record.FindInstance(runs[i].Number) == nil {
			runs[i].Result = result
			runs[i].Message = message
			runs[i].EndTime = new(p.getWallTime().UTC())
		}
	}
}

// trimRuns removes the oldest runs beyond the history limits of schedule. It keeps the last result even if its limit is 0. A
// missed run has a limit of its own, so that it does not displace the output of a failed one.
func (s *ScheduleState) trimRuns(schedule *pod.Schedule) {
	remaining := map[pod.JobResult]int{
		pod.JobRunning: len(s.Runs), pod.JobMissed: 1,
		pod.JobSucceeded: schedule.SuccessfulHistoryLimit, pod.JobFailed: schedule.FailedHistoryLimit,
	}
	var kept []pod.JobRun
	hasResult := false
	for _, run := range slices.Backward(s.Runs) {
		class := run.Result
		if class == pod.JobReplaced {
			class = pod.JobFailed
		}
		if remaining[class] > 0 || !hasResult {
			kept = append(kept, run)
		}
		remaining[class]--
		hasResult = hasResult || class != pod.JobRunning
	}
	slices.Reverse(kept)
	s.Runs = kept
}

// computeScheduledState returns the update state of a deployed scheduled revision. Its runs do not decide that state, unless one
// cannot be created.
func (r *Record) computeScheduledState(observed Observation) updateStatus {
	update := updateStatus{state: pod.UpdateCurrent}
	last, _ := (&pod.ScheduleStatus{Runs: r.Schedule.Runs}).FindLastResult()
	blocker := r.describeConcurrencyBlocker()
	switch current := r.Current; {
	case current.Phase == PhasePending || current.Phase == PhaseProvisioning:
		update = current.computeProvisioningState(observed)
		if update.state == pod.UpdateProgressing {
			update.state = pod.UpdateCurrent
		}
	case blocker != "" && !r.findDueTime(observed.Now.Add(observed.WallClockOffset)).IsZero():
		update.reason = pod.ReasonWaitingForPreviousRun
		update.message = "a run is due, but " + blocker
	case last.Result == pod.JobFailed:
		update.reason = pod.ReasonRunFailed
		update.message = fmt.Sprintf("run %d failed: %s", last.Number, last.Message)
	case last.Result == pod.JobMissed:
		update.reason = pod.ReasonRunFailed
		update.message = last.Message
	}
	return update
}

// buildScheduleStatus returns the state of a scheduled pod's schedule.
func (r *Record) buildScheduleStatus() *pod.ScheduleStatus {
	schedule := r.getSchedule()
	status := &pod.ScheduleStatus{Cron: schedule.Cron, TimeZone: schedule.TimeZone, Suspended: schedule.Suspend, Runs: r.Schedule.Runs}
	if next := r.findNextTime(r.Schedule.HandledUntil); !next.IsZero() {
		status.NextTime = &next
	}
	return status
}
