package fleet

import (
	"context"
	"errors"
	"fmt"
)

// task applies one target to one node.
type task struct {
	node   *Node
	target Target
	// previousValue is the value of the key before the task.
	previousValue Value
	lastReport    Report
	// ignoreFailure lets the rollout continue if the task fails.
	ignoreFailure bool

	keyMayHaveChanged bool
	timedOut          bool
	result            NodeResult
}

var errNodeTimeout = errors.New("node timeout exceeded")

// runTask writes the key and waits for the node's result. The outcome remains OutcomeWaiting only if ctx is done.
func (r *rollout) runTask(ctx context.Context, t *task) {
	nodeCtx, cancel := context.WithTimeoutCause(ctx, r.Timeout, errNodeTimeout)
	defer cancel()
	t.result = NodeResult{OutcomeWaiting, "the key has not been written"}
	err := r.writeKey(nodeCtx, t)
	written := err == nil
	if written && t.result.Outcome == OutcomeWaiting {
		err = r.waitForResult(nodeCtx, t)
	}
	switch {
	case err == nil, ctx.Err() != nil:
	case errors.Is(err, ErrNodeNotFound) && written:
		// This is a failure, because the new value may have caused the node's replacement.
		t.keyMayHaveChanged = false
		r.setResult(t, NodeResult{OutcomeFailed, "the node was deleted before it reported a result"})
	case errors.Is(err, ErrNodeNotFound):
		t.keyMayHaveChanged = false
		r.setResult(t, NodeResult{OutcomeSkipped, ErrNodeNotFound.Error()})
	case errors.Is(context.Cause(nodeCtx), errNodeTimeout):
		t.timedOut = true
		reason := t.result.Reason
		if !written {
			reason = "the key could not be written: " + err.Error()
		}
		r.setResult(t, NodeResult{OutcomeFailed, fmt.Sprintf("no result in %v: %s", r.Timeout, reason)})
	default:
		r.setResult(t, NodeResult{OutcomeFailed, err.Error()})
	}
}

func (r *rollout) writeKey(ctx context.Context, t *task) error {
	edit := t.target.buildEdit(t.previousValue)
	changesKey := edit.From != edit.To
	if !changesKey && (len(edit.Tokens) == 0 || !edit.ChangesNode(t.node)) {
		r.setResult(t, t.target.EvaluateNode(r.backend.Source(), t.node, t.lastReport))
		return nil
	}
	if conflict := t.target.findOwnerConflict(r.backend.Source(), t.node, t.lastReport); conflict != "" {
		return errors.New(conflict)
	}
	if status, reported := t.target.FindStatus(t.lastReport); reported && t.target.isToken() {
		// An ignored token would take effect at an unexpected time, such as the agent's upgrade.
		if blocker := t.target.findTokenBlocker(r.backend.Source(), status); blocker != "" {
			return errors.New(blocker)
		}
	}
	err := r.backend.ApplyEdit(ctx, t.node.Name, edit)
	// A write that failed may still have been applied.
	t.keyMayHaveChanged = changesKey && !errors.Is(err, ErrConflict)
	switch {
	case err != nil:
		return err
	case t.node.StoppedState != "":
		r.setResult(t, NodeResult{OutcomeSkipped, t.node.StoppedState + "; the key takes effect at the next boot"})
	case !changesKey && t.target.sendsRetryToken:
		r.setResult(t, NodeResult{OutcomeWaiting, "the node already has this manifest; retry requested"})
	case !t.target.value.IsSet:
		r.setResult(t, NodeResult{OutcomeWaiting, "key deleted"})
	default:
		r.setResult(t, NodeResult{OutcomeWaiting, "key written"})
	}
	return nil
}

func (r *rollout) waitForResult(ctx context.Context, t *task) error {
	// A report from before the write can hold the result of an earlier attempt with the same value. An undo accepts
	// that report, because a node that never applied the new value publishes no newer one.
	staleTime := t.lastReport.Time
	needsNewReport := t.keyMayHaveChanged && t.target.value.IsSet && !r.undoing
	for report, err := range r.backend.WatchReports(ctx, t.node.Name, t.target.pod) {
		if err != nil {
			return err
		}
		t.lastReport = report
		result := t.target.EvaluateNode(r.backend.Source(), t.node, report)
		if needsNewReport && result.Outcome != OutcomeWaiting && report.Time.Equal(staleTime) {
			result = NodeResult{OutcomeWaiting, "the node has not reported since the key was written"}
		}
		r.setResult(t, result)
		if result.Outcome != OutcomeWaiting {
			break
		}
	}
	return nil
}

// setResult stores result and, if it differs from the previous one, calls OnProgress.
func (r *rollout) setResult(t *task, result NodeResult) {
	if result == t.result {
		return
	}
	t.result = result
	r.reportProgress(t, result)
}

func (r *rollout) reportProgress(t *task, result NodeResult) {
	r.progressMu.Lock()
	defer r.progressMu.Unlock()
	r.OnProgress(ProgressEvent{
		Node: t.node.Name, Pod: t.target.pod, IsApplication: t.target.isApplication, Undo: r.undoing, NodeResult: result,
	})
}
