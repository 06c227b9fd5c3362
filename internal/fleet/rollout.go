package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"berth/internal/pod"
)

// Options configures a rollout.
type Options struct {
	// MaxUnavailable is the maximum number of nodes in progress after the canary. It must be at least 1.
	MaxUnavailable int
	// Timeout limits, per node, the write and the wait for its result.
	Timeout time.Duration
	// Undo restores the previous value on each node that this rollout changed, if a node fails.
	Undo bool
	// OnProgress is called for each change of a node's result. Calls are serialized.
	OnProgress func(ProgressEvent)
}

// ProgressEvent is a change of a node's result.
type ProgressEvent struct {
	Node string
	Pod  pod.Name
	// IsApplication is set if Pod is the name of an application.
	IsApplication bool
	Undo          bool
	NodeResult
}

// Failure is a node that failed.
type Failure struct {
	Node string
	// Pod is the name of an application if IsApplication is set. Reason then names the pod.
	Pod           pod.Name
	IsApplication bool
	Reason        string
	TimedOut      bool
}

// Result summarizes the outcomes of all started nodes.
type Result struct {
	// Unfinished counts the nodes that were in progress when the rollout was canceled.
	Done, Skipped, Unfinished int
	// Regressed counts the Failures of nodes whose step had ActionNone, because they were done before the rollout.
	Regressed int
	// Undone counts the nodes whose previous value was restored.
	Undone int
	// Failures is empty unless the rollout halted. UndoFailures lists the nodes that failed with their previous value.
	Failures, UndoFailures []Failure
}

// rollout is the state of one call of RunRollout or WaitForPods.
type rollout struct {
	Options
	backend    Backend
	undoing    bool
	progressMu sync.Mutex
	// startedTasks excludes undo tasks.
	startedTasks []*task
	// monitor is nil except while RunRollout applies its target.
	monitor *monitor
}

// RunRollout executes plan. Node failures are returned in the Result. An error means that ctx was canceled, or that a
// group-wide operation or the final read of the nodes failed, and then nothing is undone. If backend is a Group, its metadata
// is set only after every node has succeeded.
func RunRollout(ctx context.Context, backend Backend, plan Plan, options Options) (Result, error) {
	r := &rollout{Options: options, backend: backend}
	stopMonitor := r.startMonitor(ctx, plan)
	succeeded, err := r.rollForward(ctx, plan, true)
	if group, isGroup := backend.(Group); isGroup && succeeded && plan.Target.AppliesToNewInstances() {
		err = r.updateGroup(ctx, group, plan.Target)
	}
	regressedCount := stopMonitor()
	result := r.buildResult()
	result.Regressed = regressedCount
	// A failure in updateGroup is not undone: the members would then differ from the group's metadata.
	if !succeeded && err == nil && options.Undo && !plan.Target.isToken() && ctx.Err() == nil {
		r.undoChanges(ctx, &result)
	}
	if ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	return result, err
}

// startMonitor starts to recheck the nodes that are done, including those that plan found done. stop adds their failures to
// startedTasks, and returns how many of those were not in it.
func (r *rollout) startMonitor(ctx context.Context, plan Plan) (stop func() (regressedCount int)) {
	r.monitor = &monitor{backend: r.backend, onFailure: r.reportProgress, failures: map[*task]NodeResult{}}
	for _, t := range newTasks(plan, ActionNone) {
		if t.previousValue == t.target.value {
			r.monitor.addNode(t, time.Time{})
		}
	}
	stopRechecks := r.monitor.startRechecks(ctx)
	return func() (regressedCount int) {
		stopRechecks()
		for _, node := range r.monitor.nodes {
			result, hasFailed := r.monitor.failures[node.task]
			if !hasFailed {
				continue
			}
			if node.task.result.Outcome != OutcomeDone {
				r.startedTasks = append(r.startedTasks, node.task)
				regressedCount++
			}
			node.task.result = result
		}
		r.monitor = nil
		return regressedCount
	}
}

// rollForward executes the steps of plan in the order of their actions. With needsCanary, it updates one node at a time
// until a node is done. succeeded is false if a node failed, ctx was canceled, or err is set.
func (r *rollout) rollForward(ctx context.Context, plan Plan, needsCanary bool) (succeeded bool, err error) {
	runTasks := func(tasks []*task, concurrency int) bool {
		started, succeeded := r.runBatch(ctx, tasks, concurrency)
		r.startedTasks = append(r.startedTasks, started...)
		return succeeded
	}

	inProgress := newTasks(plan, ActionWait)
	if !runTasks(inProgress, len(inProgress)) {
		return false, nil
	}
	pending := newTasks(plan, ActionUpdate)
	needsVerification := len(inProgress)+len(pending) > 0
	for needsCanary && len(pending) > 0 {
		if !runTasks(pending[:1], 1) {
			return false, nil
		}
		needsCanary = pending[0].result.Outcome != OutcomeDone
		pending = pending[1:]
	}
	if !runTasks(pending, r.MaxUnavailable) {
		return false, nil
	}
	if needsVerification {
		if err := r.monitor.verifyNodes(ctx); err != nil {
			return false, err
		}
	}
	return runTasks(newTasks(plan, ActionWriteOnly), r.MaxUnavailable), nil
}

