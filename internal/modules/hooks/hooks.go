// Package hooks is the module that runs the host's lifecycle hooks for every pod.
package hooks

import (
	"context"
	"errors"

	"berth/internal/compat/p2/hook"
	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/artifact"
)

const id = "hooks"

// Runner runs the hooks of one event. It fails only if a required hook fails or ctx is done, and logs other failures.
type Runner interface {
	Run(ctx context.Context, event hook.Event, info hook.PodInfo) error
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Runner Runner
	// ReadHookEnv returns the variables that hooks have written for a run, which precede its own.
	ReadHookEnv func(name pod.Name, spec *pod.Spec) ([]pod.EnvVar, error)
}

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	deps Dependencies
}

var _ interface {
	launcher.PrepareObserver
	launcher.RevisionPreparer
	launcher.Provisioner
	launcher.PostLauncher
	launcher.PodFinalizer
} = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, deps Dependencies) *Module {
	return &Module{Scope: modules.NewScope(id), deps: deps}
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{ID: id, Description: "Runs the host's lifecycle hooks", Setup: manager.NoSetup}
}

// AppliesTo returns true, because hooks belong to the host and run for every pod.
func (m *Module) AppliesTo(*lifecycle.Revision) bool { return true }

func (m *Module) runHooks(ctx context.Context, event hook.Event, name pod.Name, revision *lifecycle.Revision) error {
	err := m.deps.Runner.Run(ctx, event, hook.PodInfo{Name: name, Manifest: revision.Manifest, Spec: &revision.Spec})
	return pod.WithReason(err, pod.ReasonHookFailed)
}

// runInstallHooks does nothing if the manifest is the current one, which is prepared again at a boot or a restart.
func (m *Module) runInstallHooks(ctx context.Context, event hook.Event, request *launcher.Request) error {
	if request.Current != nil && request.Current.IntentHash == request.Revision.IntentHash {
		return nil
	}
	return m.runHooks(ctx, event, request.Pod, request.Revision)
}

// BeforeFetch runs the before_install hooks.
func (m *Module) BeforeFetch(ctx context.Context, request *launcher.Request) error {
	return m.runInstallHooks(ctx, hook.BeforeInstall, request)
}

// OnFetchError runs the after_auth_fail hooks if an artifact failed verification.
func (m *Module) OnFetchError(ctx context.Context, request *launcher.Request, err error) {
	if errors.Is(err, artifact.ErrUnverified) {
		// The runner logs a failure, and the revision is rejected in any case.
		_ = m.Track(func() error { return m.runHooks(ctx, hook.AfterAuthFail, request.Pod, request.Revision) })
	}
}

// OnUntrusted starts the after_auth_fail hooks for a manifest that admission rejected. spec is nil if it was not parsed.
func (m *Module) OnUntrusted(name pod.Name, declaration pod.Declaration, spec *pod.Spec) {
	m.Go(func(ctx context.Context) error {
		info := hook.PodInfo{Name: name, Manifest: declaration.Manifest, Spec: spec}
		// Returning the error would run the hooks again.
		_ = m.Track(func() error { return m.deps.Runner.Run(ctx, hook.AfterAuthFail, info) })
		return nil
	})
}

// PrepareRevision runs the after_install hooks.
func (m *Module) PrepareRevision(ctx context.Context, request *launcher.Request) error {
	return m.runInstallHooks(ctx, hook.AfterInstall, request)
}

// ProvisionRun runs the before_launch hooks, and adds the variables that they wrote to run.
func (m *Module) ProvisionRun(ctx context.Context, run *launcher.Run) error {
	if err := m.runHooks(ctx, hook.BeforeLaunch, run.ID.Pod, run.Revision); err != nil {
		return err
	}
	env, err := m.deps.ReadHookEnv(run.ID.Pod, &run.Revision.Spec)
	run.DefaultEnv = append(run.DefaultEnv, env...)
	return pod.WithReason(err, pod.ReasonHookFailed)
}

// AfterLaunch runs the after_launch hooks.
func (m *Module) AfterLaunch(ctx context.Context, name pod.Name, revision *lifecycle.Revision) error {
	return m.runHooks(ctx, hook.AfterLaunch, name, revision)
}

// FinalizePod runs the before_uninstall hooks. Their failure does not block the removal.
func (m *Module) FinalizePod(ctx context.Context, name pod.Name, lastRevision *lifecycle.Revision, _ launcher.Progress) error {
	if lastRevision == nil {
		return nil
	}
	if err := m.runHooks(ctx, hook.BeforeUninstall, name, lastRevision); err != nil && ctx.Err() == nil {
		m.RecordFailure(err)
		m.Log().Warn("before_uninstall hook failed; removing the pod anyway", "pod", name, "error", err)
	}
	return ctx.Err()
}
