package network

import (
	"context"
	"maps"
	"slices"
	"time"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/resource/network"
)

// intentTimeout limits how long a launch waits for the manifests of other pods to be read.
const intentTimeout = 5 * time.Second

// ObserveIntents returns a resolver that also passes each result of intents to the module. A pod's names therefore resolve
// from when its manifest is admitted, also while it waits for an image or a dependency.
func (m *Module) ObserveIntents(intents reconciler.IntentResolver) reconciler.IntentResolver {
	return intentObserver{IntentResolver: intents, module: m}
}

type intentObserver struct {
	reconciler.IntentResolver
	module *Module
}

func (o intentObserver) ResolveIntent(record *lifecycle.Record) lifecycle.Intent {
	desired := o.IntentResolver.ResolveIntent(record)
	o.module.setDesiredSpec(record.Name, desired.Spec)
	return desired
}

func (m *Module) setDesiredSpec(name pod.Name, spec *pod.Spec) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if previous, exists := m.desiredSpecs[name]; !exists || previous != spec {
		m.desiredSpecs[name] = spec
		close(m.desiredChanged)
		m.desiredChanged = make(chan struct{})
	}
}

// getDesiredSpecs returns a copy of desiredSpecs, and a channel that is closed at its next change.
func (m *Module) getDesiredSpecs() (specs map[pod.Name]*pod.Spec, changed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.desiredSpecs), m.desiredChanged
}

// waitForIntents waits until the reconciler has read the manifest of every declared pod, which it does concurrently. A program
// such as nginx does not start unless the names in its configuration resolve.
func (m *Module) waitForIntents(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, intentTimeout)
	defer cancel()
	for ctx.Err() == nil {
		specs, changed := m.getDesiredSpecs()
		isUnread := func(name pod.Name) bool {
			_, isRead := specs[name]
			return !isRead
		}
		if !slices.ContainsFunc(m.deps.ListDeclaredPods(), isUnread) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// maintainNames keeps the names up to date until ctx is done or an update fails.
func (m *Module) maintainNames(ctx context.Context) error {
	for {
		podsChanged := m.deps.Pods.Changed()
		m.deleteUndeclaredSpecs()
		_, desiredChanged := m.getDesiredSpecs()
		if err := m.syncNames(); err != nil {
			return pod.WithReason(err, pod.ReasonNetworkFailed)
		}
		select {
		case <-podsChanged:
		case <-desiredChanged:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *Module) deleteUndeclaredSpecs() {
	m.mu.Lock()
	defer m.mu.Unlock()
	declared := m.deps.ListDeclaredPods()
	maps.DeleteFunc(m.desiredSpecs, func(name pod.Name, _ *pod.Spec) bool { return !slices.Contains(declared, name) })
}

// syncNames declares the names of every instance and of every admitted manifest.
func (m *Module) syncNames() error {
	m.syncMu.Lock()
	defer m.syncMu.Unlock()
	declarations := map[pod.Name]network.Declaration{}
	for _, snapshot := range m.deps.Pods.List() {
		record := snapshot.Record
		declaration := network.Declaration{Runs: listRunSpecs(record)}
		for _, instance := range []*lifecycle.Instance{record.Current, record.Next} {
			if instance != nil && instance.RunNumber == 0 {
				declaration.Others = append(declaration.Others, &instance.Spec)
			}
		}
		declarations[record.Name] = declaration
	}
	desiredSpecs, _ := m.getDesiredSpecs()
	for name, spec := range desiredSpecs {
		if declaration := declarations[name]; spec != nil {
			declaration.Others = append(declaration.Others, spec)
			declarations[name] = declaration
		}
	}
	return m.networks.SetDeclarations(declarations)
}

// ActivateRun adds the names to the run's hosts file. A failure, as on a full disk, does not prevent the start.
func (m *Module) ActivateRun(_ context.Context, run pod.RunID, _ *lifecycle.Revision) error {
	if err := m.networks.UpdateHostsFile(run); err != nil {
		m.Log().Warn("cannot add the names to a hosts file", "pod", run.Pod, "run", run.RunNumber, "error", err)
	}
	return nil
}
