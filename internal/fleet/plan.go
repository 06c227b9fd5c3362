package fleet

import (
	"cmp"
	"slices"

	"berth/internal/pod"
)

// Action is what a rollout does on one node.
type Action int

// The actions, in execution order.
const (
	// ActionWait waits for the result of a node that already has the value, for example after an interrupted rollout.
	ActionWait Action = iota
	// ActionUpdate writes the value and waits for the result.
	ActionUpdate
	// ActionWriteOnly writes the value to a node whose VM or pod is stopped, after the other nodes have succeeded.
	// It also deletes the tokens of a pod that is already removed.
	ActionWriteOnly
	// ActionNone does nothing.
	ActionNone
)

// String returns the name that --dry-run prints.
func (a Action) String() string { return [...]string{"await", "update", "write", "keep"}[a] }

// StateNoPod is the State of a node that does not report the pod.
const StateNoPod = "no pod"

// Step is one node's part of a Plan.
type Step struct {
	Node   *Node
	Action Action
	// State describes the node's condition, which determines the step's action and order.
	State string
	// Retries is set if a deploy also sends its retry token, because the manifest may have failed on the node before.
	Retries bool
	// usesEarlierToken is set if the step waits for the rollback that the node's present token has requested.
	usesEarlierToken bool
	health           healthRank
}

// Plan lists a rollout's steps in order.
type Plan struct {
	Target Target
	Steps  []Step
}

// NewPlan chooses an action for each node, and sorts the steps by action, then by health (least healthy first), then by name.
func NewPlan(target Target, source pod.Source, nodes []Node) Plan {
	steps := make([]Step, len(nodes))
	for i := range nodes {
		steps[i] = planStep(target.resolveMembers(&nodes[i]), source, &nodes[i])
	}
	slices.SortFunc(steps, func(a, b Step) int {
		return cmp.Or(cmp.Compare(a.Action, b.Action), cmp.Compare(a.health, b.health), cmp.Compare(a.Node.Name, b.Node.Name))
	})
	return Plan{Target: target, Steps: steps}
}

func planStep(target Target, source pod.Source, node *Node) Step {
	hasValue := node.Value(target.key) == target.value
	status, reported := target.FindStatus(node.Report)
	stoppedReason := node.StoppedState
	if status.Phase == pod.PhaseStopped && target.value.IsSet {
		stoppedReason = reasonStopped
	}
	_, declared := FindDeclaredTarget(node, target.pod)
	switch {
	case target.kind == KindDelete && hasValue && target.buildEdit(Value{}).ChangesNode(node) && !reported && !declared:
		return Step{Node: node, Action: ActionWriteOnly, State: "only the pod's tokens remain"}
	case stoppedReason != "" && (hasValue || target.isToken()):
		return Step{Node: node, Action: ActionNone, State: stoppedReason}
	case stoppedReason != "":
		return Step{Node: node, Action: ActionWriteOnly, State: stoppedReason}
	case !reported && !declared && target.kind != KindDeploy:
		return Step{Node: node, Action: ActionNone, State: StateNoPod}
	case !hasValue, target.needsRetry(status):
		return planUpdate(target, source, node)
	}
	result := target.EvaluateNode(source, node, node.Report)
	if result.Outcome == OutcomeDone || result.Outcome == OutcomeSkipped {
		return Step{Node: node, Action: ActionNone, State: result.Reason}
	}
	// The first report of a node that has none now could hold the result of an attempt from long ago.
	retries := target.retryToken != "" && node.Report.UnavailableReason != ""
	return Step{Node: node, Action: ActionWait, State: result.Reason, Retries: retries}
}

// needsRetry reports whether a deploy sends its retry token to a node with status. The failed manifest need not be the target's:
// a node does not deploy a rolled-back spec again if only the manifest's text has changed.
func (t Target) needsRetry(status pod.Status) bool {
	return t.retryToken != "" && isRetryable(status) && acceptsRetryAndRollback(status)
}

// planUpdate returns the step of a running node that lacks the target's value or needs a retry.
func planUpdate(target Target, source pod.Source, node *Node) Step {
	status, reported := target.FindStatus(node.Report)
	step := Step{Node: node, Action: ActionUpdate, Retries: target.needsRetry(status)}
	step.health, step.State = rankHealth(node.Report, target)
	if !target.isToken() || !reported {
		return step
	}
	if target.isRollbackInProgress(node) {
		return Step{Node: node, Action: ActionWait, State: "an earlier rollback is in progress", usesEarlierToken: true}
	}
	if reason := target.findUnneededReason(status); reason != "" {
		return Step{Node: node, Action: ActionNone, State: reason}
	}
	step.State = cmp.Or(target.findTokenBlocker(source, status), step.State)
	return step
}

// getTarget returns the target of step.
func (p Plan) getTarget(step Step) Target {
	target := p.Target
	target.sendsRetryToken = step.Retries
	if step.usesEarlierToken {
		target.value = step.Node.Value(target.key)
	}
	return target.resolveMembers(step.Node)
}

// BuildEdit returns the write of step.
func (p Plan) BuildEdit(step Step) Edit {
	return p.getTarget(step).buildEdit(step.Node.Value(p.Target.key))
}

// FilterSteps returns the steps whose Action equals action.
func (p Plan) FilterSteps(action Action) []Step {
	return slices.DeleteFunc(slices.Clone(p.Steps), func(s Step) bool { return s.Action != action })
}
