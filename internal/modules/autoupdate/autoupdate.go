// Package autoupdate is the module that follows the image tags of pods with the annotation berth/auto-update.
//
// It only detects that a tag has moved, and asks the reconciler to resolve the pod's tags again. The update, its proof
// and its rollback are ordinary ones. Pods that have the same tag, pull secrets and interval share one request, and a
// pod without the annotation causes no timer.
package autoupdate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/resource/secret"
)

const (
	id             = "autoupdate"
	refreshTimeout = 30 * time.Second
)

// Dependencies are the module's collaborators.
type Dependencies struct {
	Pods *reconciler.Snapshots
	// ResolveTag returns the digest that reference has at its registry.
	ResolveTag       func(ctx context.Context, reference string, dockerConfigs [][]byte) (string, error)
	FetchPullSecrets func(ctx context.Context, refs []pod.SecretRef) (*secret.Set, error)
	// Refresh makes the reconciler resolve the tags of a pod again. It does not wait for the update.
	Refresh func(ctx context.Context, name pod.Name) error
}

// Module is safe for concurrent use.
type Module struct {
	scope   manager.Scope
	deps    Dependencies
	targets targetSource

	mu       sync.Mutex
	trackers map[pod.Name]*tracker
}

// New returns the module.
func New(modules *manager.Manager, deps Dependencies) *Module {
	return &Module{scope: modules.NewScope(id), deps: deps, targets: snapshotTargets{deps.Pods}, trackers: map[pod.Name]*tracker{}}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Follows the image tags of pods that have berth/auto-update",
		Setup: func(context.Context, any) error {
			m.scope.Go(m.runPollers)
			return nil
		},
	}
}

// runPollers keeps one poller running for each subscription of a pod, until ctx is done.
func (m *Module) runPollers(ctx context.Context) error {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, cancelAll := context.WithCancel(ctx)
	defer cancelAll()

	cancelFuncs := map[subscriptionKey]context.CancelFunc{}
	for {
		changed := m.targets.Changed()
		targets := m.targets.ListTargets()
		m.deleteUnusedTrackers(targets)
		subscriptions := collectSubscriptions(targets)
		for key, cancel := range cancelFuncs {
			if _, isNeeded := subscriptions[key]; !isNeeded {
				cancel()
				delete(cancelFuncs, key)
			}
		}
		for key, subscribed := range subscriptions {
			if cancelFuncs[key] != nil {
				continue
			}
			pollCtx, cancel := context.WithCancel(ctx)
			cancelFuncs[key] = cancel
			// A refresh ends the pod's subscriptions until the update is over, so it must not use pollCtx.
			onDigest := func(digest string) error { return m.refreshOutdatedPods(ctx, key, digest) }
			tagPoller := &poller{subscription: subscribed, scope: m.scope, deps: m.deps, onDigest: onDigest}
			goroutines.Go(func() { tagPoller.pollUntilCanceled(pollCtx) })
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *Module) deleteUnusedTrackers(targets map[pod.Name]*target) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.trackers, func(name pod.Name, _ *tracker) bool {
		_, exists := targets[name]
		return !exists
	})
}

// refreshOutdatedPods refreshes each pod that has the subscription key and that digest would change.
func (m *Module) refreshOutdatedPods(ctx context.Context, key subscriptionKey, digest string) (errs error) {
	for name, followed := range m.targets.ListTargets() {
		if _, isSubscribed := followed.listSubscriptions()[key]; !isSubscribed {
			continue
		}
		switch m.recordDigest(name, followed, key.reference, digest) {
		case actionNone:
		case actionRefresh:
			m.scope.Log().Info("tag has moved", "pod", name, "image", key.reference, "digest", digest)
			errs = errors.Join(errs, m.refreshPod(ctx, name))
		case actionRetry:
			const format = "pod %s: %s is at %s, which the last refresh did not deploy; retrying"
			errs = errors.Join(errs, fmt.Errorf(format, name, key.reference, digest), m.refreshPod(ctx, name))
		}
	}
	return errs
}

func (m *Module) recordDigest(name pod.Name, followed *target, reference, digest string) action {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.trackers[name] == nil {
		m.trackers[name] = &tracker{}
	}
	return m.trackers[name].recordDigest(followed, reference, digest, time.Now())
}

func (m *Module) refreshPod(ctx context.Context, name pod.Name) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	if err := m.deps.Refresh(ctx, name); err != nil {
		return fmt.Errorf("refresh pod %s: %w", name, err)
	}
	return nil
}
