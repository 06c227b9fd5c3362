// Package network is the module that gives each run its network, routes published ports and names, and repairs the firewall rules.
package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/network"
)

const id = "network"

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	networks *network.Manager
	deps     Dependencies
	// syncMu orders the calls of SetDeclarations.
	syncMu sync.Mutex

	mu sync.Mutex
	// desiredSpecs has the spec of each pod's latest manifest, or nil if that was not admitted. desiredChanged is closed and
	// replaced at each change.
	desiredSpecs   map[pod.Name]*pod.Spec
	desiredChanged chan struct{}
	// routes has the route that was last applied for each pod.
	routes map[pod.Name]route
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Pods Pods
	// ListDeclaredPods returns the pods for which a source has a manifest.
	ListDeclaredPods func() []pod.Name
}

// Pods provides the specs that have the names, and from which lost network records are restored.
type Pods interface {
	Get(name pod.Name) (reconciler.PodSnapshot, bool)
	List() []reconciler.PodSnapshot
	Changed() <-chan struct{}
}

type route struct {
	runNumber   int
	stabilizing bool
}

var _ interface {
	launcher.Provisioner
	launcher.RunActivator
	launcher.RunReleaser
	launcher.RunLister
	launcher.PodFinalizer
} = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, options network.Options, deps Dependencies) *Module {
	return &Module{
		Scope: modules.NewScope(id), networks: network.New(options), deps: deps, routes: map[pod.Name]route{},
		desiredSpecs: map[pod.Name]*pod.Spec{}, desiredChanged: make(chan struct{}),
	}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Connects pods, publishes their ports and repairs the firewall rules", Setup: m.startLoops,
	}
}

func (m *Module) startLoops(context.Context, any) error {
	m.Go(m.maintainNames)
	m.Go(func(ctx context.Context) error {
		// The first repair would delete the firewall rules of a run that has no record.
		for _, snapshot := range m.deps.Pods.List() {
			for runNumber, spec := range listRunSpecs(snapshot.Record) {
				if err := m.networks.RestoreRun(pod.RunID{Pod: snapshot.Record.Name, RunNumber: runNumber}, spec, false); err != nil {
					m.Log().Warn("cannot restore the network record of a run", "pod", snapshot.Record.Name, "run", runNumber, "error", err)
				}
			}
		}
		_ = m.syncNames() // The first repair would also delete the names whose record is lost. maintainNames reports an error.
		return m.networks.RunRepairLoop(ctx, func(repair func() error) {
			if err := m.Track(repair); err != nil {
				m.Log().Warn("cannot repair the firewall rules", "error", err)
			}
		})
	})
	return nil
}

// listRunSpecs returns the specs of the runs that record references, by run number. record may be nil.
func listRunSpecs(record *lifecycle.Record) map[int]*pod.Spec {
	if record == nil {
		return nil
	}
	specs := map[int]*pod.Spec{}
	for _, instance := range record.ListInstances() {
		if instance.RunNumber != 0 {
			specs[instance.RunNumber] = &instance.Spec
		}
	}
	return specs
}

// AppliesTo returns true, because a run on the host's network also has an address and may reserve ports.
func (m *Module) AppliesTo(*lifecycle.Revision) bool { return true }

// ProvisionRun sets the Network of run.
func (m *Module) ProvisionRun(ctx context.Context, run *launcher.Run) (err error) {
	m.waitForIntents(ctx)
	_ = m.syncNames() // Attach repeats the step that has failed.
	run.Network, err = m.networks.Attach(ctx, run.ID, &run.Revision.Spec)
	return pod.WithReason(err, pod.ReasonNetworkFailed)
}

// ReleaseRun removes a run's network and frees its ports.
func (m *Module) ReleaseRun(run pod.RunID) error {
	if err := m.networks.Detach(run); err != nil {
		return pod.WithReason(fmt.Errorf("remove the network: %w", err), pod.ReasonNetworkFailed)
	}
	return nil
}

// ListRuns returns the runs that have a network.
func (m *Module) ListRuns() ([]pod.RunID, error) { return m.networks.ListRuns() }

// FinalizePod drops the pod's last route.
func (m *Module) FinalizePod(_ context.Context, name pod.Name, _ *lifecycle.Revision, _ launcher.Progress) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.routes, name)
	return nil
}

// RouteTraffic sends new connections to the pod's published ports and names to runNumber. Every reconcile calls it, so
// it counts as the module's work only if the route changes or the call fails.
func (m *Module) RouteTraffic(name pod.Name, runNumber int, stabilizing bool) error {
	applyRoute := func() error {
		return pod.WithReason(m.applyRoute(name, runNumber, stabilizing), pod.ReasonNetworkFailed)
	}
	desired := route{runNumber: runNumber, stabilizing: stabilizing}
	m.mu.Lock()
	unchanged := m.routes[name] == desired
	m.mu.Unlock()
	if unchanged {
		if err := applyRoute(); err != nil {
			return m.Track(func() error { return err })
		}
		return nil
	}
	if err := m.Track(applyRoute); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.routes[name] = desired
	return nil
}

func (m *Module) applyRoute(name pod.Name, runNumber int, stabilizing bool) error {
	snapshot, _ := m.deps.Pods.Get(name)
	var instance *lifecycle.Instance
	if snapshot.Record != nil && runNumber != 0 {
		instance = snapshot.Record.FindInstance(runNumber)
	}
	if instance != nil {
		if err := m.networks.RestoreRun(pod.RunID{Pod: name, RunNumber: runNumber}, &instance.Spec, true); err != nil {
			return err
		}
	}
	routePorts := m.networks.Route
	if stabilizing {
		routePorts = m.networks.RouteStabilizing
	}
	err := routePorts(name, runNumber)
	if snapshot.Record != nil && instance == nil && errors.Is(err, network.ErrNotAttached) {
		// A replaced run stays routed until it has stopped. If its record is lost, there is no spec to restore it from.
		return m.networks.Route(name, 0)
	}
	return err
}

// GetAddress returns the address of a run, or the zero value if it has no network.
func (m *Module) GetAddress(run pod.RunID) netip.Addr { return m.networks.Address(run) }

// HasConnections reports whether clients hold established TCP connections to a run. It returns true if it cannot tell.
func (m *Module) HasConnections(run pod.RunID) bool {
	hasConnections, err := m.networks.HasConnections(run)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		m.Log().Warn("cannot list the connections of a run; assuming that it has some", "pod", run.Pod, "run", run.RunNumber, "error", err)
	}
	return hasConnections || err != nil
}

// OpenPort opens a TCP port of the agent in the host's firewall, until closePort is called.
func (m *Module) OpenPort(address netip.AddrPort) (closePort func() error, err error) {
	return m.networks.OpenPort(address)
}
