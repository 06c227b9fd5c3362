package launcher

import (
	"context"
	"fmt"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// ReleaseRun kills a run's remaining processes and frees its resources. Its logs and persistent data are kept.
func (l *Launcher) ReleaseRun(ctx context.Context, id pod.RunID) error {
	if err := l.supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	if err := l.supervisor.RemoveRun(ctx, id); err != nil {
		return fmt.Errorf("remove the processes: %w", err)
	}
	err := runCleanupPhase(ctx, l.iterateSteps(), l.getRunRevision(id), func(step RunReleaser) error { return step.ReleaseRun(id) })
	if err != nil {
		return err
	}
	if err := fsutil.RemoveAll(l.getScratchDir(id)); err != nil {
		return fmt.Errorf("delete the writable layers: %w", err)
	}
	if err := fsutil.RemoveAll(GetBundleDir(l.config.Paths, id)); err != nil {
		return fmt.Errorf("delete the bundle directory: %w", err)
	}
	l.removeRun(id)
	return nil
}

// FinalizePod deletes what remains of a pod that has no run, except its persistent data. lastRevision is nil if the pod
// never had a revision.
func (l *Launcher) FinalizePod(ctx context.Context, name pod.Name, lastRevision *lifecycle.Revision, progress Progress) error {
	return runCleanupPhase(ctx, l.iterateStepsBackward(), lastRevision, func(step PodFinalizer) error {
		// Cancellation means that the pod has been declared again, so nothing more may be deleted.
		if err := ctx.Err(); err != nil {
			return err
		}
		return step.FinalizePod(ctx, name, lastRevision, progress)
	})
}
