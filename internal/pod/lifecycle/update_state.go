package lifecycle

import (
	"cmp"
	"fmt"
	"slices"

	"berth/internal/pod"
)

// updateStatus holds the Update, Reason and Message fields of a pod.Status.
type updateStatus struct {
	state   pod.UpdateState
	reason  pod.Reason
	message string
}

// computeUpdateState returns the state of the update to the latest manifest.
func (r *Record) computeUpdateState(observed Observation) updateStatus {
	update := r.computeManifestState(observed)
	wait := r.findDependencyWait(r.Current, observed)
	switch {
	case wait.level == waitNone:
	case r.Next == nil && update.reason == pod.ReasonProvisioning:
		return wait.buildUpdateStatus()
	default:
		update.message += "; the deployed revision is " + wait.formatMessage()
	}
	return update
}

// computeManifestState is computeUpdateState without the wait of Current for its dependencies.
func (r *Record) computeManifestState(observed Observation) updateStatus {
	current := r.Current
	isDeployed := current != nil && current.IntentHash == r.IntentHash
	isPinned := r.Pin != nil && current != nil
	switch {
	case r.Rejection != nil && (!isPinned || r.Pin.IntentHash != r.IntentHash):
		return updateStatus{pod.UpdateRejected, cmp.Or(r.Rejection.Reason, pod.ReasonUnknown), r.Rejection.Message}
	case r.isFreeingDisk(observed):
		return updateStatus{pod.UpdateProgressing, pod.ReasonWaitingForPreviousRun, "waiting for the previous run to stop and free the disk"}
	case r.isWaitingForCurrent(observed):
		return updateStatus{pod.UpdateProgressing, pod.ReasonRollingBack, "the serving revision failed; an earlier one starts before the update"}
	case r.Next != nil && !r.isUpdateDeferred() && (r.Reattempt.Substitute == nil || !r.isRolledBack()):
		if wait := r.findDependencyWait(r.Next, observed); wait.level != waitNone {
			return wait.buildUpdateStatus()
		}
		return r.Next.computeProvisioningState(observed)
	case isPinned:
		return r.computePinnedState(observed)
	case r.isRolledBack():
		return r.computeRolledBackState(observed)
	case r.StopRequested && !isDeployed:
		return updateStatus{pod.UpdateProgressing, pod.ReasonStopRequested, "the update is deferred until `berth start`"}
	case r.StopRequested && current.Phase != PhaseCompleted:
		return updateStatus{current.getStateFromMaturity(), pod.ReasonStopRequested, "stopped by `berth stop`"}
	case !isDeployed && r.isUpdateDeferred():
		return updateStatus{pod.UpdateProgressing, pod.ReasonUpdateDeferred, r.getUpdateBlocker()}
	case !isDeployed, !r.isPrepared() && (current.IsSuspended() || r.Restart.Phase == RestartRequested || r.RetryKey == r.getPrepareKey()):
		return r.computePreparingState(observed)
	case r.IsScheduled():
		return r.computeScheduledState(observed)
	}
	return current.computeUpdateState(observed)
}

// computePinnedState returns the state of a pod with a requested rollback.
func (r *Record) computePinnedState(observed Observation) updateStatus {
	switch {
	case r.RollbackRequest.Phase == RequestPending:
		return updateStatus{pod.UpdateProgressing, pod.ReasonRollingBack, "a rollback was requested"}
	case !r.Current.IsProven() && !r.StopRequested:
		return r.Current.computeUpdateState(observed)
	}
	return updateStatus{pod.UpdateRolledBack, pod.ReasonRollbackRequested, r.formatPinSummary() + "; `berth retry` deploys the manifest again"}
}

func (r *Record) formatPinSummary() string {
	return fmt.Sprintf("rolled back to revision %d on request", r.Current.HistoryNumber)
}

// computeRolledBackState returns the state of a pod whose latest manifest has failed and was rolled back. It is RolledBack
// only once the target has been ready, because until then the failed revision may get another attempt.
func (r *Record) computeRolledBackState(observed Observation) updateStatus {
	message := r.Rollback.Message + formatDigests(r.Rollback.Digests)
	switch {
	case r.StopRequested || r.Reattempt.Substitute != nil:
	case r.Reattempt.Phase == ReattemptScheduled:
		message += "; the rollback target failed too, so a dependency may be the cause, and this revision gets another attempt"
		return updateStatus{pod.UpdateRetrying, pod.ReasonRollbackTargetFailed, message}
	case r.Reattempt.Phase == ReattemptObserving && !r.Current.HasBeenReady:
		if target := r.Current.computeProvisioningState(observed); target.state == pod.UpdateRetrying {
			return updateStatus{target.state, target.reason, message + "; the rollback target cannot start: " + target.message}
		}
		return updateStatus{pod.UpdateProgressing, pod.ReasonRollingBack, message + "; the rollback target is starting"}
	}
	return updateStatus{pod.UpdateRolledBack, cmp.Or(r.Rollback.Reason, pod.ReasonUnknown), message}
}

