package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"berth/internal/intent/manifest"
	"berth/internal/pod"
	"berth/internal/resource/trust"
)

// memberList is a list of pod names that is comparable, as Target must be.
type memberList string

func newMemberList(names []pod.Name) memberList {
	var list memberList
	for _, name := range names {
		list += memberList(name) + " "
	}
	return list
}

func (l memberList) listNames() []pod.Name {
	var names []pod.Name
	for name := range strings.FieldsSeq(string(l)) {
		names = append(names, pod.Name(name))
	}
	return names
}

// parseMembers returns the pods that the value of the application key declares, in dependency order, or none if it is invalid.
func parseMembers(key, value string) memberList {
	file, _ := manifest.Read(key, value, func(content string) (string, error) { // a node reports the error
		text, _, err := trust.StripSignature(content)
		return text, err
	})
	var names []pod.Name
	for _, member := range file.Members {
		names = append(names, member.Name)
	}
	return newMemberList(names)
}

// HasApplication reports whether name is that of an application, and not of a pod, on the node.
func (n *Node) HasApplication(name pod.Name) bool {
	status, isReported := n.Report.FindPod(name)
	if isReported && status.Application != name {
		return false
	}
	return n.Value(pod.KeyApplicationPrefix+string(name)).IsSet || len(n.Report.listMembers(name)) > 0
}

// listMembers returns the statuses of the pods of application, and the entry that reports its rejection if it has no pod.
func (r Report) listMembers(application pod.Name) []pod.Status {
	return slices.DeleteFunc(slices.Clone(r.Pods), func(status pod.Status) bool { return status.Application != application })
}

// ForApplication returns a token target whose name is that of an application.
func (t Target) ForApplication() Target {
	t.isApplication = true
	return t
}

// IsApplication reports whether Pod is the name of an application.
func (t Target) IsApplication() bool { return t.isApplication }

// DescribeSubject returns "pod NAME" or "application NAME".
func (t Target) DescribeSubject() string {
	if t.isApplication {
		return "application " + string(t.pod)
	}
	return "pod " + string(t.pod)
}

// resolveMembers returns the target with the members that depend on node: those that a rollback returns, or those whose tokens a
// delete removes.
func (t Target) resolveMembers(node *Node) Target {
	if !t.isApplication {
		return t
	}
	switch t.kind {
	case KindRollback:
		t.members = newMemberList(t.selectRollbackMembers(node))
	case KindDelete:
		var names []pod.Name
		for _, status := range node.Report.listMembers(t.pod) {
			names = append(names, status.Name)
		}
		if len(names) == 0 {
			names = parseMembers(t.key, node.Value(t.key).Text).listNames()
		}
		t.members = newMemberList(slices.DeleteFunc(names, func(name pod.Name) bool {
			return !slices.ContainsFunc(pod.ListTokenKeys(name), func(key string) bool { return node.Value(key).IsSet })
		}))
	default:
	}
	return t
}

// selectRollbackMembers returns the pods that already have the target's token or, if there are none, those that the last change
// of the application has updated. A job is not run again, and a pod that the change has added has no earlier revision.
func (t Target) selectRollbackMembers(node *Node) []pod.Name {
	var names []pod.Name
	statuses := t.listStatuses(node.Report)
	for _, status := range statuses {
		if node.Value(pod.KeyRollbackPrefix+string(status.Name)) == t.value {
			names = append(names, status.Name)
		}
	}
	if len(names) > 0 {
		return names
	}
	for _, status := range pod.SelectLastChanged(statuses) {
		// A truncated report has no strategy for any pod.
		isJob := status.Strategy == nil && !status.Ready && isServing(status)
		switch {
		case isJob || status.RevisionNumber <= 1:
		case status.NeedsExplicitRollback():
			return nil
		default:
			names = append(names, status.Name)
		}
	}
	return names
}

// listStatuses returns the statuses in report of the target's pod, or of its application's pods. Except for a delete, it omits
// the pods that the application no longer has.
func (t Target) listStatuses(report Report) []pod.Status {
	if !t.isApplication {
		return slices.DeleteFunc(slices.Clone(report.Pods), func(status pod.Status) bool { return status.Name != t.pod })
	}
	return slices.DeleteFunc(report.listMembers(t.pod), func(status pod.Status) bool {
		return t.kind != KindDelete && status.Phase == pod.PhaseTerminating
	})
}

// FindStatus returns the status of the target's pod. For an application it returns that of the pod in the worst state.
func (t Target) FindStatus(report Report) (pod.Status, bool) {
	statuses := t.listStatuses(report)
	if len(statuses) == 0 {
		return pod.Status{}, false
	}
	return slices.MinFunc(statuses, func(a, b pod.Status) int { return cmp.Compare(rankMember(a), rankMember(b)) }), true
}