func newTasks(plan Plan, action Action) []*task {
	var tasks []*task
	for _, step := range plan.FilterSteps(action) {
		node := step.Node
		target := plan.getTarget(step)
		tasks = append(tasks, &task{node: node, target: target, previousValue: node.Value(target.key), lastReport: node.Report})
	}
	return tasks
}

// runBatch starts tasks in order, at most concurrency at a time. After a failure it starts no more tasks, and waits for
// those that are running.
func (r *rollout) runBatch(ctx context.Context, tasks []*task, concurrency int) (started []*task, succeeded bool) {
	finished := make(chan *task)
	var nextIndex, runningCount int
	succeeded = true
	for {
		if r.monitor != nil && r.monitor.hasFailure() {
			succeeded = false
		}
		for succeeded && ctx.Err() == nil && runningCount < concurrency && nextIndex < len(tasks) {
			t := tasks[nextIndex]
			nextIndex++
			runningCount++
			go func() {
				r.runTask(ctx, t)
				finished <- t
			}()
		}
		if runningCount == 0 {
			return tasks[:nextIndex], succeeded && ctx.Err() == nil
		}
		t := <-finished
		runningCount--
		if t.result.Outcome == OutcomeFailed && !t.ignoreFailure {
			succeeded = false
		}
		if t.result.Outcome == OutcomeDone && r.monitor != nil {
			r.monitor.addNode(t, time.Now())
		}
	}
}

// updateGroup sets the target in the group's metadata, then updates the nodes that the group created during the rollout.
func (r *rollout) updateGroup(ctx context.Context, group Group, target Target) error {
	if err := group.SetGroupMetadata(ctx, target.key, target.value); err != nil {
		return err
	}
	nodes, err := group.ListNodes(ctx)
	if err != nil {
		return fmt.Errorf("list nodes created during the rollout: %w", err)
	}
	names := make([]string, len(nodes))
	for i := range nodes {
		names[i] = nodes[i].Name
	}
	outdated := slices.DeleteFunc(nodes, func(n Node) bool { return n.Value(target.key) == target.value })
	if succeeded, err := r.rollForward(ctx, NewPlan(target, group.Source(), outdated), false); !succeeded {
		return err
	}
	return group.ApplyGroupConfig(ctx, names)
}

// undoChanges restores the previous values, on the failed nodes first. It halts if the restore fails on a node that was
// healthy before the rollout and did not fail during it.
func (r *rollout) undoChanges(ctx context.Context, result *Result) {
	r.undoing = true
	var failedNodeTasks, otherTasks []*task
	memberCache := map[pod.Hash]memberList{}
	for _, t := range slices.Backward(r.startedTasks) {
		if !t.keyMayHaveChanged {
			continue
		}
		target := newManifestTarget(t.target.key, t.previousValue).withDeclaredMembers(memberCache)
		failed := t.result.Outcome == OutcomeFailed
		wasHealthy := target.EvaluateNode(r.backend.Source(), t.node, t.node.Report).Outcome == OutcomeDone
		undoTask := &task{
			node: t.node, target: target, previousValue: t.target.value, lastReport: t.lastReport, ignoreFailure: failed || !wasHealthy,
		}
		if failed {
			failedNodeTasks = append(failedNodeTasks, undoTask)
		} else {
			otherTasks = append(otherTasks, undoTask)
		}
	}
	firstBatch, _ := r.runBatch(ctx, failedNodeTasks, len(failedNodeTasks))
	secondBatch, _ := r.runBatch(ctx, otherTasks, r.MaxUnavailable)
	for _, t := range slices.Concat(firstBatch, secondBatch) {
		if t.result.Outcome == OutcomeFailed {
			result.UndoFailures = append(result.UndoFailures, t.toFailure())
		} else if t.result.Outcome != OutcomeWaiting {
			result.Undone++
		}
	}
}

func (r *rollout) buildResult() Result {
	var result Result
	for _, t := range r.startedTasks {
		switch t.result.Outcome {
		case OutcomeDone:
			result.Done++
		case OutcomeSkipped:
			result.Skipped++
		case OutcomeFailed:
			result.Failures = append(result.Failures, t.toFailure())
		case OutcomeWaiting:
			result.Unfinished++
		}
	}
	return result
}

func (t *task) toFailure() Failure {
	return Failure{Node: t.node.Name, Pod: t.target.pod, IsApplication: t.target.isApplication, Reason: t.result.Reason, TimedOut: t.timedOut}
}
