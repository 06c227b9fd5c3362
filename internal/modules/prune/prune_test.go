package prune_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/control"
	"berth/internal/manager"
	"berth/internal/modules/prune"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
	"berth/test/testutil/reconcilertest"
)

// fakeStore has one unused content item, and one data item for each owner. Deleting the data of "busy" fails.
type fakeStore struct {
	owners     []pod.Name
	contentErr error
	removed    []string
	passCount  atomic.Int32
}

func (s *fakeStore) PruneToLimits(context.Context, func() []string, func(string, int64)) error {
	s.passCount.Add(1)
	return s.contentErr
}

func (s *fakeStore) ExceedsLimits() (bool, error) { return false, nil }

func (s *fakeStore) PruneUnused(_ context.Context, _ func() []string, dryRun bool) ([]control.PruneItem, error) {
	if !dryRun {
		s.removed = append(s.removed, "content")
	}
	return []control.PruneItem{{Name: "content"}}, s.contentErr
}

func (s *fakeStore) VisitUnusedData(visit func(pod.Name, control.PruneItem, func() error)) error {
	for _, owner := range s.owners {
		name := "data/" + string(owner)
		visit(owner, control.PruneItem{Name: name}, func() error {
			if owner == "busy" {
				return errors.New("device busy")
			}
			s.removed = append(s.removed, name)
			return nil
		})
	}
	return nil
}

// newModule returns a module for a host on which only the pod "running" exists.
func newModule(t *testing.T, modules *manager.Manager, enabled bool, deps prune.Dependencies, stores ...*fakeStore) *prune.Module {
	deps.Pods = reconcilertest.New(t, lifecycle.Record{Name: "running"}).Snapshots
	if deps.WaitForSupervisor == nil {
		deps.WaitForSupervisor = func(context.Context) error { return nil }
	}
	module := prune.New(modules, enabled, deps)
	for _, store := range stores {
		module.AddContentStore(store)
		module.AddDataStore(store)
	}
	return module
}

func listNames(result control.PruneResult) []string {
	var names []string
	for _, item := range result.Items {
		names = append(names, item.Name)
	}
	return names
}

func TestPrune_Selection(t *testing.T) {
	for name, test := range map[string]struct {
		request  control.PruneRequest
		expected []string
	}{
		"images":  {control.PruneRequest{Images: true}, []string{"content"}},
		"volumes": {control.PruneRequest{Volumes: true}, []string{"data/removed", "data/other", "data/"}},
		"one pod": {control.PruneRequest{Volumes: true, Pod: "removed"}, []string{"data/removed"}},
		"dry run": {control.PruneRequest{Images: true, Volumes: true, Pod: "other", DryRun: true}, []string{"content", "data/other"}},
	} {
		t.Run(name, func(t *testing.T) {
			store := &fakeStore{owners: []pod.Name{"running", "removed", "other", ""}}
			result, err := newModule(t, manager.New(manager.Options{}), false, prune.Dependencies{}, store).Prune(t.Context(), test.request)
			testutil.RequireNoError(t, err)
			testutil.AssertDeepEqual(t, listNames(result), test.expected)
			if test.request.DryRun {
				test.expected = nil
			}
			testutil.AssertDeepEqual(t, store.removed, test.expected)
		})
	}
}

func TestPrune_ExistingPod(t *testing.T) {
	store := &fakeStore{owners: []pod.Name{"running"}}
	module := newModule(t, manager.New(manager.Options{}), true, prune.Dependencies{}, store)
	_, err := module.Prune(t.Context(), control.PruneRequest{Images: true, Volumes: true, Pod: "running"})
	testutil.AssertContains(t, fmt.Sprint(err), "still exists")
	testutil.AssertDeepEqual(t, store.removed, nil)
}

func TestPrune_ContinuesAfterErrors(t *testing.T) {
	failing := &fakeStore{owners: []pod.Name{"busy", "removed"}, contentErr: errors.New("I/O error")}
	module := newModule(t, manager.New(manager.Options{}), true, prune.Dependencies{}, failing, &fakeStore{})
	result, err := module.Prune(t.Context(), control.PruneRequest{Images: true, Volumes: true})
	testutil.AssertContains(t, fmt.Sprint(err), "I/O error", "device busy")
	testutil.AssertDeepEqual(t, listNames(result), []string{"content", "content", "data/removed"})
}

func TestReclaimDiskSpace(t *testing.T) {
	for name, test := range map[string]struct {
		enabled       bool
		supervisorErr error
		expected      []string
	}{
		"enabled":       {enabled: true, expected: []string{"content"}},
		"disabled":      {},
		"no supervisor": {enabled: true, supervisorErr: context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			store := &fakeStore{owners: []pod.Name{"removed"}}
			deps := prune.Dependencies{WaitForSupervisor: func(context.Context) error { return test.supervisorErr }}
			module := newModule(t, manager.New(manager.Options{}), test.enabled, deps, store)
			module.ReclaimDiskSpace(t.Context(), func() bool { return len(store.removed) > 0 })
			testutil.AssertDeepEqual(t, store.removed, test.expected)
		})
	}
}

func TestPruneLoop_TriggersAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		modules := manager.New(manager.Options{})
		defer modules.Shutdown()
		deployResults := make(chan struct{})
		store := &fakeStore{contentErr: errors.New("I/O error")}
		module := newModule(t, modules, true, prune.Dependencies{DeployResults: deployResults}, store)
		testutil.RequireNoError(t, modules.Register([]*manager.Module{module.Describe()}, manager.LateStage))
		modules.RunConcurrent(t.Context(), manager.LateStage, nil)

		time.Sleep(time.Minute)
		testutil.AssertEqual(t, "passes after the start", store.passCount.Load(), 1)
		deployResults <- struct{}{}
		time.Sleep(time.Minute)
		testutil.AssertEqual(t, "passes after a deploy", store.passCount.Load(), 2)
		time.Sleep(5 * time.Minute)
		testutil.AssertEqual(t, "passes after the interval", store.passCount.Load(), 3)
		testutil.AssertEqual(t, "failure count", modules.Metrics()["prune"].Failures, 3)
	})
}
