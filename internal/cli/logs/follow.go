package logs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// partialLineDelay is the idle time after which a line without a newline, such as a prompt, is printed. The delay prevents
// splitting a line that the pod wrote with two consecutive writes.
const partialLineDelay = 200 * time.Millisecond

var errPodEnded = errors.New("pod has ended")

// followLogs prints new output as it is written. It returns nil when every pod has completed, stopped or been removed.
func followLogs(ctx context.Context, selection *selection, merger *logMerger) error {
	watchedPod := selection.subject.Name
	if selection.subject.IsApplication {
		watchedPod = ""
	}
	watcher, err := podlog.NewWatcher(selection.template.logsDir, watchedPod)
	if err != nil {
		return err
	}
	defer watcher.Close()
	var statusWatcher sync.WaitGroup
	defer statusWatcher.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	statusWatcher.Go(func() {
		if waitForPodsEnd(ctx, selection) {
			cancel(errPodEnded)
		}
	})

	for {
		// The cause is read before the directory is listed, so the final listing includes every log that the pod wrote.
		cause := context.Cause(ctx)
		if err := addNewLogs(ctx, selection, merger); err != nil || errors.Is(cause, errPodEnded) {
			return err
		}
		if cause != nil {
			return cause
		}
		more, err := merger.printBatch()
		if err == nil && !more {
			err = waitForOutput(ctx, watcher, merger)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
}

// waitForOutput blocks until a log changes. After partialLineDelay without a change, it prints the partial lines.
func waitForOutput(ctx context.Context, watcher *podlog.Watcher, merger *logMerger) error {
	delayCtx, cancel := context.WithTimeout(ctx, partialLineDelay)
	defer cancel()
	if _, err := watcher.Wait(delayCtx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if err := merger.printPartialLines(); err != nil {
		return err
	}
	_, err := watcher.Wait(ctx)
	return err
}

// addNewLogs adds the logs that match selection and that merger does not read yet.
func addNewLogs(ctx context.Context, selection *selection, merger *logMerger) error {
	errs := []error{selection.addNewMembers(context.WithoutCancel(ctx))}
	for _, query := range selection.queries {
		allLogs, err := podlog.ListLogs(query.logsDir, query.pod)
		errs = append(errs, err)
		for _, id := range allLogs {
			if !merger.hasLog(id) && query.matchesContainer(id) && query.followsRun(id.Run.RunNumber) {
				errs = append(errs, merger.addLog(id, podlog.ReadOptions{Since: query.Since}))
			}
		}
	}
	return errors.Join(errs...)
}

// waitForPodsEnd returns true when the agent reports that the selected pods will produce no more output, and false on an error.
func waitForPodsEnd(ctx context.Context, selection *selection) bool {
	err := control.RetryWhileUnavailable(ctx, func() error {
		wasListed := false // An agent that has just started may not list the pods yet.
		return selection.agent.Client().Watch(ctx, func(report pod.Report) error {
			pods := selection.listPods(report)
			wasListed = wasListed || len(pods) > 0
			if wasListed && !slices.ContainsFunc(pods, mayProduceOutput) {
				return errPodEnded
			}
			return nil
		})
	})
	return errors.Is(err, errPodEnded)
}

func mayProduceOutput(status pod.Status) bool {
	exited := status.Phase == pod.PhaseSucceeded || status.Phase == pod.PhaseFailed
	updatePending := status.Update == pod.UpdateProgressing || status.Update == pod.UpdateRetrying
	return status.Phase != pod.PhaseStopped && (!exited || updatePending)
}
