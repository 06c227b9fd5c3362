package hooks_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/compat/p2/hook"
	"berth/internal/manager"
	"berth/internal/modules/hooks"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/artifact"
	"berth/test/testutil"
)

// fixture is the module's Runner. Every hook returns runErr.
type fixture struct {
	module  *hooks.Module
	modules *manager.Manager
	runErr  error
	events  []hook.Event
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{modules: manager.New(manager.Options{})}
	f.module = hooks.New(f.modules, hooks.Dependencies{Runner: f, ReadHookEnv: func(pod.Name, *pod.Spec) ([]pod.EnvVar, error) {
		return []pod.EnvVar{{Name: "HOOK_COUNT", Value: fmt.Sprint(len(f.events))}}, nil
	}})
	testutil.RequireNoError(t, f.modules.Register([]*manager.Module{f.module.Describe()}, manager.LateStage))
	f.modules.RunConcurrent(t.Context(), manager.LateStage, nil)
	t.Cleanup(f.modules.Shutdown)
	return f
}

func (f *fixture) Run(_ context.Context, event hook.Event, _ hook.PodInfo) error {
	f.events = append(f.events, event)
	return f.runErr
}

func TestInstallHooks_SkippedForCurrentManifest(t *testing.T) {
	both := []hook.Event{hook.BeforeInstall, hook.AfterInstall}
	for current, expected := range map[*lifecycle.Revision][]hook.Event{nil: both, {IntentHash: "old"}: both, {IntentHash: "new"}: nil} {
		f := newFixture(t)
		request := &launcher.Request{Revision: &lifecycle.Revision{IntentHash: "new"}, Current: current}
		testutil.RequireNoError(t, f.module.BeforeFetch(t.Context(), request), f.module.PrepareRevision(t.Context(), request))
		testutil.AssertDeepEqual(t, f.events, expected)
	}
}

func TestLaunchHooks(t *testing.T) {
	f := newFixture(t)
	run := &launcher.Run{Revision: &lifecycle.Revision{}}
	testutil.RequireNoError(t, f.module.ProvisionRun(t.Context(), run), f.module.AfterLaunch(t.Context(), "web", run.Revision))
	testutil.AssertDeepEqual(t, f.events, []hook.Event{hook.BeforeLaunch, hook.AfterLaunch})
	// The variables are read after the before_launch hooks have written them.
	testutil.AssertDeepEqual(t, run.DefaultEnv, []pod.EnvVar{{Name: "HOOK_COUNT", Value: "1"}})

	f.runErr = errors.New("exit code 1")
	testutil.AssertEqual(t, "reason", pod.ReasonOf(f.module.ProvisionRun(t.Context(), run)), pod.ReasonHookFailed)
}

func TestOnFetchError_OnlyForUnverifiedArtifact(t *testing.T) {
	f := newFixture(t)
	request := &launcher.Request{Revision: &lifecycle.Revision{}}
	f.module.OnFetchError(t.Context(), request, errors.New("HTTP 404"))
	f.module.OnFetchError(t.Context(), request, fmt.Errorf("artifact: %w", artifact.ErrUnverified))
	testutil.AssertDeepEqual(t, f.events, []hook.Event{hook.AfterAuthFail})
}

func TestOnUntrusted_FailureIsNotRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.runErr = errors.New("exit code 1")
		f.module.OnUntrusted("web", pod.Declaration{}, nil)
		time.Sleep(time.Hour)
		synctest.Wait()
		testutil.AssertDeepEqual(t, f.events, []hook.Event{hook.AfterAuthFail})
		testutil.AssertEqual(t, "failure count", f.modules.Metrics()["hooks"].Failures, 1)
	})
}

func TestFinalizePod_FailureDoesNotBlockRemoval(t *testing.T) {
	f := newFixture(t)
	f.runErr = errors.New("exit code 1")
	testutil.RequireNoError(t,
		f.module.FinalizePod(t.Context(), "web", nil, nil), f.module.FinalizePod(t.Context(), "web", &lifecycle.Revision{}, nil))
	testutil.AssertDeepEqual(t, f.events, []hook.Event{hook.BeforeUninstall})

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testutil.AssertEqual(t, "error after cancellation", f.module.FinalizePod(ctx, "web", &lifecycle.Revision{}, nil), context.Canceled)
	testutil.AssertEqual(t, "failure count", f.modules.Metrics()["hooks"].Failures, 1)
}
