// Package trust is the module that loads the keyring and the deploy policy, and admits manifests under them.
package trust

import (
	"context"

	"berth/internal/intent/admission"
	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/trust"
)

const id = "trust"

// Module can be used after its setup has run.
type Module struct {
	scope      manager.Scope
	config     trust.Options
	deps       admission.Dependencies
	policy     *trust.Policy
	controller *admission.Controller
}

// New returns the module.
func New(modules *manager.Manager, config trust.Options, deps admission.Dependencies) *Module {
	return &Module{scope: modules.NewScope(id), config: config, deps: deps}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Loads the keyring and the deploy policy, and admits manifests", BlockSetup: m.loadPolicy}
}

// loadPolicy does not stop the agent if a file is unusable. The policy then rejects what it cannot verify.
func (m *Module) loadPolicy(context.Context, any) error {
	policy, err := trust.Load(m.config)
	m.policy = policy
	m.controller = admission.New(policy, m.deps)
	m.scope.Go(func(ctx context.Context) error { return policy.Watch(ctx, m.reloadPolicy) })
	return manager.Degraded(err)
}

func (m *Module) reloadPolicy() {
	_ = m.scope.Track(m.policy.Err) // The module's status shows the error.
	m.controller.InvalidateCache()
	for _, name := range m.ListDeclaredPods() {
		m.deps.EnqueuePod(name)
	}
}

// GetPolicy returns the trust policy.
func (m *Module) GetPolicy() *trust.Policy { return m.policy }

// ResolveIntent returns the admitted intent of the pod that has the given record.
func (m *Module) ResolveIntent(record *lifecycle.Record) lifecycle.Intent {
	return m.controller.ResolveIntent(record)
}

// AdmitManifest checks a stored manifest against the present keyring and deploy policy, and returns the spec of the pod name.
func (m *Module) AdmitManifest(name pod.Name, declaration pod.Declaration) (*pod.Spec, error) {
	return m.controller.AdmitManifest(name, declaration)
}

// InvalidateIntent discards the cached admission result of a pod's latest manifest.
func (m *Module) InvalidateIntent(name pod.Name) { m.controller.InvalidateIntent(name) }

// ListDeclaredPods returns the pods that a source declares, including those of applications.
func (m *Module) ListDeclaredPods() []pod.Name { return m.controller.ListDeclaredPods() }
