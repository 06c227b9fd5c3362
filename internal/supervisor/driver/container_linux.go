package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/osthread"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/resource/volume"
	"berth/internal/supervisor/oci"
	"berth/internal/supervisor/stdio"
)

// containerDriver runs a task through the OCI runtime. Each attempt has its own bundle, cgroup and container, so a
// restart does not wait for the removal of the previous attempt.
type containerDriver struct {
	taskOutput
	host          *Host
	spec          *supervisorapi.ImageTask
	podResources  *pod.Resources
	runDir        string
	tty           bool
	redactSecrets func(text string) string
	// execFileMu serializes writes of the process files for exec.
	execFileMu sync.Mutex
}

func (d *containerDriver) getBundleDir(attemptID string) string {
	return filepath.Join(d.runDir, attemptID)
}

func (d *containerDriver) getScratchDir(attempt Attempt) string {
	return filepath.Join(d.spec.ScratchDir, strconv.Itoa(attempt.Number))
}

func (d *containerDriver) getWritableLayer(attempt Attempt) *oci.WritableLayer {
	if attempt.UseMemoryLayer && !d.spec.PreserveWritableLayer {
		dir := filepath.Join(d.getBundleDir(attempt.ID), "layer")
		return &oci.WritableLayer{MemoryDir: dir, UpperDir: filepath.Join(dir, "upper"), WorkDir: filepath.Join(dir, "work")}
	}
	scratchDir := d.getScratchDir(attempt)
	layer := &oci.WritableLayer{UpperDir: filepath.Join(scratchDir, "upper"), WorkDir: filepath.Join(scratchDir, "work")}
	if d.spec.PreserveWritableLayer {
		layer.UpperDir = filepath.Join(d.spec.ScratchDir, "upper")
	}
	return layer
}

func (d *containerDriver) Create(attempt Attempt) (_ Process, err error) {
	defer d.clearTerminationMessageOnError(attempt.ID, &err)
	config, err := d.readConfig()
	if err != nil {
		return nil, err
	}
	uncachedProfile := d.host.seccompCache.applyCachedFilter(&config)
	if err := errors.Join(d.resetTerminationFile(), d.writeBundle(attempt.ID, config)); err != nil {
		return nil, err
	}
	for _, mount := range d.spec.SubPathMounts {
		if err := volume.MountSubPath(mount); err != nil {
			return nil, &StartError{Err: err}
		}
	}
	pidFile := filepath.Join(d.getBundleDir(attempt.ID), "pid")
	create := d.createContainer
	if d.tty {
		create = d.createContainerWithTerminal
	}
	if err := create(attempt, runtimeOptions{flags: []string{"--pid-file", pidFile}}); err != nil {
		return nil, err
	}
	if uncachedProfile != nil {
		d.host.seccompCache.storeFilter(*uncachedProfile, filepath.Join(d.host.paths.RuntimeDir(), attempt.ID))
	}
	return d.adoptFromPIDFile(pidFile)
}

func (d *containerDriver) readConfig() (specs.Spec, error) {
	return fsutil.ReadJSONWithBackup[specs.Spec](d.spec.ConfigPath)
}

// writeBundle creates the bundle directory, with the task's runtime config completed for the attempt.
func (d *containerDriver) writeBundle(attemptID string, config specs.Spec) (err error) {
	bundleDir := d.getBundleDir(attemptID)
	if err := os.MkdirAll(bundleDir, 0o700); err != nil {
		return err
	}
	if config.Linux.CgroupsPath, err = d.host.prepareCgroupPath(attemptID, d.podResources); err != nil {
		return err
	}
	if d.spec.SharePID {
		if err := d.host.joinPIDNamespace(attemptID, config.Linux.Namespaces); err != nil {
			return err
		}
	}
	if err := copyMountedFiles(config.Mounts, d.spec.CopiedFiles, bundleDir); err != nil {
		return err
	}
	clampOOMScore(config.Process)
	return fsutil.ReplaceJSON(filepath.Join(bundleDir, "config.json"), config)
}

