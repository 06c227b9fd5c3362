package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
)

// ReleaseRun removes the cgroup of any run, which ends its shared PID namespace, and unmounts what ProvisionRun and BuildTasks mounted.
func (m *Module) ReleaseRun(run pod.RunID) error {
	return errors.Join(m.removeCgroup(run), m.unmountBundle(run), m.terminationMessages.RemoveEarlierRuns(run, m.isReleased))
}

func (m *Module) removeCgroup(run pod.RunID) error {
	if os.Geteuid() != 0 {
		return nil
	}
	group, err := cgroup.Load(supervisorapi.GetRunCgroupPath(m.config.Paths, run))
	if err != nil {
		return err
	}
	return m.destroyCgroup(run, group)
}

// runCgroup is the part of cgroup.Group that the release of a run uses.
type runCgroup interface {
	Kill() error
	Destroy() error
	ListPIDs() []int
}

// destroyCgroup leaves group in place if one of its processes survives SIGKILL. Such a process is blocked in the kernel, usually on a
// hung mount, and runs no more code, so it must not block the release. ListRuns returns the run again when the process has exited.
func (m *Module) destroyCgroup(run pod.RunID, group runCgroup) error {
	if err := group.Kill(); err != nil {
		m.Log().Warn("the cgroup of a run stays until its killed processes have exited", "run", run.String(), "error", err)
		m.blockedCgroups.Store(run, group)
		return nil
	}
	m.blockedCgroups.Delete(run)
	return group.Destroy()
}

func (m *Module) hasBlockedCgroup(run pod.RunID) bool {
	group, isKnown := m.blockedCgroups.Load(run)
	return isKnown && len(group.(runCgroup).ListPIDs()) > 0
}

func (m *Module) unmountBundle(run pod.RunID) error {
	bundleDir := launcher.GetBundleDir(m.config.Paths, run)
	names, err := fsutil.ListNames(bundleDir)
	if err != nil {
		return err
	}
	for _, name := range names {
		path := filepath.Join(bundleDir, name)
		if (name == ipcMountName || name == shmMountName || strings.HasSuffix(name, terminationMountSuffix)) && isMountPoint(path) {
			if err := unix.Unmount(path, unix.MNT_DETACH); err != nil {
				return fmt.Errorf("unmount %s: %w", path, err)
			}
		}
	}
	return nil
}

func (m *Module) isReleased(run pod.RunID) bool {
	_, err := os.Stat(launcher.GetBundleDir(m.config.Paths, run))
	return errors.Is(err, fs.ErrNotExist)
}

// ListRuns returns the runs that have a cgroup, except those whose cgroup cannot be removed yet.
func (m *Module) ListRuns() ([]pod.RunID, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	runs, err := supervisorapi.ListRunCgroups(m.config.Paths)
	return slices.DeleteFunc(runs, m.hasBlockedCgroup), err
}

// FinalizePod deletes the termination messages of the pod name.
func (m *Module) FinalizePod(_ context.Context, name pod.Name, _ *lifecycle.Revision, _ launcher.Progress) error {
	return m.terminationMessages.RemovePod(name)
}
