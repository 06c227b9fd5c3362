package autoupdate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/resource/secret"
	"berth/test/testutil"
)

const testInterval = time.Minute

// fixture is a Module with a fake registry and a fake reconciler, which deploys nothing by itself.
type fixture struct {
	manager *manager.Manager

	mu               sync.Mutex
	targets          map[pod.Name]*target
	changed          chan struct{}
	digests          map[string]string // by reference; a missing one is an error
	checkTimes       map[string][]time.Time
	refreshedPods    []pod.Name
	secretFetchCount int
}

func runWithFixture(t *testing.T, body func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{
			manager: manager.New(manager.Options{}), targets: map[pod.Name]*target{}, changed: make(chan struct{}),
			digests: map[string]string{"app": "a1", "proxy": "p1"}, checkTimes: map[string][]time.Time{},
		}
		module := New(f.manager, Dependencies{ResolveTag: f.resolveTag, FetchPullSecrets: f.fetchPullSecrets, Refresh: f.refreshPod})
		module.targets = f
		testutil.RequireNoError(t, f.manager.Register([]*manager.Module{module.Describe()}, manager.LateStage))
		f.manager.RunConcurrent(t.Context(), manager.LateStage, nil)
		defer f.manager.Shutdown()
		body(t, f)
	})
}

func (f *fixture) ListTargets() map[pod.Name]*target {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.targets)
}

func (f *fixture) Changed() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changed
}

func (f *fixture) setTarget(name pod.Name, followed *target) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.targets[name] = followed
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *fixture) setDigest(reference, digest string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.digests[reference] = digest
}

func (f *fixture) resolveTag(_ context.Context, reference string, _ [][]byte) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.checkTimes[reference] = append(f.checkTimes[reference], time.Now())
	if f.digests[reference] == "" {
		return "", errors.New("registry is down")
	}
	return f.digests[reference], nil
}

func (f *fixture) fetchPullSecrets(context.Context, []pod.SecretRef) (*secret.Set, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.secretFetchCount++
	return &secret.Set{}, nil
}

func (f *fixture) refreshPod(_ context.Context, name pod.Name) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refreshedPods = append(f.refreshedPods, name)
	return nil
}

// advanceIntervals advances the fake clock, and returns the pods that were refreshed meanwhile, sorted.
func (f *fixture) advanceIntervals(count float64) []pod.Name {
	time.Sleep(time.Duration(count * float64(testInterval)))
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	refreshed := slices.Sorted(slices.Values(f.refreshedPods))
	f.refreshedPods = nil
	return refreshed
}

// newAppTarget returns a target with the containers "main" and "migrate", which both have the reference "app".
func newAppTarget(knownDigests ...string) *target {
	followed := &target{interval: testInterval, references: map[string]string{"main": "app", "migrate": "app"}}
	for _, digest := range knownDigests {
		followed.knownDigests = append(followed.knownDigests, map[string]string{"main": digest, "migrate": digest})
	}
	return followed
}

func TestModule_ChecksEachTagOncePerInterval(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.setTarget("idle", nil)
		f.setTarget("web", newAppTarget("a1"))
		f.setTarget("worker", newAppTarget("a1"))
		for range 100 {
			f.setTarget("idle", nil) // A change of another pod must not restart the timer.
			testutil.AssertDeepEqual(t, f.advanceIntervals(1), nil)
		}
		checkTimes := f.checkTimes["app"]
		delays := map[time.Duration]bool{}
		for i := 1; i < len(checkTimes); i++ {
			delay := checkTimes[i].Sub(checkTimes[i-1])
			delays[delay] = true
			if delay < testInterval*9/10 || delay > testInterval*11/10 {
				t.Fatalf("delay %d: got %v, expected %v with at most 10%% jitter", i, delay, testInterval)
			}
		}
		if len(checkTimes) < 90 || len(delays) < 2 {
			t.Errorf("got %d checks with %d distinct delays in 100 intervals", len(checkTimes), len(delays))
		}

		f.setTarget("web", nil)
		f.setTarget("worker", nil)
		f.advanceIntervals(10)
		testutil.AssertEqual(t, "checks after the last subscription ended", len(f.checkTimes["app"]), len(checkTimes))
	})
}

