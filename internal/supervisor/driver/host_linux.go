package driver

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
	"berth/internal/supervisor/stdio"
)

// Host creates drivers, and manages the processes and cgroups that they share.
type Host struct {
	logger    *slog.Logger
	paths     layout.Layout
	reaper    *process.Reaper
	stdioPool *stdio.Pool
	// useCgroups is false without root. Attempts then have no cgroup.
	useCgroups bool
	// pidNamespaceMu serializes the creation of shared PID namespaces.
	pidNamespaceMu sync.Mutex
	seccompCache   seccompCache
}

// NewHost returns a Host whose processes are children of reaper.
func NewHost(logger *slog.Logger, paths layout.Layout, reaper *process.Reaper, stdioPool *stdio.Pool) *Host {
	return &Host{logger: logger, paths: paths, reaper: reaper, stdioPool: stdioPool, useCgroups: os.Geteuid() == 0}
}

// NewDriver returns the driver for config.Task. It performs no I/O.
func (h *Host) NewDriver(config Config) Driver {
	output := taskOutput{streams: stdio.NewStreams(h.stdioPool, config.Stdio)}
	if image := config.Task.Image; image != nil {
		return &containerDriver{
			taskOutput: output, host: h, spec: image, podResources: config.Task.PodResources, runDir: config.RunDir, tty: config.Task.TTY,
			redactSecrets: config.Stdio.Redact,
		}
	}
	return &processDriver{taskOutput: output, host: h, spec: config.Task.Process, podResources: config.Task.PodResources}
}

// ListAttempts returns the IDs of the attempts that have a cgroup or a container. An ID may appear twice.
func (h *Host) ListAttempts() ([]string, error) {
	if !h.useCgroups {
		return nil, nil
	}
	cgroupNames, err := h.listCgroupNames()
	if err != nil {
		return nil, err
	}
	containerNames, err := fsutil.ListNames(h.paths.RuntimeDir())
	names := slices.Concat(cgroupNames, containerNames)
	return slices.DeleteFunc(names, func(name string) bool { return !supervisorapi.IsAttemptID(name) }), err
}

// RemoveAttempt kills the processes of an attempt, and removes its cgroup and the OCI runtime's state for it.
func (h *Host) RemoveAttempt(attemptID string) error {
	group, err := h.loadCgroup(attemptID)
	if group == nil {
		return err
	}
	if err := group.Destroy(); err != nil {
		return err
	}
	return fsutil.RemoveAll(filepath.Join(h.paths.RuntimeDir(), attemptID))
}

// loadCgroup returns nil and no error if the host does not use cgroups.
func (h *Host) loadCgroup(attemptID string) (*cgroup.Group, error) {
	if !h.useCgroups {
		return nil, nil
	}
	return supervisorapi.LoadAttemptCgroup(h.paths, attemptID)
}

func (h *Host) listPIDs(attemptID string) []int {
	group, _ := h.loadCgroup(attemptID) // without a cgroup there are no processes to list
	if group == nil {
		return nil
	}
	return group.ListPIDs()
}

func (h *Host) killCgroup(attemptID string) error {
	group, err := h.loadCgroup(attemptID)
	if group == nil {
		return err
	}
	return group.Kill()
}

func (h *Host) killRemaining(attemptID string) (oomKillCount int64) {
	group, _ := h.loadCgroup(attemptID) // RemoveAttempt reports the same error
	if group == nil {
		return 0
	}
	if err := group.Kill(); err != nil {
		h.logger.Warn("failed to kill remaining processes", "attempt_id", attemptID, "error", err)
	}
	return group.CountOOMKills()
}

func (h *Host) adoptProcess(id process.ID) *process.Process { return h.reaper.Adopt(id) }

func (h *Host) startProcessTree(command process.Command) (*process.Process, error) {
	return h.reaper.Start(command, nil)
}

func killProcessTree(leader *process.Process) { process.KillSession(leader.ID()) }

func (o taskOutput) ReattachOutput(_ string, mainProcess Process) error {
	return o.streams.Reattach(func(fd int) (*os.File, error) {
		child, ok := mainProcess.(*process.Process)
		if !ok {
			return nil, os.ErrProcessDone
		}
		return child.DuplicateFD(fd)
	})
}
