// Package driver creates, starts and removes the processes of tasks: OCI containers and host processes on Linux, and
// processes in job objects on Windows. It has no policy; the supervisor decides when each operation happens.
package driver

import (
	"context"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/supervisor/stdio"
)

// Attempt identifies one execution of a task.
type Attempt struct {
	// ID names the attempt's cgroup, container and bundle.
	ID string
	// Number is 0 for the first attempt and increases with each restart.
	Number int
	// UseMemoryLayer makes Create put the writable layer in memory, unless all attempts share one.
	UseMemoryLayer bool
}

// Process is the main process of an attempt. *process.Process implements it.
type Process interface {
	ID() process.ID
	Done() <-chan struct{}
	HasExited() bool
	Wait() process.ExitStatus
	Signal(name string) error
	Kill()
	Release()
}

// Driver manages the attempts of one task.
type Driver interface {
	// Create prepares attempt as far as possible without running the task's code. It returns the waiting process, or nil
	// if the driver has none before Start. If the task's own settings cause a failure, the error is a *StartError.
	Create(attempt Attempt) (Process, error)
	// Start runs the task's code and returns the main process. created is the result of Create.
	Start(attemptID string, created Process) (Process, error)
	// RecoverStart completes a Start that the death of a supervisor interrupted. It returns nil if it finds no process.
	RecoverStart(attemptID string, created Process) Process
	// Exec runs argv in the attempt until it exits or ctx is done.
	Exec(ctx context.Context, attemptID string, argv []string) (ExecResult, error)
	// BuildExecCommand returns a command that runs argv with the attempt's settings, for a user's terminal.
	BuildExecCommand(attemptID string, argv []string, tty bool) (process.Command, error)
	// KillRemaining kills the processes that outlive exited, and returns the number of OOM kills in the attempt. It also
	// stores the termination message of a container.
	KillRemaining(attemptID string, exited Process) (oomKillCount int64)
	// Remove kills and deletes attempt, in any state. It is idempotent.
	Remove(attempt Attempt) error

	// ReattachOutput resumes copying the output of an attempt that an earlier supervisor or another task created.
	// mainProcess is nil if Create returned no process and the attempt has not started.
	ReattachOutput(attemptID string, mainProcess Process) error
	// FlushOutput returns when all output that was written before the call is in the log.
	FlushOutput()
	// CloseOutput flushes the output and stops copying it.
	CloseOutput()
}

// Config describes the task that a Driver manages.
type Config struct {
	Task *supervisorapi.TaskSpec
	// RunDir is the directory of the task's run. Bundles are created in it.
	RunDir string
	Stdio  stdio.Config
}

// StartError is a failure that the task's own settings cause, such as a missing executable, and not the host.
type StartError struct {
	Err error
}

func (e *StartError) Error() string { return e.Err.Error() }

func (e *StartError) Unwrap() error { return e.Err }

// taskOutput implements FlushOutput and CloseOutput for every driver.
type taskOutput struct {
	streams *stdio.Streams
}

func (o taskOutput) FlushOutput() { o.streams.Flush() }

func (o taskOutput) CloseOutput() { o.streams.Close() }
