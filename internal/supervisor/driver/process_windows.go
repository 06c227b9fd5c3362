package driver

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
)

// processDriver runs a task as a process in a job object, which applies its limits and contains all of its descendants.
// Create makes a suspended process, and Start resumes it.
type processDriver struct {
	taskOutput
	host *Host
	spec *supervisorapi.ProcessTask
}

func (d *processDriver) Create(attempt Attempt) (Process, error) {
	if err := errors.Join(d.host.RemoveAttempt(attempt.ID), os.MkdirAll(d.host.paths.RuntimeDir(), 0o700)); err != nil {
		return nil, err
	}
	job, err := process.NewJob(d.spec.Resources.MemoryLimit, d.spec.Resources.CPULimit)
	if err != nil {
		return nil, err
	}
	defer job.Close()
	owner, err := process.NewHandleOwner(job, "berth:"+attempt.ID)
	if err != nil {
		return nil, err
	}
	// Until the owner retains the job, the supervisor's death kills both. After that, only this record identifies them.
	handles := supervisorapi.AttemptHandles{Owner: owner}
	recordPath := supervisorapi.AttemptHandlesPath(d.host.paths, attempt.ID)
	if err := fsutil.ReplaceJSON(recordPath, handles); err != nil {
		return nil, err
	}
	handles.Job, err = owner.RetainJob(job)
	if err != nil {
		return nil, err
	}
	var child *process.Process
	err = d.streams.WithFiles(&handles, func(files []*os.File) (err error) {
		if err := fsutil.ReplaceJSON(recordPath, handles); err != nil {
			return err
		}
		command := d.spec.Command
		command.Files = files
		child, err = d.host.parent.Create(command, job)
		if err != nil {
			return &StartError{Err: err}
		}
		return owner.RetainProcess(child)
	})
	if err != nil {
		return nil, err
	}
	return child, nil
}

func (d *processDriver) Start(_ string, created Process) (Process, error) {
	return created, created.ID().Resume()
}

func (d *processDriver) RecoverStart(_ string, created Process) Process {
	if created == nil || created.HasExited() && created.Wait().Lost {
		return nil
	}
	_ = created.ID().Resume() // has no effect if the interrupted start resumed the process
	return created
}

func (d *processDriver) BuildExecCommand(_ string, argv []string, _ bool) (process.Command, error) {
	command, err := d.spec.WithArgv(argv)
	return command.WithInterpreter(), err
}

// Exec runs argv in a job that is nested in the attempt's job, so a timeout kills only the command and its descendants.
func (d *processDriver) Exec(ctx context.Context, attemptID string, argv []string) (ExecResult, error) {
	command, err := d.spec.WithArgv(argv)
	if err != nil {
		return ExecResult{}, err
	}
	return runWithCapture(command, func(command process.Command) (process.ExitStatus, error) {
		var child *process.Process
		err := supervisorapi.WithAttemptJob(d.host.paths, attemptID, func(job process.Job) (err error) {
			child, err = d.host.parent.Start(command, job)
			return err
		})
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

// KillRemaining never reports an OOM kill: at the memory limit of a job, allocations fail and no process is killed.
func (d *processDriver) KillRemaining(attemptID string, _ Process) (oomKillCount int64) {
	// Flush first: killing the job kills the handle owner, which preserves the pipes if this supervisor dies.
	d.streams.Flush()
	if err := d.host.killJob(attemptID); err != nil {
		d.host.logger.Warn("failed to kill remaining processes", "attempt_id", attemptID, "error", err)
	}
	return 0
}

func (d *processDriver) Remove(attempt Attempt) error { return d.host.RemoveAttempt(attempt.ID) }

func (d *processDriver) ReattachOutput(attemptID string, _ Process) error {
	handles, err := supervisorapi.ReadAttemptHandles(d.host.paths, attemptID)
	if err == nil {
		err = d.streams.AttachPipes(handles)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, os.ErrProcessDone) {
		return nil // the attempt has no pipes left
	}
	return err
}
