// Package launcher carries out the reconciler's operations by calling the registered steps in order. It owns only what
// every run has: its directories, its inventory entry and its handoff to the supervisor.
//
// Every operation is idempotent, and nothing before StartRun disturbs a run that is serving.
package launcher

import (
	"context"
	"sync"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/layout"
)

// Supervisor is the part of the supervisor client that the launcher uses.
type Supervisor interface {
	WaitUntilConnected(ctx context.Context) error
	CreateRun(spec supervisorapi.RunSpec) error
	StartRun(ctx context.Context, id pod.RunID) error
	RemoveRun(ctx context.Context, id pod.RunID) error
	ListTransferredDigests() []string
}

// BootWaiter blocks until the host has booted and the filesystems that hold hostPaths are mounted.
type BootWaiter interface {
	Wait(ctx context.Context, reportProgress func(string), hostPaths ...string) error
}

// Progress receives the state of a slow operation.
type Progress interface {
	// SetMessage describes what the operation is waiting for. An empty message clears it.
	SetMessage(message string)
	SetDownloaded(item string, downloadedBytes, totalBytes int64)
}

// Config holds the settings that apply to every run.
type Config struct {
	Paths       layout.Layout
	MaxLogBytes int64
	Commands    HostCommands
}

// Dependencies are the collaborators of a Launcher.
type Dependencies struct {
	Supervisor Supervisor
	BootWaiter BootWaiter
}

// Launcher is safe for concurrent use after the last call of Register. Calls for one run must not overlap.
type Launcher struct {
	config     Config
	supervisor Supervisor
	bootWaiter BootWaiter
	steps      []Step

	mu sync.Mutex
	// inventory has every run that may hold a resource, with its revision. The revision is nil for a run found by Rescan.
	inventory map[pod.Name]map[int]*lifecycle.Revision
}

// New returns a Launcher with no steps and an empty inventory. It performs no I/O.
func New(config Config, deps Dependencies) *Launcher {
	return &Launcher{
		config: config, supervisor: deps.Supervisor, bootWaiter: deps.BootWaiter,
		inventory: map[pod.Name]map[int]*lifecycle.Revision{},
	}
}

// Register appends step to the steps. The interfaces in step.go define when each one is called.
func (l *Launcher) Register(step Step) { l.steps = append(l.steps, step) }
