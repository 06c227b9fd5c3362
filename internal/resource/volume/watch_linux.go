package volume

import (
	"context"

	"golang.org/x/sync/errgroup"

	"berth/internal/pod"
)

// WatchRun grows the filesystems on the writable disks of a started run when the disks grow, and warns about its host paths
// that do not respond. It returns when ctx is done, or at once if the run has neither.
func (m *Manager) WatchRun(ctx context.Context, run pod.RunID, spec *pod.Spec) error {
	var watchers errgroup.Group
	for _, volume := range spec.Volumes {
		switch {
		case volume.HostPath != nil:
			watchers.Go(func() error { return m.watchHostPath(ctx, run, volume.HostPath.Path) })
		case volume.Disk != nil && hasWritableMount(spec.Containers, volume.Name):
			watchers.Go(func() error { return m.watchDiskSize(ctx, run, *volume.Disk) })
		}
	}
	if err := watchers.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}
