package agent

import (
	"cmp"
	"slices"

	"berth/internal/manager"
	"berth/internal/modules/control"
	"berth/internal/modules/prune"
	"berth/internal/modules/usage"
	"berth/internal/reconciler"
	"berth/internal/reconciler/launcher"
)

// module is what every package below internal/modules provides.
type module interface {
	// Describe returns the module's ID and setup functions. It is called once.
	Describe() *manager.Module
}

// assembly is the set of modules of one agent.
type assembly struct {
	bootID     string
	queue      reconciler.Queue
	snapshots  *reconciler.Snapshots
	reconciler *reconciler.Reconciler
	modules    []ModuleInfo

	// These call the modules that implement their interfaces.
	launcher *launcher.Launcher
	prune    *prune.Module
	usage    *usage.Module
	control  *control.Module
}

// addModule appends a module to stage, and registers it for each optional interface that it implements.
func (a *assembly) addModule(stage manager.Stage, added module) {
	a.modules = append(a.modules, ModuleInfo{Module: added.Describe(), Stage: stage})
	if step, ok := added.(launcher.Step); ok {
		a.launcher.Register(step)
	}
	if store, ok := added.(prune.ContentStore); ok {
		a.prune.AddContentStore(store)
	}
	if store, ok := added.(prune.DataStore); ok {
		a.prune.AddDataStore(store)
	}
	if store, ok := added.(usage.Store); ok {
		a.usage.AddStore(store)
	}
	if flusher, ok := added.(control.Flusher); ok {
		a.control.AddFlusher(flusher)
	}
}

// listByStage returns the modules of the early stage and then those of the late stage, each in registration order.
func (a *assembly) listByStage() []ModuleInfo {
	return slices.SortedStableFunc(slices.Values(a.modules), func(x, y ModuleInfo) int { return cmp.Compare(x.Stage, y.Stage) })
}
