package volume

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
)

const runtimeQueryTimeout = 30 * time.Second

// requireRecursiveReadOnly sets RecursiveReadOnly on bind, a read-only mount of hostPath. If the host cannot provide that, it
// fails if a writable filesystem is mounted below hostPath.
func (m *Manager) requireRecursiveReadOnly(ctx context.Context, req MountRequest, bind *BindMount, hostPath string) error {
	if !isDir(hostPath) {
		return nil // Nothing can be mounted below a file, and crun before 1.16 fails to apply the option to some files.
	}
	if bind.HostToContainerPropagation {
		m.addWarnings(req.Run, warning{Message: fmt.Sprintf(
			"container %s: %q is read-only, but a filesystem that the host mounts below it later is not", req.Container, bind.Destination)})
	}
	isSupported, err := m.supportsRecursiveReadOnly(ctx, req.OCIRuntime)
	if err != nil || isSupported {
		bind.RecursiveReadOnly = isSupported
		return err
	}
	mounts, err := listMountsWithin(hostPath)
	resolved, _ := filepath.EvalSymlinks(hostPath) // listMountsWithin has reported any error.
	index := slices.IndexFunc(mounts, func(mount *mountinfo.Info) bool {
		return mount.Mountpoint != resolved && !hasReadOnlyOption(mount.Options)
	})
	if index < 0 {
		return err
	}
	return errdefs.Permanent(fmt.Errorf("readOnly cannot be applied to the filesystem mounted at %q, because that needs Linux 5.12 "+
		"and runc 1.1 or crun 1.4; mount a path that has no mount below it", mounts[index].Mountpoint))
}

// supportsRecursiveReadOnly reports whether the kernel and the OCI runtime implement the mount option "rro". A runtime that does
// not know the option ignores it. The result is cached until the runtime's file changes.
func (m *Manager) supportsRecursiveReadOnly(ctx context.Context, runtimePath string) (bool, error) {
	info, err := os.Stat(runtimePath)
	if err != nil || m.opts.lacksMountSetattr || !hasMountSetattr() {
		return false, err
	}
	key := fmt.Sprint(runtimePath, info.ModTime().UnixNano(), info.Size())
	if cached, isCached := m.runtimeSupport.Load(key); isCached {
		return cached.(bool), nil
	}
	ctx, cancel := context.WithTimeout(ctx, runtimeQueryTimeout)
	defer cancel()
	version, _, err := runHostCommand(ctx, runtimePath, "--version")
	if err != nil {
		return false, err
	}
	isSupported, isKnown := parseRecursiveReadOnlySupport(version)
	if !isKnown {
		var features struct{ MountOptions []string }
		output, _, _ := runHostCommand(ctx, runtimePath, "features") // A runtime without this command prints no JSON.
		isSupported = json.Unmarshal([]byte(output), &features) == nil && slices.Contains(features.MountOptions, "rro")
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	m.runtimeSupport.Store(key, isSupported)
	return isSupported, nil
}

// parseRecursiveReadOnlySupport interprets the output of "RUNTIME --version". crun had the option long before the command "features".
func parseRecursiveReadOnlySupport(output string) (isSupported, isKnown bool) {
	var name string
	var major, minor int
	if _, err := fmt.Sscanf(output, "%s version %d.%d", &name, &major, &minor); err != nil {
		return false, false
	}
	firstVersion, isKnown := map[string][]int{"runc": {1, 1}, "crun": {1, 4}}[name]
	return isKnown && slices.Compare([]int{major, minor}, firstVersion) >= 0, isKnown
}

// hasMountSetattr reports whether the kernel has mount_setattr(2). The call changes no attribute.
func hasMountSetattr() bool {
	return unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{}) == nil
}
