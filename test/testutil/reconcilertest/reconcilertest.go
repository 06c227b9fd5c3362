// Package reconcilertest provides a Reconciler for the unit tests of modules that read its snapshots or send it commands.
package reconcilertest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/reconciler/prober"
	"berth/internal/resource/secret"
	"berth/internal/state/podstore"
)

// Fixture is a Reconciler on a host that has no runs and whose sources have delivered no snapshot.
type Fixture struct {
	*reconciler.Reconciler
	Snapshots *reconciler.Snapshots
}

// New returns a Reconciler that has published records, and runs until the test ends. It panics if a record needs a run.
func New(t testing.TB, records ...lifecycle.Record) Fixture {
	host := idleHost{}
	snapshots := reconciler.NewSnapshots()
	queue := reconciler.NewQueue(nil)
	podReconciler := reconciler.New(reconciler.Config{}, reconciler.Dependencies{
		Queue: queue, Snapshots: snapshots, Records: host, Intents: host, Launcher: host, Supervisor: host, Prober: host, Network: host,
		Secrets: host, Logs: host, Events: host, Host: host, Disk: host, Metrics: host,
		Clock: clock.NewLocal(), Log: slog.New(slog.DiscardHandler),
	})
	podReconciler.LoadRecords(podstore.LoadResult{Records: records})
	done := make(chan struct{})
	go func() {
		defer close(done)
		podReconciler.Run(t.Context(), nil)
	}()
	t.Cleanup(func() {
		<-done
		queue.ShutDown()
	})
	return Fixture{Reconciler: podReconciler, Snapshots: snapshots}
}

// idleHost implements the methods that a reconcile without effects calls. The embedded interfaces are nil.
type idleHost struct {
	reconciler.RecordStore
	reconciler.IntentResolver
	reconciler.Launcher
	reconciler.Supervisor
	reconciler.Prober
	reconciler.Network
	reconciler.Events
	reconciler.Host
	reconciler.Disk
	reconciler.Metrics
}

func (idleHost) Save(*lifecycle.Record) error                             { return nil }
func (idleHost) Sync(pod.Name) error                                      { return nil }
func (idleHost) ResolveIntent(*lifecycle.Record) lifecycle.Intent         { return lifecycle.Intent{} }
func (idleHost) ListRuns(pod.Name) []int                                  { return nil }
func (idleHost) WaitUntilConnected(context.Context) error                 { return nil }
func (idleHost) GetRuns(pod.Name) (map[int]supervisorapi.RunStatus, bool) { return nil, true }
func (idleHost) SetStopOrder(pod.StopOrder) error                         { return nil }
func (idleHost) GetHostFault() string                                     { return "" }
func (idleHost) GetResumedAt() time.Time                                  { return time.Time{} }
func (idleHost) SetTargets(pod.Name, []prober.Target)                     {}
func (idleHost) RouteTraffic(pod.Name, int, bool) error                   { return nil }
func (idleHost) GetRunSecrets(pod.RunID) *secret.Set                      { return nil }
func (idleHost) CacheRollbackSecrets(*lifecycle.Record) error             { return nil }
func (idleHost) RetainLogs(pod.Name, []int) ([]int, error)                { return nil, nil }
func (idleHost) GetLastRunNumber(pod.Name) int                            { return 0 }
func (idleHost) Record(pod.Event)                                         {}
func (idleHost) GetMachineIdentity() lifecycle.MachineIdentity            { return lifecycle.MachineIdentity{} }
func (idleHost) Track(work func() error) error                            { return work() }