// rankMember orders the pods of an application from the one that determines its state most to the one that does least.
func rankMember(status pod.Status) int {
	isStopped := status.Phase == pod.PhaseStopped
	return slices.Index([]bool{
		hasRegressed(status) && status.Reason != pod.ReasonDependencyFailed,
		isRetryable(status),
		!isStopped && !isServing(status),
		!isStopped && status.Update != pod.UpdateCurrent,
		!isStopped,
		true,
	}, true)
}

// findOwnerConflict returns the reason why node would ignore a deploy of the target, which is that its name belongs to another
// key. It returns "" if there is none.
func (t Target) findOwnerConflict(source pod.Source, node *Node, report Report) string {
	status, isReported := report.FindPod(t.pod)
	_, isApplicationKey := pod.ApplicationFromKey(t.key)
	owner, isDeclared := findDeclaredTarget(node, t.pod, status)
	isBeingRemoved := status.Phase == pod.PhaseTerminating || status.Source == source && (!isDeclared || owner.key == t.key)
	switch {
	case t.kind != KindDeploy, !isReported, isBeingRemoved:
	case t.isApplication && status.Application != t.pod:
		return fmt.Sprintf("the node has a pod named %s; delete it, or give the application another name", t.pod)
	case !isApplicationKey && t.key != "" && status.Application != "":
		return fmt.Sprintf("the name belongs to application %s; change that application, or give the pod another name", status.Application)
	}
	return ""
}

// evaluateApplication is EvaluateNode for an application. The result is its first failure, and success needs every pod's.
func (t Target) evaluateApplication(source pod.Source, node *Node, report Report) NodeResult {
	statuses := t.listStatuses(report)
	names := t.members.listNames()
	entry, hasEntry := report.FindPod(t.pod)
	isRejected := func(status pod.Status) bool {
		return status.Update == pod.UpdateRejected && status.IntentHash == t.hash
	}
	switch {
	case hasEntry && entry.Application == t.pod && isRejected(entry):
		return t.evaluatePod(source, node, entry, true)
	case t.kind == KindDelete, len(names) == 0, slices.ContainsFunc(statuses, isRejected) && !t.isReportedCompletely(statuses):
		// The pods of a rejected value are those of the previous one.
		names = nil
		for _, status := range statuses {
			names = append(names, status.Name)
		}
	}
	if len(names) == 0 {
		return t.evaluatePod(source, node, pod.Status{}, false)
	}
	var results []memberResult
	for _, name := range names {
		member := t
		member.pod = name
		status, isReported := Report{Pods: statuses}.FindPod(name)
		results = append(results, memberResult{member.evaluatePod(source, node, status, isReported), name, status})
	}
	return t.combineResults(results)
}

func (t Target) isReportedCompletely(statuses []pod.Status) bool {
	return !slices.ContainsFunc(t.members.listNames(), func(name pod.Name) bool {
		_, isReported := Report{Pods: statuses}.FindPod(name)
		return !isReported
	})
}

// memberResult is the result of one pod of an application.
type memberResult struct {
	NodeResult
	name   pod.Name
	status pod.Status
}

// rankResult orders results from the one that determines the application's most to the one that does least. A pod that is only
// blocked by another ranks below it: it proceeds by itself if that one recovers.
func (r memberResult) rankResult() int {
	isBlocked := r.status.Reason == pod.ReasonDependencyFailed || r.status.Reason == pod.ReasonWaitingForDependency
	return slices.Index([]bool{
		r.Outcome == OutcomeFailed && !isBlocked,
		r.Outcome == OutcomeWaiting && !isBlocked,
		r.Outcome == OutcomeFailed,
		r.Outcome == OutcomeWaiting,
		r.Outcome == OutcomeSkipped,
		true,
	}, true)
}

func (t Target) combineResults(results []memberResult) NodeResult {
	first := slices.MinFunc(results, func(a, b memberResult) int { return cmp.Compare(a.rankResult(), b.rankResult()) })
	switch {
	case first.Outcome != OutcomeDone:
		return NodeResult{first.Outcome, fmt.Sprintf("pod %s: %s", first.name, first.Reason)}
	case t.kind == KindDelete:
		return first.NodeResult
	case t.kind == KindRestart:
		return NodeResult{OutcomeDone, "restarted"}
	case t.kind == KindRollback:
		var reasons []string
		for _, result := range results {
			reasons = append(reasons, fmt.Sprintf("pod %s: %s", result.name, result.Reason))
		}
		return NodeResult{OutcomeDone, strings.Join(reasons, "; ")}
	default:
		return NodeResult{OutcomeDone, "revision " + first.status.IntentHash.Short() + " is proven in every pod"}
	}
}
