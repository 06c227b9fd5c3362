package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/platform/osthread"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/volume"
	"berth/internal/supervisor/oci"
)

// The names of the mount points in a run's bundle directory.
const (
	ipcMountName = "ipc"
	shmMountName = "shm"
)

// sharedMounts are the files and namespaces that the containers of a run share, apart from the network namespace.
type sharedMounts struct {
	bundleDir string
	// ipcNamespace and shmDir are empty for a single konlet container, which as in Docker gets new ones at each restart.
	ipcNamespace, shmDir string
}

func locateSharedMounts(run *launcher.Run) sharedMounts {
	shared := sharedMounts{bundleDir: run.BundleDir}
	switch {
	case run.Revision.Spec.HostIPC:
		shared.shmDir = "/dev/shm"
	case len(run.Contents.Images) > 1 || !run.Revision.Spec.Compat.EmulatesDocker():
		shared.ipcNamespace = filepath.Join(run.BundleDir, ipcMountName)
		shared.shmDir = filepath.Join(run.BundleDir, shmMountName)
	}
	return shared
}

func (s sharedMounts) createMounts(run *launcher.Run) error {
	files := map[string][]byte{"hosts": run.Network.Hosts, "resolv.conf": run.Network.ResolvConf, "hostname": []byte(run.Hostname + "\n")}
	for name, content := range files {
		if _, err := run.WriteBundleFile(name, content); err != nil {
			return err
		}
	}
	if s.ipcNamespace == "" {
		return nil
	}
	if err := errors.Join(mountIPCNamespace(s.ipcNamespace), mountTmpfs(s.shmDir, oci.FormatShmOptions(&run.Revision.Spec))); err != nil {
		return fmt.Errorf("create the containers' shared memory: %w", err)
	}
	return nil
}

func (s sharedMounts) listMounts(readOnly bool) []volume.BindMount {
	var mounts []volume.BindMount
	for _, name := range []string{"hosts", "resolv.conf", "hostname"} {
		mounts = append(mounts, volume.BindMount{Source: filepath.Join(s.bundleDir, name), Destination: "/etc/" + name, ReadOnly: readOnly})
	}
	if s.shmDir != "" {
		mounts = append(mounts, volume.BindMount{Source: s.shmDir, Destination: "/dev/shm"})
	}
	return mounts
}

// listDockerFiles returns the supervisorapi.ImageTask.CopiedFiles of a konlet container. At each start, Docker gives a container
// on the host's network new copies of the host's files.
func (s sharedMounts) listDockerFiles() map[string]string {
	return map[string]string{
		filepath.Join(s.bundleDir, "hosts"):       "/etc/hosts",
		filepath.Join(s.bundleDir, "resolv.conf"): "/etc/resolv.conf",
		filepath.Join(s.bundleDir, "hostname"):    filepath.Join(s.bundleDir, "hostname"),
	}
}

func isMountPoint(path string) bool {
	mounted, _ := mountinfo.Mounted(path) // A missing path is not a mount point.
	return mounted
}

// mountIPCNamespace creates an IPC namespace and bind-mounts it at path, so that it persists without a process.
func mountIPCNamespace(path string) error {
	if isMountPoint(path) {
		return nil
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return osthread.RunOnDedicatedThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWIPC); err != nil {
			return err
		}
		return unix.Mount("/proc/thread-self/ns/ipc", path, "", unix.MS_BIND, "")
	})
}

func mountTmpfs(path, options string) error {
	if isMountPoint(path) {
		return nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return unix.Mount("shm", path, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options)
}
