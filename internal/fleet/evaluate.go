package fleet

import (
	"cmp"
	"fmt"

	"berth/internal/pod"
)

// Outcome is the state of one node in a rollout.
type Outcome string

// The outcomes. OutcomeSkipped means that the node neither failed nor verified the change.
const (
	OutcomeWaiting Outcome = "waiting"
	OutcomeDone    Outcome = "done"
	OutcomeSkipped Outcome = "skipped"
	OutcomeFailed  Outcome = "failed"
)

// NodeResult is an outcome and its reason. Reason includes the pod's status message, if any.
type NodeResult struct {
	Outcome Outcome
	Reason  string
}

// EvaluateNode compares report with the target. It assumes that the key of node in source already has the target's value.
func (t Target) EvaluateNode(source pod.Source, node *Node, report Report) NodeResult {
	if report.UnavailableReason != "" {
		return NodeResult{OutcomeWaiting, report.UnavailableReason}
	}
	if conflict := t.findOwnerConflict(source, node, report); conflict != "" {
		return NodeResult{OutcomeFailed, conflict}
	}
	if t.isApplication {
		return t.evaluateApplication(source, node, report)
	}
	status, found := report.FindPod(t.pod)
	return t.evaluatePod(source, node, status, found)
}

func (t Target) evaluatePod(source pod.Source, node *Node, status pod.Status, found bool) NodeResult {
	switch {
	case t.kind == KindDelete:
		return t.evaluateRemoval(source, node, status, found)
	case !found:
		return NodeResult{OutcomeWaiting, "the node has not reported the pod"}
	case t.isToken():
		return t.evaluateToken(source, node, status)
	case status.Source.Overrides(source):
		return NodeResult{OutcomeFailed, fmt.Sprintf("a key in %s metadata overrides this key", status.Source)}
	default:
		return t.evaluateDeploy(node, status)
	}
}

func (t Target) evaluateRemoval(source pod.Source, node *Node, status pod.Status, found bool) NodeResult {
	fallback := node.Value(pod.KeyKonletDeclaration)
	switch {
	case !found:
		return NodeResult{OutcomeDone, "removed"}
	case !t.isApplication && status.Application != "" && node.Value(t.key).IsSet:
		return NodeResult{OutcomeDone, fmt.Sprintf("the pod is still declared by application %s", status.Application)}
	case !t.isApplication && status.Application != "" && status.Phase != pod.PhaseTerminating:
		return NodeResult{OutcomeFailed, fmt.Sprintf("the pod belongs to application %s; remove it from that manifest, "+
			"or delete the application", status.Application)}
	case status.Source != "" && status.Source != source:
		return NodeResult{OutcomeDone, fmt.Sprintf("the pod is still declared by its %s key", status.Source)}
	case t.key == pod.KeyContainerDeclaration && fallback.IsSet && status.IntentHash == pod.ComputeHash(fallback.Text):
		return NodeResult{OutcomeDone, "the pod is still declared by " + pod.KeyKonletDeclaration}
	default:
		return NodeResult{OutcomeWaiting, string(status.Phase)}
	}
}

const (
	reasonStopped      = "stopped by berth stop"
	reasonRetryPending = "the node has not reported the retry"
)

func (t Target) evaluateDeploy(node *Node, status pod.Status) NodeResult {
	if status.IntentHash != t.hash {
		return NodeResult{OutcomeWaiting, "the node has not reported the new manifest"}
	}
	canRetry := acceptsRetryAndRollback(status)
	if t.sendsRetryToken && canRetry && status.RetryToken != t.retryToken {
		return NodeResult{OutcomeWaiting, reasonRetryPending}
	}
	result := evaluateUpdate(status)
	before, _ := node.Report.FindPod(t.pod)
	switch {
	case result.Outcome == OutcomeFailed && t.retryToken != "" && !canRetry && before.IntentHash == t.hash && hasFailedUpdate(before):
		result.Reason = "the node's agent is too old to retry this manifest; upgrade Berth there, or change the pod's spec. " +
			"The earlier attempt ended as " + result.Reason
	case result.Outcome == OutcomeDone && before.Update == pod.UpdateCurrent && t.keptRevision(node, status):
		result.Reason += "; the pod was not restarted, because its spec and images are unchanged"
	}
	return result
}

// evaluateUpdate returns the result of the update to the manifest that status reports as the intent.
func evaluateUpdate(status pod.Status) NodeResult {
	// A report that was truncated to its minimal form has no RevisionHash.
	isDeployed := status.RevisionHash == status.IntentHash || status.RevisionHash == ""
	switch {
	case hasFailedUpdate(status):
		return NodeResult{OutcomeFailed, formatReason(string(status.Update), status)}
	case status.Phase == pod.PhaseStopped:
		return NodeResult{OutcomeSkipped, reasonStopped}
	case status.Update != pod.UpdateCurrent || !isDeployed:
		return NodeResult{OutcomeWaiting, formatReason(string(status.Update), status)}
	case status.Phase == pod.PhaseFailed:
		return NodeResult{OutcomeFailed, formatReason(string(status.Phase), status)}
	case !isServing(status):
		return NodeResult{OutcomeWaiting, formatReason("not ready", status)}
	default:
		return NodeResult{OutcomeDone, "revision " + status.IntentHash.Short() + " is proven"}
	}
}

// keptRevision reports whether status has the same history entry, and so the same spec and digests, as node had before the
// target was written. It is false if that is unknown.
func (t Target) keptRevision(node *Node, status pod.Status) bool {
	before, _ := node.Report.FindPod(t.pod)
	return node.Value(t.key) != t.value && before.RevisionNumber != 0 && before.RevisionNumber == status.RevisionNumber
}

func isServing(status pod.Status) bool {
	return status.Ready || status.Phase == pod.PhaseSucceeded || status.Phase == pod.PhaseScheduled || status.Schedule != nil
}

func formatReason(state string, status pod.Status) string {
	if status.Message == "" {
		return state
	}
	return state + ": " + status.Message
}

// healthRank orders nodes from least to most healthy. A rollout updates the least healthy first, because a failure costs least there.
type healthRank int

const (
	healthCritical healthRank = iota
	healthUnknown
	healthWarning
	healthPassing
)

// rankHealth returns the rank of the pod or application of target in report, and a description for Step.State.
func rankHealth(report Report, target Target) (healthRank, string) {
	status, found := target.FindStatus(report)
	switch {
	case report.UnavailableReason != "":
		return healthUnknown, report.UnavailableReason
	case !found:
		return healthCritical, StateNoPod
	case !isServing(status):
		return healthCritical, "not ready"
	case status.Update != pod.UpdateCurrent:
		return healthWarning, cmp.Or(string(status.Update), "ready")
	default:
		return healthPassing, "ready"
	}
}
