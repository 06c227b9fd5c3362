package volume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

const (
	// hungMountDelay is how long a filesystem may take to respond before the status names it.
	hungMountDelay = 2 * time.Second
	// remoteProbeInterval is the time between the probes of the remote filesystems of a running pod.
	remoteProbeInterval = 15 * time.Second
	// mountChangeDelay is the least time between two reads of a changing mount table.
	mountChangeDelay = time.Second
	// maxSymlinkCount is the kernel's limit for one path resolution.
	maxSymlinkCount = 40
)

// isRemoteFilesystem reports whether a filesystem depends on a server or a daemon, so that any access can block for ever.
func isRemoteFilesystem(fsType string) bool {
	family, _, _ := strings.Cut(fsType, ".")
	return slices.Contains([]string{
		"fuse", "fuseblk", "nfs", "nfs4", "cifs", "smb3", "9p", "virtiofs", "ceph", "lustre", "gpfs", "beegfs", "afs", "autofs",
	}, family)
}

// listRemoteMounts returns the visible mounts of remote filesystems, by mount point.
func listRemoteMounts() (map[string]*mountinfo.Info, error) {
	all, err := mountinfo.GetMounts(nil)
	remote := map[string]*mountinfo.Info{}
	for _, mount := range all {
		delete(remote, mount.Mountpoint) // A later mount hides an earlier one.
		if isRemoteFilesystem(mount.FSType) {
			remote[mount.Mountpoint] = mount
		}
	}
	return remote, err
}

// resolveLocally resolves the symbolic links in the absolute hostPath. It stops before it accesses one of the remote mounts,
// and then also returns that mount.
func resolveLocally(hostPath string, remote map[string]*mountinfo.Info) (resolved string, mount *mountinfo.Info) {
	resolved = "/"
	remaining := strings.Split(hostPath, "/")
	for linkCount := 0; len(remaining) > 0 && linkCount < maxSymlinkCount; {
		next := filepath.Join(resolved, remaining[0])
		remaining = remaining[1:]
		if remote[next] != nil {
			return filepath.Join(next, filepath.Join(remaining...)), remote[next]
		}
		target, err := os.Readlink(next)
		if err != nil {
			resolved = next
			continue
		}
		linkCount++
		remaining = append(strings.Split(target, "/"), remaining...)
		if filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, nil
}

// ResolveHostPath resolves the symbolic links in the absolute hostPath, which need not exist. It follows no link on a remote
// filesystem, so a hung mount does not block it.
func ResolveHostPath(hostPath string) string {
	remote, err := listRemoteMounts()
	if err != nil {
		return hostPath
	}
	resolved, _ := resolveLocally(hostPath, remote)
	return resolved
}

// waitForFilesystem returns when the filesystem of subPath in hostPath responds, or when ctx is done. It reports a long wait.
func waitForFilesystem(ctx context.Context, hostPath, subPath string, report func(string)) error {
	remote, err := listRemoteMounts()
	if err != nil || len(remote) == 0 {
		return err
	}
	if _, mount := resolveLocally(filepath.Join(hostPath, subPath), remote); mount != nil {
		return probeMount(ctx, hostPath, subPath, mount, report)
	}
	return nil
}

// probeMount accesses subPath in hostPath, which is on mount, and returns when that succeeds or fails, or when ctx is done. It calls
// report with a message if that takes long, and then with "". The message omits subPath, which can contain a secret. A child process
// makes the access, because a thread that waits for a FUSE daemon cannot be killed, and would keep the agent from exiting.
func probeMount(ctx context.Context, hostPath, subPath string, mount *mountinfo.Info, report func(string)) error {
	target := filepath.Join(hostPath, subPath)
	done := make(chan struct{})
	go func() {
		defer close(done)
		// A filesystem can answer either request from a cache. The next access reports any error.
		_, _, _ = runHostCommand(ctx, "stat", "-L", "--", target)
		_, _, _ = runHostCommand(ctx, "stat", "-f", "--", target)
	}()
	select {
	case <-done:
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(hungMountDelay):
	}
	report(fmt.Sprintf("host path %q: the %s filesystem mounted at %q does not respond", hostPath, mount.FSType, mount.Mountpoint))
	defer report("")
	select {
	case <-done:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// watchHostPath warns while a remote filesystem that holds hostPath, or is mounted below it, does not respond, until ctx is done.
// It uses no timer while there is no such filesystem.
func (m *Manager) watchHostPath(ctx context.Context, run pod.RunID, hostPath string) error {
	report := func(message string) { m.setTransientWarning(run, hostPath, message) }
	for {
		targets, err := waitForProbeTargets(ctx, hostPath)
		if err != nil {
			return err
		}
		for target, mount := range targets {
			if err := probeMount(ctx, target, "", mount, report); err != nil {
				return err
			}
		}
		if !syncutil.Sleep(ctx, remoteProbeInterval) {
			return nil
		}
	}
}

// waitForProbeTargets returns the result of listProbeTargets as soon as it is not empty.
func waitForProbeTargets(ctx context.Context, hostPath string) (targets map[string]*mountinfo.Info, err error) {
	mountTable, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	defer mountTable.Close()
	defer context.AfterFunc(ctx, func() { _ = mountTable.Close() })()
	poller, err := mountTable.SyscallConn()
	if err != nil {
		return nil, err
	}
	// The file signals readiness again at each change of the mount table, and Read then repeats the call.
	pollErr := poller.Read(func(uintptr) (isDone bool) {
		targets, err = listProbeTargets(hostPath)
		return err != nil || len(targets) > 0 || !syncutil.Sleep(ctx, mountChangeDelay)
	})
	return targets, errors.Join(err, pollErr)
}

// listProbeTargets returns a path on each remote filesystem that holds hostPath or is mounted below it.
func listProbeTargets(hostPath string) (map[string]*mountinfo.Info, error) {
	remote, err := listRemoteMounts()
	resolved, mount := resolveLocally(hostPath, remote)
	if mount != nil {
		return map[string]*mountinfo.Info{hostPath: mount}, err
	}
	maps.DeleteFunc(remote, func(mountPoint string, below *mountinfo.Info) bool {
		// An access to an automount point would mount a filesystem that the pod may never use.
		return below.FSType == "autofs" || !pod.IsPathWithin(mountPoint, resolved)
	})
	return remote, err
}
