// Package consulnode runs real Consul nodes on top of a fake agent, for the tests of the node side and the rollout side.
package consulnode

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"berth/internal/api/consulkv"
	"berth/internal/modules/consul/node"
	"berth/internal/pod"
	"berth/test/testutil"
)

// Timeout limits each wait in this package.
const Timeout = 45 * time.Second

// The manifests that an Agent does not run.
const (
	ManifestRolledBack = "rolled-back"
	ManifestRejected   = "rejected"
)

// Agent is a fake of the agent around a node.Node. It launches and proves each manifest immediately. Its pods keep running
// while the node is stopped.
type Agent struct {
	Name      string
	StatePath string

	t        testing.TB
	config   consulkv.Config
	stopNode func()

	mu           sync.Mutex
	changed      chan struct{}
	running      map[pod.Name]string
	statuses     map[pod.Name]pod.Status
	restartCount int
	// removals lists each running pod that was ever missing from a snapshot.
	removals       []pod.Name
	removalBlocked bool
	lastErr        error
}

// StartAgent starts the node name, and stops it when the test ends.
func StartAgent(t testing.TB, config consulkv.Config, name string) *Agent {
	a := &Agent{
		Name: name, StatePath: filepath.Join(t.TempDir(), "consul.json"), t: t, config: config,
		changed: make(chan struct{}), running: map[pod.Name]string{}, statuses: map[pod.Name]pod.Status{},
	}
	a.Start()
	t.Cleanup(a.Stop)
	return a
}

// StartWithWebPod starts Consul and the node n1, and waits until the reality key of its pod web is "v1".
func StartWithWebPod(t testing.TB) (Store, *Agent) {
	store := NewStore(t)
	agent := StartAgent(t, store.Config(), "n1")
	store.Put("intent/n1/web", "v1")
	store.WaitForValue("reality/n1/web", "v1")
	return store, agent
}

// Start runs a new node.Node with the same state file.
func (a *Agent) Start() {
	callbacks := node.Agent{
		SetIntents: a.setIntents,
		ListOwnedPods: func() map[pod.Name]string {
			return a.readLocked(func() map[pod.Name]string { return maps.Clone(a.running) })
		},
		ListStatuses: func() []pod.Status {
			return a.readLocked(func() []pod.Status { return slices.Collect(maps.Values(a.statuses)) })
		},
		Changed: func() <-chan struct{} { return a.readLocked(func() chan struct{} { return a.changed }) },
		Track:   a.trackOperation,
	}
	log := slog.New(slog.NewTextHandler(a.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	consulNode, err := node.New(a.config, a.Name, a.StatePath, callbacks, log)
	testutil.RequireNoError(a.t, err)

	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	tasks.Go(func() { consulNode.Run(ctx) })
	a.stopNode = func() {
		cancel()
		tasks.Wait()
	}
}

// Stop stops the node and waits until it has returned.
func (a *Agent) Stop() { a.stopNode() }

// RestartCount returns the number of restart tokens that the agent has acted on.
func (a *Agent) RestartCount() int { return a.readLocked(func() int { return a.restartCount }) }

// GetStatus returns the status of the pod name.
func (a *Agent) GetStatus(name pod.Name) pod.Status {
	return a.readLocked(func() pod.Status { return a.statuses[name] })
}

// LastError returns the result of the node's last tracked operation.
func (a *Agent) LastError() error { return a.readLocked(func() error { return a.lastErr }) }

// SetRemovalBlocked sets whether a pod keeps running when it is missing from a snapshot, as during a slow termination.
func (a *Agent) SetRemovalBlocked(blocked bool) {
	a.updateState(func() { a.removalBlocked = blocked })
}

// EditStatus modifies the status of the pod name and notifies the node.
func (a *Agent) EditStatus(name pod.Name, edit func(*pod.Status)) {
	a.updateState(func() {
		status := a.statuses[name]
		edit(&status)
		a.statuses[name] = status
	})
}

// WaitForPods waits until the agent's pods equal expected, a sorted list of NAME=MANIFEST.
func (a *Agent) WaitForPods(expected ...string) {
	a.t.Helper()
	testutil.WaitUntil(a.t, Timeout, func() error {
		actual := a.readLocked(func() (pods []string) {
			for name, manifest := range a.running {
				pods = append(pods, fmt.Sprintf("%s=%s", name, manifest))
			}
			return pods
		})
		slices.Sort(actual)
		if !slices.Equal(actual, expected) {
			return fmt.Errorf("pods of %s: expected %q, got %q", a.Name, expected, actual)
		}
		return nil
	})
}

// RequireNoRemoval fails the test if a running pod was ever missing from a snapshot.
func (a *Agent) RequireNoRemoval() {
	a.t.Helper()
	if removals := a.readLocked(func() []pod.Name { return a.removals }); removals != nil {
		a.t.Fatalf("running pods %q were missing from a snapshot", removals)
	}
}

func (a *Agent) readLocked[T any](read func() T) T {
	a.mu.Lock()
	defer a.mu.Unlock()
	return read()
}

func (a *Agent) updateState(edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit()
	close(a.changed)
	a.changed = make(chan struct{})
}

func (a *Agent) trackOperation(operation func() error) error {
	err := operation()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastErr = err
	return err
}

func (a *Agent) setIntents(manifests map[pod.Name]string, tokens map[string]string) {
	a.updateState(func() {
		for name := range a.running {
			if _, declared := manifests[name]; declared {
				continue
			}
			a.removals = append(a.removals, name)
			if !a.removalBlocked {
				delete(a.running, name)
				delete(a.statuses, name)
			}
		}
		for name, manifest := range manifests {
			a.applyManifest(name, manifest, tokens)
		}
	})
}

// applyManifest requires a.mu.
func (a *Agent) applyManifest(name pod.Name, manifest string, tokens map[string]string) {
	runningManifest := a.running[name]
	status := a.statuses[name]
	status.Name = name
	status.Source = pod.SourceConsul
	status.IntentHash = pod.ComputeHash(manifest)
	status.Message = ""
	status.RevisionNumber = 1
	status.RetryToken = tokens[pod.KeyRetryPrefix+string(name)]
	status.RollbackToken = tokens[pod.KeyRollbackPrefix+string(name)]
	switch manifest {
	case ManifestRolledBack:
		status.Update = pod.UpdateRolledBack
		status.Message = "exit code 3"
	case ManifestRejected:
		status.Update = pod.UpdateRejected
	default:
		runningManifest = manifest
		status.Update = pod.UpdateCurrent
		status.RevisionHash = status.IntentHash
		status.Phase = pod.PhaseRunning
		status.Ready = true
	}
	if restartToken := tokens[pod.KeyRestartPrefix+string(name)]; restartToken != "" && restartToken != status.RestartToken {
		status.RestartToken = restartToken
		a.restartCount++
	}
	a.running[name] = runningManifest
	a.statuses[name] = status
}
