package exec

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/executable"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/rootdir"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/supervisor/oci"
)

const (
	// targetDir is where a debug container has the files of its target.
	targetDir = "/target"
	// debugGracePeriod is the time from a signal until the debug container is killed. As PID 1, its command may ignore the signal.
	debugGracePeriod = 2 * time.Second
)

// runContainer runs the debug container of session. Its root, its bundle and the runtime's state are in a private mount namespace,
// so they end with its processes. If this process is killed, the agent kills those.
func (o *debugOptions) runContainer(cmd *cobra.Command, session control.Session) error {
	defer removeSessionDir(session)
	unix.Umask(0o022) // for the root and the mount points
	target, err := openTarget(session)
	if err != nil {
		return fmt.Errorf("mount the files of pod %s: %w", o.pod, err)
	}
	defer target.Close()
	for _, mount := range session.Mounts {
		if mount.Source == "" {
			cmdutil.PrintWarnings(cmd, fmt.Sprintf("the volume at %q is available only while the pod runs", mount.Destination))
		}
	}
	config := &session.Debug.Config
	group, err := cgroup.Load(config.Linux.CgroupsPath)
	if err != nil {
		return err
	}
	defer func() { _ = group.Destroy() }() // The agent repeats it.

	// crun's run command would leave the terminal without a size until the first resize.
	if size, err := unix.IoctlGetWinsize(unix.Stdin, unix.TIOCGWINSZ); err == nil && o.request.TTY {
		config.Process.ConsoleSize = &specs.Box{Height: uint(size.Row), Width: uint(size.Col)}
	}
	config.Root.Path = filepath.Join(session.Dir, "root")
	layer := newMemoryLayer(config.Root.Path)
	return oci.Rootfs{Layers: session.Debug.Layers}.WithMount(config.Root.Path, layer, func() error {
		if err := prepareDebugRoot(config, session.Mounts, target); err != nil {
			return err
		}
		if err := fsutil.ReplaceJSON(filepath.Join(layer.MemoryDir, "config.json"), config); err != nil {
			return err
		}
		return o.callRuntime(cmd.Context(), session.Debug.RuntimePath, layer.MemoryDir, group)
	})
}

// openTarget returns the detached mount for targetDir. That of an artifact is its working directory.
func openTarget(session control.Session) (*os.File, error) {
	if session.Artifact != nil && session.Artifact.Dir != "" {
		return cloneTree(session.Artifact.Dir)
	}
	files, err := openView(session)
	return files.tree, err
}

// prepareDebugRoot mounts the volumes and target in the root of config, and checks the command. It leaves a volume to the runtime
// if one of the runtime's own mounts would cover it.
func prepareDebugRoot(config *specs.Spec, mounts []control.SessionMount, target *os.File) error {
	root, err := rootdir.Open(config.Root.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	systemMounts := slices.Clone(config.Mounts)
	var ownMounts []control.SessionMount
	for _, mount := range mounts {
		if !slices.ContainsFunc(systemMounts, func(system specs.Mount) bool { return pod.IsPathWithin(mount.Destination, system.Destination) }) {
			ownMounts = append(ownMounts, mount)
		} else if mount.Source != "" && mount.SubPath == "" {
			addRuntimeMount(config, mount)
		}
	}
	if err := attachMounts(root, ownMounts); err != nil {
		return err
	}
	if err := attachTree(root, target, targetDir); err != nil {
		return fmt.Errorf("mount %s: %w", targetDir, err)
	}
	workDir, err := root.CreateMountPoint(config.Process.Cwd, true) // An image's WORKDIR need not exist.
	if err != nil {
		return err
	}
	return errors.Join(workDir.Close(), oci.CheckCommand(root, config.Process))
}

func addRuntimeMount(config *specs.Spec, mount control.SessionMount) {
	options := []string{"rbind", "rprivate"}
	if mount.ReadOnly {
		options = append(options, "ro")
	}
	config.Mounts = slices.DeleteFunc(config.Mounts, func(system specs.Mount) bool {
		return system.Type != "bind" && pod.IsPathWithin(system.Destination, mount.Destination)
	})
	config.Mounts = append(config.Mounts, specs.Mount{Destination: mount.Destination, Type: "bind", Source: mount.Source, Options: options})
}

// callRuntime runs the container of bundleDir in the foreground. The caller must be on a dedicated thread.
func (o *debugOptions) callRuntime(ctx context.Context, runtimePath, bundleDir string, group *cgroup.Group) error {
	pidFile := filepath.Join(bundleDir, "pid")
	stateDir := filepath.Join(bundleDir, "state")
	child := exec.Command(runtimePath, "--root", stateDir, "run", "--bundle", bundleDir, "--pid-file", pidFile, "debug")
	child.Env = []string{"PATH=" + executable.SystemPath}
	child.Dir = "/"
	child.Stdout = os.Stdout
	child.Stderr = os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if o.interactive {
		child.Stdin = os.Stdin
	}
	ctx, stop := signal.NotifyContext(ctx, unix.SIGHUP, unix.SIGQUIT)
	defer stop()
	if err := ctx.Err(); err != nil {
		return err
	}
	running, markExited := context.WithCancel(context.Background())
	defer markExited()
	defer context.AfterFunc(ctx, func() {
		// The runtime may not have created the cgroup yet.
		for syncutil.Sleep(running, debugGracePeriod); running.Err() == nil; syncutil.Sleep(running, debugGracePeriod) {
			_ = group.Kill()
		}
	})()

	signals := subscribeToSignals()
	defer signal.Stop(signals)
	err := runCrun(child, signals, o.request.TTY)
	if _, statErr := os.Stat(pidFile); err != nil && statErr != nil {
		return fmt.Errorf("%s could not create the debug container: %s", filepath.Base(runtimePath), err.Error())
	}
	return err
}
