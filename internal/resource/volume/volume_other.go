//go:build !linux

package volume

import (
	"context"
	"errors"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

var errLinuxOnly = errors.New("volumes require Linux")

// PrepareMounts returns a permanent error if req has any mount or image volume.
func (m *Manager) PrepareMounts(_ context.Context, req MountRequest) ([]BindMount, error) {
	if len(req.Mounts)+len(req.ImageVolumes) > 0 {
		return nil, errdefs.Permanent(errLinuxOnly)
	}
	return nil, nil
}

// Activate is a no-op.
func (m *Manager) Activate(context.Context, pod.RunID, *pod.Spec) error { return nil }

// Release is a no-op.
func (m *Manager) Release(pod.RunID) error { return nil }

// WatchRun is a no-op.
func (m *Manager) WatchRun(context.Context, pod.RunID, *pod.Spec) error { return nil }

func checkNoMounts(string) error { return nil }

// UnmountDisks is a no-op.
func UnmountDisks(context.Context, string) error { return nil }

// ImportPersistent is not supported.
func (m *Manager) ImportPersistent(context.Context, PersistentVolume, string) error {
	return errLinuxOnly
}

// MountSubPath is not supported.
func MountSubPath(supervisorapi.SubPathMount) error { return errLinuxOnly }

// ResolveHostPath returns hostPath.
func ResolveHostPath(hostPath string) string { return hostPath }

// RestoreClaims does nothing, because no run has a volume.
func (m *Manager) RestoreClaims(pod.RunID, *pod.Spec) {}
