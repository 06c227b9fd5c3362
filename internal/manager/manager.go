// Package manager registers modules, runs them by stage and records their metrics. It has no knowledge of pods.
//
// A module's panic becomes an error. A module function that exceeds its timeout is reported and abandoned, so it blocks
// no other module. No lock is held while a module runs, so a module may call any method of its manager.
package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// DefaultTimeout limits each function of a module, unless Options.Timeout or Module.Timeout is set.
const DefaultTimeout = 30 * time.Second

// Options configure a Manager. The zero value logs nothing and uses DefaultTimeout.
type Options struct {
	Log     *slog.Logger
	Timeout time.Duration
}

// Manager holds modules. It is safe for concurrent use.
type Manager struct {
	log     *slog.Logger
	timeout time.Duration

	mu      sync.Mutex
	entries []*entry
}

// entry is a registered module and its state.
type entry struct {
	module *Module
	stage  Stage
	// ctx is passed to the goroutines started by Go. It is canceled with Manager.mu held, so none starts afterwards.
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	// Manager.mu guards the remaining fields.
	setupStarted  bool
	setupRecorded bool
	metric        ModuleMetric
}

type setupFunc = func(ctx context.Context, data any) error

// New returns an empty manager.
func New(opts Options) *Manager {
	return &Manager{log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), timeout: cmp.Or(opts.Timeout, DefaultTimeout)}
}

// Register appends modules to stage. If any ID is empty or already registered, in any stage, it registers none of them.
func (m *Manager) Register(modules []*Module, stage Stage) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, module := range modules {
		if module == nil || module.ID == "" {
			return fmt.Errorf("register %s module %d: ID is empty", stage, i+1)
		}
		hasSameID := func(other *Module) bool { return other.ID == module.ID }
		if m.findEntryLocked(module.ID) != nil || slices.ContainsFunc(modules[:i], hasSameID) {
			return fmt.Errorf("register module %s: duplicate ID", module.ID)
		}
	}
	for _, module := range modules {
		ctx, cancel := context.WithCancel(context.Background())
		m.entries = append(m.entries, &entry{module: module, stage: stage, ctx: ctx, cancel: cancel, metric: ModuleMetric{Stage: stage}})
	}
	return nil
}

// List returns the modules of stage in registration order, including disabled ones.
func (m *Manager) List(stage Stage) []*Module {
	var modules []*Module
	for _, e := range m.listEntries(stage) {
		modules = append(modules, e.module)
	}
	return modules
}

// RunBlocking calls each BlockSetup of stage in order. After the first failure it skips the remaining modules, and
// returns an error that names the failed one.
func (m *Manager) RunBlocking(ctx context.Context, stage Stage, data any) error {
	var firstErr error
	for _, e := range m.listEntries(stage) {
		setup := e.module.BlockSetup
		if firstErr != nil {
			setup = nil
		}
		if err := m.runSetup(ctx, e, BlockingInit, setup, data); err != nil {
			firstErr = moduleError{e.module.ID, err}
		}
	}
	return firstErr
}

// RunConcurrent calls every Setup of stage concurrently and waits for all of them. It returns nil if none failed.
func (m *Manager) RunConcurrent(ctx context.Context, stage Stage, data any) *Errors {
	entries := m.listEntries(stage)
	results := make([]moduleError, len(entries))
	var wg sync.WaitGroup
	for i, e := range entries {
		wg.Go(func() {
			results[i] = moduleError{e.module.ID, m.runSetup(ctx, e, ConcurrentInit, e.module.Setup, data)}
		})
	}
	wg.Wait()
	failures := slices.DeleteFunc(results, func(result moduleError) bool { return result.err == nil })
	if len(failures) == 0 {
		return nil
	}
	return &Errors{failures}
}

// runSetup calls setup, records the result in the module's metric, and returns the error unless it is marked Degraded.
func (m *Manager) runSetup(ctx context.Context, e *entry, initType InitType, setup setupFunc, data any) error {
	m.mu.Lock()
	skip := setup == nil || !e.module.isEnabled() || e.ctx.Err() != nil
	e.setupStarted = e.setupStarted || !skip
	m.mu.Unlock()

	start := time.Now()
	status, end := StatusSkipped, start
	var err error
	if !skip {
		if err = ctx.Err(); err == nil {
			err = m.runWithTimeout(ctx, e, func(ctx context.Context) error { return setup(ctx, data) })
		}
		status = StatusSucceeded
		end = time.Now()
	}
	if err != nil {
		status = StatusFailed
		m.log.Error("module failed", "module", e.module.ID, "error", err)
	}

	m.mu.Lock()
	// A module may be passed to both RunBlocking and RunConcurrent. A skip must not overwrite a result, and a success
	// must not overwrite a failure.
	if previous := e.metric.Status; previous == StatusSkipped || status == StatusFailed || status == previous {
		e.metric.Start = start
		e.metric.End = end
		e.metric.Err = err
		e.metric.Status = status
		e.metric.InitType = initType
	}
	e.setupRecorded = true
	m.mu.Unlock()
	if _, ok := errors.AsType[degradedError](err); ok {
		return nil
	}
	return err
}

// NotifyQuit stops the modules of stage in reverse order. For each, it cancels the goroutines started by Go, calls Quit,
// and waits for both. After ctx is done it still notifies the remaining modules, but does not wait for them.
func (m *Manager) NotifyQuit(ctx context.Context, stage Stage) {
	for _, e := range slices.Backward(m.listEntries(stage)) {
		module := e.module
		m.mu.Lock()
		alreadyQuit := e.ctx.Err() != nil
		started := e.setupStarted || module.BlockSetup == nil && module.Setup == nil
		e.cancel()
		m.mu.Unlock()
		if alreadyQuit {
			continue
		}
		err := m.runWithTimeout(ctx, e, func(ctx context.Context) error {
			defer e.goroutines.Wait()
			if started && module.isEnabled() && module.Quit != nil {
				module.Quit(ctx)
			}
			return nil
		})
		if err != nil {
			m.log.Warn("module did not quit cleanly", "module", module.ID, "error", err)
		}
	}
}

// Shutdown unregisters every module and cancels the goroutines that NotifyQuit has not. It does not wait for them.
func (m *Manager) Shutdown() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.entries {
		e.cancel()
	}
	m.entries = nil
}

func (m *Manager) listEntries(stage Stage) []*entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.entries), func(e *entry) bool { return e.stage != stage })
}

func (m *Manager) findEntryLocked(id string) *entry {
	for _, e := range m.entries {
		if e.module.ID == id {
			return e
		}
	}
	return nil
}