func TestModule_RefreshesOnlyForUnknownDigest(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.setTarget("web", newAppTarget("a1"))
		f.setTarget("worker", newAppTarget("a1"))
		f.setTarget("rolled-back", newAppTarget("a1", "a2"))
		f.setDigest("app", "a2")
		testutil.AssertDeepEqual(t, f.advanceIntervals(1.5), []pod.Name{"web", "worker"})

		f.setTarget("web", newAppTarget("a2"))
		f.setTarget("worker", newAppTarget("a2"))
		testutil.AssertDeepEqual(t, f.advanceIntervals(20), nil)
		f.setDigest("app", "a3")
		testutil.AssertDeepEqual(t, f.advanceIntervals(1.5), []pod.Name{"rolled-back", "web", "worker"})
	})
}

func TestModule_BacksOffIfRefreshDeploysNothing(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.setTarget("web", newAppTarget("a1"))
		f.setDigest("app", "a2")
		var refreshCount int
		for range 100 {
			refreshed := f.advanceIntervals(1)
			refreshCount += len(refreshed)
			if len(refreshed) > 0 {
				f.setTarget("web", nil) // A pod has no target while it is being refreshed.
				synctest.Wait()
				f.setTarget("web", newAppTarget("a1"))
			}
		}
		testutil.AssertEqual(t, "refreshes in 100 intervals", refreshCount, 4)
		testutil.AssertEqual(t, "failures", int(f.manager.Metrics()[id].Failures), 3)

		f.setDigest("app", "a3")
		testutil.AssertDeepEqual(t, f.advanceIntervals(1.5), []pod.Name{"web"})
	})
}

func TestModule_FetchesPullSecretsAgainOnlyAfterFailure(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		followed := newAppTarget("a1")
		followed.pullSecrets = []pod.SecretRef{{Name: "login"}}
		f.setTarget("web", followed)
		f.advanceIntervals(10)
		testutil.AssertEqual(t, "secret fetches", f.secretFetchCount, 1)

		f.setDigest("app", "")
		testutil.AssertDeepEqual(t, f.advanceIntervals(5), nil)
		f.setDigest("app", "a1")
		f.advanceIntervals(10)
		failureCount := int(f.manager.Metrics()[id].Failures)
		if failureCount < 4 || f.secretFetchCount != 1+failureCount {
			t.Errorf("got %d failures and %d secret fetches", failureCount, f.secretFetchCount)
		}
	})
}

func TestTracker_SeveralTags(t *testing.T) {
	followed := &target{
		interval: testInterval, references: map[string]string{"main": "app", "sidecar": "proxy"},
		knownDigests: []map[string]string{{"main": "a1", "sidecar": "p1"}, {"main": "a2", "sidecar": "p2"}},
	}
	type check struct {
		reference, digest string
		expected          action
	}
	for name, checks := range map[string][]check{
		"failed combination":       {{"app", "a2", actionNone}, {"proxy", "p2", actionNone}},
		"new combination":          {{"app", "a2", actionNone}, {"proxy", "p1", actionRefresh}, {"app", "a2", actionNone}},
		"first check of other tag": {{"app", "a3", actionRefresh}, {"proxy", "p1", actionNone}},
		"other tag moves too":      {{"app", "a3", actionRefresh}, {"proxy", "p3", actionRefresh}},
		"tag returns and moves":    {{"app", "a3", actionRefresh}, {"app", "a1", actionNone}, {"app", "a3", actionRefresh}},
	} {
		var podTracker tracker
		for i, step := range checks {
			if actual := podTracker.recordDigest(followed, step.reference, step.digest, time.Time{}); actual != step.expected {
				t.Errorf("%s: check %d: expected action %d, got %d", name, i, step.expected, actual)
			}
		}
	}
}

func TestNewTarget_OmitsContainersWithoutTag(t *testing.T) {
	spec := &pod.Spec{Containers: []pod.Container{
		{Name: "always", Image: "a:1"},
		{Name: "cached", Image: "b", PullPolicy: pod.PullIfNotPresent},
		{Name: "never", Image: "c:1", PullPolicy: pod.PullNever},
		{Name: "pinned", Image: "d:1@sha256:0"},
		{Name: "artifact", Artifact: &pod.Artifact{}},
	}}
	if followed := newTarget(spec, nil); followed != nil {
		t.Errorf("without an interval: got %+v, expected nil", followed)
	}
	spec.Policy.AutoUpdateInterval = testInterval
	testutil.AssertDeepEqual(t, newTarget(spec, nil).references, map[string]string{"always": "a:1", "cached": "b"})
}