// createContainer mounts the root filesystem and calls the runtime's create command. options.files follow stderr.
func (d *containerDriver) createContainer(attempt Attempt, options runtimeOptions) error {
	bundleDir := d.getBundleDir(attempt.ID)
	options.flags = append(options.flags, "--bundle", bundleDir)
	return d.streams.WithFiles(func(standardFiles []*os.File) error {
		options.files = append(standardFiles, options.files...)
		rootfs := oci.Rootfs(d.spec.Rootfs)
		return rootfs.WithMount(filepath.Join(bundleDir, oci.RootfsDir), d.getWritableLayer(attempt), func() error {
			if err := d.addDockerFiles(filepath.Join(bundleDir, oci.RootfsDir)); err != nil {
				return err
			}
			return d.streams.WithRedaction(func() error { return d.callRuntime("create", attempt.ID, options) })
		})
	})
}

func (d *containerDriver) createContainerWithTerminal(attempt Attempt, options runtimeOptions) error {
	console, err := stdio.NewConsole(d.host.paths.SupervisorDir())
	if err != nil {
		return err
	}
	defer console.Close()
	options.flags = append(options.flags, "--console-socket", console.SocketPath, "--preserve-fds", "1")
	options.files = append(options.files, console.KeepaliveSocket)
	if err := d.createContainer(attempt, options); err != nil {
		return err
	}
	master, err := console.ReceiveMaster()
	if err != nil {
		return err
	}
	d.streams.AttachTerminal(master)
	return nil
}

func (d *containerDriver) adoptFromPIDFile(pidFile string) (Process, error) {
	pid, err := fsutil.ReadJSON[int](pidFile)
	if err != nil {
		return nil, fmt.Errorf("read runtime PID file: %w", err)
	}
	id, err := process.Identify(pid)
	if err != nil {
		return nil, fmt.Errorf("identify container process %d: %w", pid, err)
	}
	return d.host.adoptProcess(id), nil
}

func (d *containerDriver) Start(attemptID string, created Process) (_ Process, err error) {
	defer d.clearTerminationMessageOnError(attemptID, &err)
	return d.startContainer(attemptID, created)
}

func (d *containerDriver) startContainer(attemptID string, created Process) (Process, error) {
	return created, osthread.RunOnDedicatedThread(func() error { return d.callRuntime("start", attemptID, runtimeOptions{}) })
}

func (d *containerDriver) RecoverStart(attemptID string, created Process) Process {
	if !created.HasExited() {
		_, _ = d.startContainer(attemptID, created) // fails if the interrupted start took effect
	} else if created.Wait().Lost {
		created.Release()
		return nil
	}
	return created
}

func (d *containerDriver) KillRemaining(attemptID string, exited Process) (oomKillCount int64) {
	oomKillCount = d.host.killRemaining(attemptID)
	// A killed process that is blocked on a hung filesystem has not exited, and Wait would block too.
	hasSucceeded := exited.HasExited() && exited.Wait().Code == 0
	d.saveTerminationMessage(attemptID, d.readTerminationMessage(attemptID, hasSucceeded))
	return oomKillCount
}

func (d *containerDriver) Remove(attempt Attempt) error {
	if err := d.host.killCgroup(attempt.ID); err != nil {
		return err
	}
	// The delete command runs the container's poststop hooks. If it fails, the calls below remove what it leaves.
	_ = osthread.RunOnDedicatedThread(func() error {
		return d.callRuntime("delete", attempt.ID, runtimeOptions{flags: []string{"--force"}})
	})
	return errors.Join(
		d.host.RemoveAttempt(attempt.ID),
		fsutil.RemoveAll(d.getBundleDir(attempt.ID)),
		fsutil.RemoveAll(d.getScratchDir(attempt)),
	)
}
