package driver

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
	"berth/internal/supervisor/stdio"
)

// Host creates drivers, and manages the processes and job objects that they share.
type Host struct {
	logger    *slog.Logger
	paths     layout.Layout
	parent    process.Parent
	stdioPool *stdio.Pool
}

// NewHost returns a Host that creates its processes through parent.
func NewHost(logger *slog.Logger, paths layout.Layout, parent process.Parent, stdioPool *stdio.Pool) *Host {
	return &Host{logger: logger, paths: paths, parent: parent, stdioPool: stdioPool}
}

// NewDriver returns the driver for config.Task. It performs no I/O.
func (h *Host) NewDriver(config Config) Driver {
	output := taskOutput{streams: stdio.NewStreams(h.stdioPool, config.Stdio)}
	return &processDriver{taskOutput: output, host: h, spec: config.Task.Process}
}

// ListAttempts returns the IDs of the attempts that have a handle record.
func (h *Host) ListAttempts() ([]string, error) {
	names, err := fsutil.ListNames(h.paths.RuntimeDir())
	isTemporaryFile := func(name string) bool { return strings.HasPrefix(name, ".") }
	return slices.DeleteFunc(names, isTemporaryFile), err
}

// RemoveAttempt kills the processes of an attempt and deletes its handle record.
func (h *Host) RemoveAttempt(attemptID string) error {
	if err := h.killJob(attemptID); err != nil {
		return err
	}
	return fsutil.RemoveAll(supervisorapi.AttemptHandlesPath(h.paths, attemptID))
}

// killJob kills the processes of an attempt, including its handle owner.
func (h *Host) killJob(attemptID string) error {
	if err := supervisorapi.WithAttemptJob(h.paths, attemptID, process.Job.Kill); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func (h *Host) adoptProcess(id process.ID) *process.Process { return h.parent.Adopt(id) }

func (h *Host) startProcessTree(command process.Command) (*process.Process, error) {
	return h.parent.Start(command)
}

func killProcessTree(root *process.Process) { root.KillProcessTree() }
