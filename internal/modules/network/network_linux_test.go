package network_test

import (
	"log/slog"
	"testing"

	"berth/internal/manager"
	"berth/internal/modules/network"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	networkresource "berth/internal/resource/network"
	"berth/test/testutil"
)

// No run is attached, so the module does not access the host's network.
func TestRouteTraffic_CountsOnlyChangesAndFailures(t *testing.T) {
	modules := manager.New(manager.Options{})
	defer modules.Shutdown()
	module := network.New(modules, networkresource.Options{ID: "0123abcd", RunDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)},
		network.Dependencies{Pods: reconciler.NewSnapshots()})
	definition := module.Describe()
	definition.Setup = manager.NoSetup // The repair loop is not under test.
	testutil.RequireNoError(t, modules.Register([]*manager.Module{definition}, manager.LateStage))
	modules.RunConcurrent(t.Context(), manager.LateStage, nil)
	expectCounts := func(callCount, failureCount uint64) {
		t.Helper()
		metric := modules.Metrics()["network"]
		testutil.AssertEqual(t, "tracked calls", metric.Reconciles, callCount)
		testutil.AssertEqual(t, "failure count", metric.Failures, failureCount)
	}

	testutil.RequireNoError(t, module.RouteTraffic("web", 0, false))
	expectCounts(0, 0)
	testutil.RequireNoError(t, module.RouteTraffic("web", 0, true), module.RouteTraffic("web", 0, true))
	expectCounts(1, 0)
	for range 2 {
		testutil.AssertEqual(t, "reason for a missing run", pod.ReasonOf(module.RouteTraffic("web", 1, false)), pod.ReasonNetworkFailed)
	}
	expectCounts(3, 2)

	testutil.RequireNoError(t, module.FinalizePod(t.Context(), "web", nil, nil), module.RouteTraffic("web", 0, false))
	expectCounts(3, 2)
}

// singlePod implements network.Pods.
type singlePod reconciler.PodSnapshot

func (p singlePod) Get(pod.Name) (reconciler.PodSnapshot, bool) {
	return reconciler.PodSnapshot(p), true
}

func (p singlePod) List() []reconciler.PodSnapshot {
	return []reconciler.PodSnapshot{reconciler.PodSnapshot(p)}
}

func (p singlePod) Changed() <-chan struct{} { return nil }

func TestRouteTraffic_ReplacedRunWithLostRecord(t *testing.T) {
	modules := manager.New(manager.Options{})
	defer modules.Shutdown()
	module := network.New(modules, networkresource.Options{ID: "0123abcd", RunDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)},
		network.Dependencies{Pods: singlePod{Record: &lifecycle.Record{Name: "web", Current: &lifecycle.Instance{RunNumber: 2}}}})
	testutil.RequireNoError(t, module.RouteTraffic("web", 1, false))
	testutil.AssertEqual(t, "reason for the current run", pod.ReasonOf(module.RouteTraffic("web", 2, false)), pod.ReasonNetworkFailed)
}
