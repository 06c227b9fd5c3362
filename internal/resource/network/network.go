// Package network creates the network of each pod run, publishes its ports, adds host firewall rules for them and routes
// the names of pods.
//
// The data path is entirely in the kernel, so an agent crash affects neither connections nor DNS. Each change is recorded
// before it is applied, and every call can be repeated after a crash at any point. A record that cannot be written or read
// fails no call, because it can be rebuilt from the kernel and the run's spec. Calls for different runs may be
// concurrent. Managers with different IDs can share a host. If all pods use the host network, declare no ports and need no
// firewall rules, the Manager writes only below RunDir and needs no privileges.
package network

import (
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"sync"

	"berth/internal/pod"
)

// Options configure a Manager.
type Options struct {
	// ID is eight hex digits that distinguish this agent's links and rules from those of other agents.
	ID string
	// RunDir is a directory that is cleared at boot. The Manager stores its records in the subdirectory "network".
	RunDir string
	// StateDir survives a boot. On Windows it has the record of the firewall rules.
	StateDir string
	// Range is the pod address range; the zero value selects one. A change takes effect once no pod has an address.
	Range netip.Prefix
	// MetadataHost is the value of GCE_METADATA_HOST. Spec.BlockMetadata denies it in addition to Google's addresses.
	MetadataHost string
	// ListHostsFiles returns the paths of a run's hosts files, in which the Manager maintains the names. It may be nil.
	ListHostsFiles func(pod.RunID) []string
	Log            *slog.Logger
}

// Attachment describes the network of a run.
type Attachment struct {
	// Namespace is the path of the network namespace. It is empty on the host network.
	Namespace string
	// Address is the pod's IP address, which probes connect to. On the host network it equals HostAddress.
	Address     netip.Addr
	HostAddress netip.Addr
	// ResolvConf and Hosts are the contents of /etc/resolv.conf and /etc/hosts.
	ResolvConf []byte
	Hosts      []byte
}

// Manager manages the host network resources of one agent.
type Manager struct {
	opts Options

	// mu guards allocations and the kernel state derived from it. It is not held during slow operations.
	mu          sync.Mutex
	allocations allocationStore
	platformState
}

// New returns a Manager. It performs no I/O.
func New(opts Options) *Manager {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	m := &Manager{opts: opts, allocations: allocationStore{dir: filepath.Join(opts.RunDir, "network"), log: opts.Log}}
	m.platformState = newPlatformState(m)
	return m
}

// Address returns the IP address of run, or the zero value if run is not attached.
func (m *Manager) Address(run pod.RunID) netip.Addr {
	var address netip.Addr
	err := m.withLock(func() error {
		address = m.allocations.pods[run.Pod].Runs[run.RunNumber].Address
		return nil
	})
	if err != nil {
		m.opts.Log.Error("pod address lookup failed", "pod", run.Pod, "error", err)
	}
	return address
}

// ListRuns returns the runs for which Attach has started and Detach has not completed.
func (m *Manager) ListRuns() ([]pod.RunID, error) {
	var runs []pod.RunID
	err := m.withLock(func() error {
		for name, p := range m.allocations.pods {
			for runNumber := range p.Runs {
				runs = append(runs, pod.RunID{Pod: name, RunNumber: runNumber})
			}
		}
		return nil
	})
	return runs, err
}

// withLock calls operation with m.mu held and the allocation store loaded.
func (m *Manager) withLock(operation func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.allocations.ensureLoaded(); err != nil {
		return err
	}
	if err := m.ensureRecovered(); err != nil {
		return err
	}
	m.allocations.retryFailedWrites()
	return operation()
}

// ErrNotAttached indicates that a run has no network record, or has been detached.
var ErrNotAttached = errors.New("run is not attached")
