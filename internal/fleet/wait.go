package fleet

import (
	"context"
	"errors"
	"slices"

	"berth/internal/pod"
)

// ErrNoPods is returned by WaitForPods if there is no pod to wait for.
var ErrNoPods = errors.New("no running node declares or reports the pod")

// WaitForPods waits until each running node reports a result for its current manifest of the pod or application name, or
// of every pod if name is empty. It writes nothing.
func WaitForPods(ctx context.Context, backend Backend, nodes []Node, name pod.Name, options Options) (Result, error) {
	r := &rollout{Options: options, backend: backend}
	var tasks []*task
	memberCache := map[pod.Hash]memberList{}
	for i := range nodes {
		node := &nodes[i]
		for _, target := range listExpectedTargets(node, backend.Source(), name) {
			if node.StoppedState == "" {
				target = target.withDeclaredMembers(memberCache)
				tasks = append(tasks, &task{node: node, target: target, previousValue: target.value, lastReport: node.Report, ignoreFailure: true})
			}
		}
	}
	if len(tasks) == 0 {
		return Result{}, ErrNoPods
	}
	r.startedTasks, _ = r.runBatch(ctx, tasks, len(tasks))
	return r.buildResult(), context.Cause(ctx)
}

// listExpectedTargets returns a Target for each pod and application that the keys of node declare, and for each reported pod that
// a source with lower precedence than source declares. filter, unless empty, selects one pod or application.
func listExpectedTargets(node *Node, source pod.Source, filter pod.Name) []Target {
	var targets []Target
	for _, name := range node.ListPods() {
		status, _ := node.Report.FindPod(name)
		if filter != "" && filter != name && filter != status.Application {
			continue
		}
		target, isDeclared := FindDeclaredTarget(node, name)
		if _, isMember := pod.ApplicationFromKey(target.key); isMember && filter != name {
			target = newManifestTarget(target.key, target.value)
		}
		switch {
		case isDeclared && !slices.Contains(targets, target):
			targets = append(targets, target)
		case !isDeclared && source.Overrides(status.Source) && status.Phase != pod.PhaseTerminating:
			targets = append(targets, Target{kind: KindDeploy, pod: name, value: Value{IsSet: true}, hash: status.IntentHash})
		}
	}
	return targets
}
