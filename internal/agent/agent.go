// Package agent is the composition root. It creates every module with its dependencies, and starts and stops them.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"berth/internal/cfg"
	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/platform/bootwait"
	"berth/internal/platform/hostinfo"
	"berth/internal/state/layout"
)

// Options configure an Agent.
type Options struct {
	Config   cfg.Config
	StateDir string
	// StateMount, if set, is a mount point that must be mounted before StateDir is used.
	StateMount string
	Log        *slog.Logger
	// RedirectCrashOutput, if set, makes the Go runtime write the trace of a crash to file. The next agent reports the trace.
	RedirectCrashOutput func(file *os.File) error
	// SetLogProject, if set, selects the project whose Cloud Logging also receives Log. An empty project stops that export.
	SetLogProject func(project string)
}

// Agent can be started once.
type Agent struct {
	options  Options
	manager  *manager.Manager
	metadata *metadata.Client
	// paths is set by the early stage.
	paths layout.Layout
	// assembly is nil until the modules have been registered.
	assembly  atomic.Pointer[assembly]
	earlyDone atomic.Bool
	// missingMount describes the filesystem that Start is waiting for, or is nil.
	missingMount atomic.Pointer[string]
}

// New returns an agent. It creates no file and opens no connection.
func New(options Options) *Agent {
	if options.SetLogProject == nil {
		options.SetLogProject = func(string) {}
	}
	return &Agent{options: options, manager: manager.New(manager.Options{Log: options.Log}), metadata: metadata.New()}
}

// ModuleInfo is a module and the stage that sets it up.
type ModuleInfo struct {
	*manager.Module
	Stage manager.Stage
}

// ListModules returns the modules, those of the early stage first. It does not need the state directory.
func (a *Agent) ListModules() []ModuleInfo {
	// No constructor performs I/O, so the paths are never used.
	modules := a.assembleModules(layout.Layout{}, "")
	modules.queue.ShutDown()
	return modules.listByStage()
}

// Start runs both stages. It fails only if the agent cannot run at all. Any other failure appears in the Report.
func (a *Agent) Start(ctx context.Context) error {
	if err := bootwait.WaitForMounts(ctx, a.options.StateDir, a.options.StateMount, a.setMissingMount); err != nil {
		return err
	}
	if err := a.runEarlyStage(ctx); err != nil {
		return err
	}
	if err := saveStarterConfig(a.paths, a.options.Config); err != nil {
		a.options.Log.Warn("cannot store the starter's config; an interrupted update would be finished with the defaults", "error", err)
	}
	a.earlyDone.Store(true)
	a.manager.RunConcurrent(ctx, manager.LateStage, nil) // The manager logs each failure.
	return nil
}

func (a *Agent) setMissingMount(reason string) {
	if reason == "" {
		a.missingMount.Store(nil)
		return
	}
	a.options.Log.Warn("waiting for the state directory's filesystem", "state_dir", a.options.StateDir, "reason", reason)
	a.missingMount.Store(&reason)
}

// runEarlyStage waits for a starter that holds the state directory, and sets up the modules of the early stage.
func (a *Agent) runEarlyStage(ctx context.Context) error {
	paths, err := layout.New(a.options.StateDir)
	if err != nil {
		return err
	}
	defer waitForStarter(ctx, paths)()
	if a.options.RedirectCrashOutput != nil {
		if err := a.captureCrashes(paths); err != nil {
			a.options.Log.Warn("cannot open the crash file; a crash of the agent will not be reported", "error", err)
		}
	}
	return a.setUpEarlyModules(ctx, paths)
}

func (a *Agent) setUpEarlyModules(ctx context.Context, paths layout.Layout) error {
	a.paths = paths
	bootID, err := hostinfo.ReadBootID()
	if err != nil {
		return fmt.Errorf("read the boot ID: %w", err)
	}
	modules := a.assembleModules(paths, bootID)
	a.assembly.Store(modules)
	for _, module := range modules.listByStage() {
		if err := a.manager.Register([]*manager.Module{module.Module}, module.Stage); err != nil {
			return err
		}
	}
	return a.manager.RunBlocking(ctx, manager.EarlyStage, nil)
}

// EarlyDone reports whether the early stage has succeeded.
func (a *Agent) EarlyDone() bool { return a.earlyDone.Load() }

// Stop stops the modules, and leaves every pod running.
func (a *Agent) Stop(ctx context.Context) {
	a.manager.NotifyQuit(ctx, manager.LateStage)
	a.manager.NotifyQuit(ctx, manager.EarlyStage)
	a.manager.Shutdown()
	if modules := a.assembly.Load(); modules != nil {
		modules.queue.ShutDown()
	}
}

// TeardownPods is called instead of Start. It stops every pod and removes its mounts, network and cgroups, but keeps its
// data. It reads no source, so no pod is launched in the meantime.
func (a *Agent) TeardownPods(ctx context.Context) error {
	defer a.Stop(context.WithoutCancel(ctx))
	if err := a.runEarlyStage(ctx); err != nil {
		return err
	}
	return a.assembly.Load().reconciler.TeardownPods(ctx)
}
