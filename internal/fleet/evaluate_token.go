package fleet

import (
	"fmt"
	"slices"

	"berth/internal/pod"
)

// acceptsRetryAndRollback reports whether the agent that published status reads retry and rollback tokens. Such an agent
// reports the number of the deployed revision, or the reason why there is none. Earlier releases report neither.
func acceptsRetryAndRollback(status pod.Status) bool {
	return status.RevisionNumber != 0 || status.Reason != ""
}

// hasFailedUpdate reports whether the latest manifest has a final, unsuccessful result.
func hasFailedUpdate(status pod.Status) bool {
	return status.Update == pod.UpdateRejected || status.Update == pod.UpdateRolledBack || status.Update == pod.UpdateFailed
}

// hasRegressed reports whether the latest manifest has failed, or is being replaced by an earlier revision.
func hasRegressed(status pod.Status) bool {
	return hasFailedUpdate(status) || status.Reason == pod.ReasonRollingBack || status.Reason == pod.ReasonRollbackTargetFailed
}

// isRetryable reports whether an attempt to deploy the latest manifest has failed, even if its rollback has not finished.
func isRetryable(status pod.Status) bool {
	return hasFailedUpdate(status) || status.Update == pod.UpdateRetrying || status.Reason == pod.ReasonRollingBack
}

// findTokenBlocker returns the reason why a node with status would ignore the target's token in source, or "" if there is none.
func (t Target) findTokenBlocker(source pod.Source, status pod.Status) string {
	switch {
	case status.Source.Overrides(source):
		return fmt.Sprintf("the pod's source is %s metadata; select the node with --instance", status.Source)
	case status.Source == pod.SourceConsul && source != pod.SourceConsul:
		return "the pod's source is Consul; select the node with --node"
	case t.kind != KindRestart && !acceptsRetryAndRollback(status):
		return "the node's agent is too old for retry and rollback tokens; upgrade Berth there, or roll out another manifest"
	}
	return ""
}

// isRollbackInProgress reports whether node is carrying out the same rollback for another token, as it is after an interrupted
// command. A new token would take it back a second step.
func (t Target) isRollbackInProgress(node *Node) bool {
	token := node.Value(t.key).Text
	number, err := pod.ParseRollbackToken(token)
	isPending := slices.ContainsFunc(t.listStatuses(node.Report), func(status pod.Status) bool {
		hasToken := token != "" && token == node.Value(pod.KeyRollbackPrefix+string(status.Name)).Text
		return hasToken && token != status.RollbackToken && status.Update == pod.UpdateProgressing
	})
	return t.kind == KindRollback && isPending && err == nil && number == t.getRollbackNumber()
}

// findUnneededReason returns the reason why a node with status needs no new token, or "" if it needs one.
func (t Target) findUnneededReason(status pod.Status) string {
	switch number := t.getRollbackNumber(); {
	case t.kind == KindRetry && !isRetryable(status):
		return "nothing to retry: " + formatReason(string(status.Update), status)
	case t.kind != KindRollback:
	case t.isApplication && t.members == "":
		return "nothing to roll back: the last change is rolled back, or has updated no pod that has an earlier revision; " +
			"to undo an earlier change, name a pod"
	case t.isApplication:
	case !hasRevision(status):
		return "nothing to roll back: no revision is deployed"
	case number != 0 && number == status.RevisionNumber:
		return "already runs " + formatRevision(status)
	case number == 0 && (status.Update == pod.UpdateRolledBack || status.Reason == pod.ReasonRollingBack):
		// A second step back would leave the node behind those that this command rolls back for the first time.
		return "already rolled back, and runs " + formatRevision(status) + "; use --to to go further back"
	}
	return ""
}

func (t Target) evaluateToken(source pod.Source, node *Node, status pod.Status) NodeResult {
	switch blocker := t.findTokenBlocker(source, status); {
	case blocker != "":
		return NodeResult{OutcomeFailed, blocker}
	case status.Phase == pod.PhaseStopped:
		return NodeResult{OutcomeSkipped, reasonStopped}
	case t.kind == KindRestart:
		return t.evaluateRestart(node, status)
	case t.kind == KindRollback:
		return t.evaluateRollback(status)
	case status.RetryToken != t.value.Text:
		return NodeResult{OutcomeWaiting, reasonRetryPending}
	default:
		return evaluateUpdate(status)
	}
}

func (t Target) evaluateRestart(node *Node, status pod.Status) NodeResult {
	switch {
	case status.RestartToken != t.value.Text:
		return NodeResult{OutcomeWaiting, "the restart has not completed"}
	case status.RestartError != "":
		return NodeResult{OutcomeFailed, status.RestartError}
	case t.keptRevision(node, status):
		return NodeResult{OutcomeDone, "restarted; the images are unchanged"}
	default:
		return NodeResult{OutcomeDone, "restarted"}
	}
}

func (t Target) evaluateRollback(status pod.Status) NodeResult {
	switch {
	case status.RollbackToken != t.value.Text && status.Update == pod.UpdateProgressing:
		return NodeResult{OutcomeWaiting, formatReason("the rollback has not completed", status)}
	case status.RollbackToken != t.value.Text:
		return NodeResult{OutcomeWaiting, "the rollback has not completed"}
	case status.RollbackError != "":
		return NodeResult{OutcomeFailed, status.RollbackError}
	case !hasRevision(status):
		return NodeResult{OutcomeFailed, "no revision is deployed"}
	default:
		return NodeResult{OutcomeDone, "rolled back, and runs " + formatRevision(status)}
	}
}

func hasRevision(status pod.Status) bool {
	return status.RevisionNumber != 0 || status.RevisionHash != ""
}

// formatRevision identifies the deployed revision by its manifest's hash, which nodes share, and its number, which they do not.
func formatRevision(status pod.Status) string {
	switch {
	case status.RevisionNumber == 0:
		return "revision " + status.RevisionHash.Short()
	case status.RevisionHash == "":
		return fmt.Sprintf("number %d of its history", status.RevisionNumber)
	}
	return fmt.Sprintf("revision %s (number %d of its history)", status.RevisionHash.Short(), status.RevisionNumber)
}