// computeUpdateState returns the state of the update for a current instance that has the latest manifest.
func (i *Instance) computeUpdateState(observed Observation) updateStatus {
	switch run := observed.Runs[i.RunNumber]; {
	case i.Phase == PhaseCompleted && i.Result.Succeeded:
		return updateStatus{state: pod.UpdateCurrent}
	case i.Phase == PhaseCompleted:
		return updateStatus{pod.UpdateFailed, pod.ReasonRunFailed, i.Result.Message}
	case i.Phase == PhaseFailed && !i.IsProven():
		return updateStatus{pod.UpdateFailed, cmp.Or(i.Failure.Reason, pod.ReasonUnknown), i.Failure.Message + formatDigests(i.Digests)}
	case run.Phase == pod.RunProvisioning:
		return i.computeProvisioningState(observed)
	case run.Phase == pod.RunCreated:
		return updateStatus{pod.UpdateProgressing, pod.ReasonWaitingForPreviousRun, "waiting for the previous run to stop"}
	default:
		reason, message := i.describeStartedRun(run, observed.HostFault)
		return updateStatus{i.getStateFromMaturity(), reason, message}
	}
}

// describeStartedRun returns what the instance waits for, or zero values if it is proven, ready and not in a crash loop.
func (i *Instance) describeStartedRun(run RunState, hostFault string) (pod.Reason, string) {
	minReady := i.Spec.Policy.GetMinReady()
	switch crashLoop := describeCrashLoop(i.clearRecoveredCrashLoop(run)); {
	case hostFault != "" && (!run.Ready && !i.IsProven() || i.HooksDeferred):
		return pod.ReasonHostFault, "failures do not count against the revision while the host has a fault: " + hostFault
	case crashLoop != "":
		return pod.ReasonCrashLoop, crashLoop
	case !run.Ready:
		return pod.ReasonNotReady, run.NotReadyMessage
	case i.IsProven():
		return "", ""
	case !i.PostLaunchHooksDone:
		return pod.ReasonStabilizing, "ready; the hooks that follow the launch are running"
	case i.WaitsForTraffic:
		return pod.ReasonStabilizing, fmt.Sprintf("ready; proven %v after the previous run, which may hold connections, has exited", minReady)
	case i.Phase == PhaseTakingOver:
		return pod.ReasonStabilizing, fmt.Sprintf("ready; proven once it has served the previous run's clients for %v", minReady)
	}
	return pod.ReasonStabilizing, fmt.Sprintf("ready; proven once it has been continuously ready for %v", minReady)
}

// clearRecoveredCrashLoop returns run without its crash loops if it is ready, and its failures have been explained by a host fault
// or followed by the revision's proof.
func (i *Instance) clearRecoveredCrashLoop(run RunState) RunState {
	lastFailure := run.getLastFailure()
	isProvenSince := i.Phase == PhaseProven && len(run.Failures) > 0 && i.Window.OpenedAt.After(lastFailure.FinishedAt)
	if !run.Ready || lastFailure.HostFault == "" && !isProvenSince {
		return run
	}
	run.Containers = slices.Clone(run.Containers)
	for index := range run.Containers {
		run.Containers[index].CrashLoop = false
	}
	return run
}

// describeCrashLoop describes the first container of run that is in a crash loop, or returns "" if there is none.
func describeCrashLoop(run RunState) string {
	for _, container := range run.Containers {
		if !container.CrashLoop {
			continue
		}
		message := fmt.Sprintf("container %s is in a crash loop after %d restarts", container.Name, container.RestartCount)
		if detail := cmp.Or(run.getLastFailure().Message, run.NotReadyMessage); detail != "" {
			message += ": " + detail
		}
		return message
	}
	return ""
}

// getStateFromMaturity returns Current for a scheduled or proven revision. A service must also have been ready.
func (r *Revision) getStateFromMaturity() pod.UpdateState {
	if r.Spec.Scheduled || r.IsProven() && (r.Spec.Job || r.wasReady()) {
		return pod.UpdateCurrent
	}
	return pod.UpdateProgressing
}

func (r *Record) computePreparingState(observed Observation) updateStatus {
	status := observed.Operations[Operation{Kind: OpPrepare, PrepareKey: r.getPrepareKey()}]
	if status.Error != "" {
		return updateStatus{pod.UpdateRetrying, cmp.Or(status.Reason, pod.ReasonPrepareFailed), status.Error}
	}
	return updateStatus{pod.UpdateProgressing, pod.ReasonPreparing, cmp.Or(status.Progress, "preparing")}
}

func (i *Instance) computeProvisioningState(observed Observation) updateStatus {
	if blocker, isBlocked := observed.findBlocker(i); isBlocked {
		return updateStatus{pod.UpdateProgressing, pod.ReasonWaitingForPod, blocker.formatMessage()}
	}
	status := observed.Operations[Operation{Kind: OpProvision, RunNumber: i.RunNumber}]
	if status.Error != "" {
		return updateStatus{pod.UpdateRetrying, cmp.Or(status.Reason, pod.ReasonProvisionFailed), status.Error}
	}
	if i.LastFailureExcused && i.Phase == PhaseProvisioning {
		fault := cmp.Or(observed.HostFault, observed.Runs[i.RunNumber].getLastFailure().HostFault, "it has ended")
		return updateStatus{pod.UpdateRetrying, pod.ReasonHostFault, "a container could not be created during a host fault: " + fault}
	}
	return updateStatus{pod.UpdateProgressing, pod.ReasonProvisioning, cmp.Or(status.Progress, "creating containers")}
}
