package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/cfg"
	"berth/internal/compat/konlet"
	"berth/internal/supervisor/oci"
)

func checkContainerSupport(ctx context.Context, config cfg.Config, dir string) []Result {
	return append([]Result{checkRuntime(ctx, config.Runtime.Path), checkCgroups("/sys/fs/cgroup"), checkFilesystem(dir)}, checkKernel()...)
}

func checkRuntime(ctx context.Context, configuredPath string) Result {
	const check = "runtime"
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	runtime, err := oci.FindRuntime(ctx, configuredPath)
	if err != nil {
		return newErrorResult(check, err.Error(),
			"Install crun or runc, or set [runtime] path, and run this as root.\nArtifacts do not need a runtime.")
	}
	cmd := exec.CommandContext(ctx, runtime.Path, "--version")
	cmd.WaitDelay = time.Second
	stdout, err := cmd.Output()
	if err != nil {
		return newErrorResult(check, fmt.Sprintf("%s --version: %v", runtime.Path, err),
			"Reinstall it, or set [runtime] path to another runtime.")
	}
	version, _, _ := strings.Cut(string(stdout), "\n")
	return newPassResult(check, version+" at "+runtime.Path)
}

func checkCgroups(root string) Result {
	const check = "cgroups"
	version := "v2"
	content, err := os.ReadFile(filepath.Join(root, "cgroup.controllers"))
	controllers := strings.Fields(string(content))
	if err != nil {
		version = "v1"
		controllers = listV1Controllers(root)
		if len(controllers) == 0 {
			return newErrorResult(check, "no cgroup filesystem is mounted at "+root, "mount -t cgroup2 cgroup2 "+root)
		}
	}
	missing := slices.DeleteFunc([]string{"cpu", "memory", "pids"}, func(name string) bool { return slices.Contains(controllers, name) })
	if len(missing) > 0 {
		return newWarningResult(check, version+" cannot limit "+strings.Join(missing, " or "),
			"Remove cgroup_disable= from the kernel command line, and reboot.\nIn a container, delegate those controllers to it.")
	}
	return newPassResult(check, version+", with CPU, memory and process limits")
}

// listV1Controllers returns the mount options, which include the controllers, of the cgroup v1 mounts below root. It returns
// nil if the mount table cannot be read.
func listV1Controllers(root string) []string {
	var controllers []string
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(root))
	for _, mount := range mounts {
		if mount.FSType == "cgroup" {
			controllers = append(controllers, strings.Split(mount.VFSOptions, ",")...)
		}
	}
	return controllers
}

func checkFilesystem(dir string) Result {
	const (
		check       = "filesystem"
		remediation = "Set the agent's --state-dir to a local ext4 or XFS filesystem without noexec\n" +
			"(on Container-Optimized OS, below /var/lib/google)."
	)
	var stat unix.Statfs_t
	switch err := unix.Statfs(dir, &stat); {
	case err != nil:
		return newErrorResult(check, fmt.Sprintf("statfs %s: %v", dir, err), remediation)
	case stat.Flags&unix.ST_RDONLY != 0:
		return newErrorResult(check, dir+" is mounted read-only", remediation)
	case stat.Flags&unix.ST_NOEXEC != 0:
		return newErrorResult(check, dir+" is mounted noexec", remediation)
	case stat.Type == unix.OVERLAYFS_SUPER_MAGIC || stat.Type == unix.NFS_SUPER_MAGIC:
		return newErrorResult(check, dir+" is on overlayfs or NFS, which cannot store writable layers", remediation)
	}
	return newPassResult(check, dir+" is writable and allows execution")
}

func checkKonlet(ctx context.Context, stateDir string, hasKonletKey bool) []Result {
	const check = "konlet"
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	switch err := konlet.CheckConflict(ctx, stateDir, hasKonletKey); {
	case errors.Is(err, konlet.ErrConflict):
		return []Result{newErrorResult(check, err.Error(), "Run 'berth migrate'. Until then, Berth does not run the container declaration.")}
	case err != nil:
		return []Result{newWarningResult(check, err.Error(), "Run this as root, and check that systemd and Docker respond.")}
	}
	return []Result{newPassResult(check, "no conflict")}
}
