package driver

import (
	"cmp"
	"context"
	"os"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// processDriver runs a task as a host process. As root, each attempt has a cgroup that applies its limits and contains
// all of its descendants. Without root, the attempt's session identifies the descendants.
type processDriver struct {
	taskOutput
	host         *Host
	spec         *supervisorapi.ProcessTask
	podResources *pod.Resources
}

func (d *processDriver) Create(attempt Attempt) (Process, error) {
	if err := process.CheckExecutable(d.spec.Argv[0]); err != nil {
		return nil, &StartError{Err: err}
	}
	if !d.host.useCgroups {
		return nil, nil
	}
	cgroupPath, err := d.host.prepareCgroupPath(attempt.ID, d.podResources)
	if err != nil {
		return nil, err
	}
	return nil, createCgroup(cgroupPath, d.spec.Resources)
}

func (d *processDriver) Start(attemptID string, _ Process) (Process, error) {
	var mainProcess Process
	err := d.streams.WithFiles(func(files []*os.File) error {
		command := d.spec.Command
		command.Files = files
		child, err := d.startInCgroup(attemptID, command)
		if err != nil {
			return &StartError{Err: err}
		}
		mainProcess = child
		return nil
	})
	return mainProcess, err
}

func (d *processDriver) startInCgroup(attemptID string, command process.Command) (*process.Process, error) {
	group, err := d.host.loadCgroup(attemptID)
	if err != nil {
		return nil, err
	}
	return d.host.reaper.Start(command, group)
}

// RecoverStart treats the oldest process in the attempt's cgroup as the main process.
func (d *processDriver) RecoverStart(attemptID string, _ Process) Process {
	var candidates []process.ID
	for _, pid := range d.host.listPIDs(attemptID) {
		if id, err := process.Identify(pid); err == nil {
			candidates = append(candidates, id)
		}
	}
	if len(candidates) == 0 {
		return nil
	}
	return d.host.adoptProcess(slices.MinFunc(candidates, func(a, b process.ID) int {
		return cmp.Or(cmp.Compare(a.StartTime, b.StartTime), cmp.Compare(a.PID, b.PID))
	}))
}

func (d *processDriver) BuildExecCommand(_ string, argv []string, _ bool) (process.Command, error) {
	return d.spec.WithArgv(argv)
}

func (d *processDriver) Exec(ctx context.Context, attemptID string, argv []string) (ExecResult, error) {
	command, err := d.spec.WithArgv(argv)
	if err != nil {
		return ExecResult{}, err
	}
	return runWithCapture(command, func(command process.Command) (process.ExitStatus, error) {
		child, err := d.startInCgroup(attemptID, command)
		if err != nil {
			return process.ExitStatus{}, err
		}
		defer child.Release()
		select {
		case <-child.Done():
		case <-ctx.Done():
			killProcessTree(child)
		}
		return child.Wait(), ctx.Err()
	})
}

func (d *processDriver) KillRemaining(attemptID string, exited Process) (oomKillCount int64) {
	if !d.host.useCgroups {
		process.KillSession(exited.ID())
	}
	return d.host.killRemaining(attemptID)
}

func (d *processDriver) Remove(attempt Attempt) error { return d.host.RemoveAttempt(attempt.ID) }
