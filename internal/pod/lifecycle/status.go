package lifecycle

import (
	"cmp"
	"maps"
	"slices"

	"berth/internal/pod"
)

// BuildStatus returns the status of the pod that record and observed describe. If Message is set, so is Reason.
func BuildStatus(record *Record, observed Observation) pod.Status {
	update := record.computeUpdateState(observed)
	status := pod.Status{
		Name:         record.Name,
		Source:       record.Source,
		Application:  record.Membership.Application,
		IntentHash:   record.IntentHash,
		Phase:        pod.PhasePending,
		Update:       update.state,
		Reason:       update.reason,
		Message:      update.message,
		Warnings:     append([]string{}, record.Warnings...),
		Containers:   []pod.ContainerStatus{},
		RestartError: record.Restart.Error,
		RetryToken:   record.RetryToken,
	}
	if request := &record.RollbackRequest; !request.TokenPending {
		status.RollbackToken = request.Token
		status.RollbackError = request.TokenError
	}
	if record.RefreshError != "" {
		status.Warnings = append(status.Warnings, "berth/auto-update: "+record.RefreshError)
	}
	if record.Restart.Phase == RestartNone {
		status.RestartToken = record.Restart.Token
	}
	if record.Current != nil {
		record.setRunStatus(&status, observed)
	} else if record.Next != nil {
		status.Containers = record.Next.BuildInitialContainerStatuses()
	}
	if record.IsScheduled() {
		status.Schedule = record.buildScheduleStatus()
	}

	switch {
	case record.Deletion.Phase == DeletionTerminating:
		status.Phase = pod.PhaseTerminating
		status.Reason = pod.ReasonTerminating
		status.Message = formatTerminatingMessage(observed)
	case record.Deletion.Phase == DeletionGracePeriod:
		status.Reason = pod.ReasonDeletionPending
		status.Message = "manifest key was deleted; the pod is removed unless the key returns within the deletion grace period"
		if dependent := record.findRemovalWait(observed); dependent != "" {
			status.Message += "; it stops after pod " + string(dependent) + ", which depends on it"
		}
	case record.StopRequested && observed.HasAliveRun():
		status.Phase = pod.PhaseTerminating
	case record.StopRequested:
		status.Phase = pod.PhaseStopped
	}
	return status
}

// setRunStatus sets the fields of status that describe Current and its run.
func (r *Record) setRunStatus(status *pod.Status, observed Observation) {
	current := r.Current
	run := current.clearRecoveredCrashLoop(observed.Runs[current.RunNumber])
	status.RevisionHash = current.IntentHash
	status.RevisionNumber = current.HistoryNumber
	if entry := r.findHistoryEntry(current.HistoryNumber); entry != nil {
		status.RevisionOrigin = entry.RevisionOrigin
	}
	status.RunNumber = cmp.Or(current.RunNumber, r.PreviousRun)
	status.Ready = current.isActive() && run.Ready || r.Standby != nil && observed.Runs[r.Standby.RunNumber].Ready
	status.Warnings = append(status.Warnings, run.Warnings...)
	if current.Phase == PhaseFailed && current.IsProven() && current.Failure.Reason == pod.ReasonHookFailed {
		status.Warnings = append(status.Warnings, current.Failure.Message) // it does not affect the update state
	}
	if !current.Spec.Job {
		status.Strategy = new(DescribeStrategy(&current.Revision, current.HealthCheckGates || current.PassedHealthCheck))
	}
	status.Containers = run.Containers
	switch {
	case current.Phase == PhaseCompleted:
		status.Containers = current.Result.Containers
		status.Phase = pod.PhaseFailed
		if current.Result.Succeeded {
			status.Phase = pod.PhaseSucceeded
		}
	case run.ProcessStarted || status.Ready || r.Standby != nil:
		status.Phase = pod.PhaseRunning
	}
	if len(r.Schedule.EarlierRuns) > 0 {
		status.Phase = pod.PhaseRunning
	} else if current.Spec.Scheduled && (current.IsSuspended() || current.Phase == PhaseCompleted) {
		status.Phase = pod.PhaseScheduled
	}
	if len(status.Containers) == 0 {
		status.Containers = current.BuildInitialContainerStatuses()
	}
}

// formatTerminatingMessage includes the error or progress of one pending cleanup operation, that of the oldest run.
func formatTerminatingMessage(observed Observation) string {
	byRunNumber := func(a, b Operation) int { return cmp.Compare(a.RunNumber, b.RunNumber) }
	for _, operation := range slices.SortedFunc(maps.Keys(observed.Operations), byRunNumber) {
		status := observed.Operations[operation]
		detail := cmp.Or(status.Error, status.Progress)
		if detail != "" && (operation.Kind == OpRelease || operation.Kind == OpFinalize) {
			return "manifest key was deleted; cleanup is pending: " + detail
		}
	}
	return "manifest key was deleted"
}
