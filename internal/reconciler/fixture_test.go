package reconciler_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/state/podstore"
	"berth/test/testutil"
)

const (
	testBootID    = "boot-1"
	sourceTimeout = 30 * time.Second
	// proveDuration is long enough for a ready run to be proven.
	proveDuration = pod.DefaultMinReady + time.Second
)

// fixture connects a Reconciler to in-memory fakes of its dependencies, in a synctest bubble. Each helper that changes
// an input returns when the reconciler is idle, and the clock advances only in advanceTime and in blocking commands.
type fixture struct {
	*reconciler.Reconciler
	t *testing.T

	calls      *callLog
	records    *fakeRecords
	intents    *fakeIntents
	launcher   *fakeLauncher
	supervisor *fakeSupervisor
	prober     *fakeProber
	secrets    *fakeSecrets
	logs       *fakeLogs
	events     *fakeEvents
	metrics    *fakeMetrics
	network    *fakeNetwork
	clock      *fakeClock
	disk       fakeDisk

	queue     reconciler.Queue
	snapshots *reconciler.Snapshots
	// stopAgent ends the present Reconciler, and keeps the state of the fakes.
	stopAgent func()
}

// runTest calls test with a fixture whose Reconciler is running and has no pods.
func runTest(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		calls := newCallLog()
		steadyClock := newFakeClock()
		supervisor := newFakeSupervisor(calls, steadyClock.Clock)
		f := &fixture{
			t: t, calls: calls, supervisor: supervisor, records: &fakeRecords{calls: calls}, intents: &fakeIntents{},
			launcher: &fakeLauncher{calls: calls, supervisor: supervisor}, prober: &fakeProber{}, secrets: &fakeSecrets{},
			logs: &fakeLogs{}, events: &fakeEvents{}, metrics: &fakeMetrics{}, network: &fakeNetwork{calls: calls}, clock: steadyClock,
		}
		f.startAgent()
		defer func() { f.stopAgent() }()
		test(t, f)
	})
}

// createAgent creates a Reconciler that has loaded the stored records, but does not run.
func (f *fixture) createAgent() {
	f.queue = reconciler.NewQueue(nil)
	f.snapshots = reconciler.NewSnapshots()
	f.supervisor.setListener(f.queue.Add)
	f.Reconciler = reconciler.New(reconciler.Config{BootID: testBootID, SourceTimeout: sourceTimeout}, reconciler.Dependencies{
		Queue: f.queue, Snapshots: f.snapshots, Records: f.records, Intents: f.intents, Launcher: f.launcher, Supervisor: f.supervisor,
		Prober: f.prober, Network: f.network, Secrets: f.secrets, Logs: f.logs, Events: f.events, Host: fakeHost{},
		Disk: &f.disk, Metrics: f.metrics, Clock: f.clock.Clock, Log: slog.New(slog.DiscardHandler),
	})
	f.LoadRecords(podstore.LoadResult{Records: f.records.stored.listValues()})
	f.stopAgent = f.queue.ShutDown
}

// runAgent runs the Reconciler from createAgent until stopAgent is called.
func (f *fixture) runAgent(sourcesSynced <-chan struct{}) {
	ctx, cancel := context.WithCancel(f.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		f.Run(ctx, sourcesSynced)
	}()
	f.stopAgent = func() {
		cancel()
		<-done
		f.queue.ShutDown()
	}
	synctest.Wait()
}

func (f *fixture) startAgent() {
	f.createAgent()
	sourcesSynced := make(chan struct{})
	close(sourcesSynced)
	f.runAgent(sourcesSynced)
}

func (f *fixture) restartAgent() {
	f.stopAgent()
	f.advanceTime(time.Second)
	f.startAgent()
}

func (f *fixture) advanceTime(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func (f *fixture) reconcilePod(name pod.Name) {
	f.queue.Add(name)
	synctest.Wait()
}

// newSpec returns the spec of a service that has one container, "app".
func newSpec(image string) *pod.Spec {
	return &pod.Spec{
		Containers: []pod.Container{{Name: "app", Image: image}}, RestartPolicy: pod.RestartAlways,
		Policy: pod.Policy{ReadyDeadline: pod.DefaultReadyDeadline, DeletionGracePeriod: pod.DefaultDeletionGracePeriod},
	}
}

func newJobSpec(image string) *pod.Spec {
	spec := newSpec(image)
	spec.Job = true
	spec.RestartPolicy = pod.RestartNever
	return spec
}

// declarePod sets the pod's intent, and returns its hash.
func (f *fixture) declarePod(name pod.Name, spec *pod.Spec) pod.Hash {
	hash := spec.Hash()
	f.intents.setValue(name, lifecycle.Intent{
		Presence: lifecycle.PresencePresent, Source: pod.SourceInstance, Key: pod.KeyPodPrefix + string(name), Hash: hash, Spec: spec,
	})
	f.reconcilePod(name)
	return hash
}

// deployPod declares the pod, and advances the time until its run is proven.
func (f *fixture) deployPod(name pod.Name, spec *pod.Spec) pod.Hash {
	f.t.Helper()
	hash := f.declarePod(name, spec)
	f.advanceTime(proveDuration)
	f.expectUpdate(name, pod.UpdateCurrent, "")
	return hash
}

func (f *fixture) deleteIntent(name pod.Name) {
	f.intents.deleteValue(name)
	f.reconcilePod(name)
}

func (f *fixture) getStatus(name pod.Name) pod.Status {
	f.t.Helper()
	snapshot, exists := f.snapshots.Get(name)
	if !exists {
		f.t.Fatalf("pod %s has no snapshot", name)
	}
	return snapshot.Status
}

func (f *fixture) expectUpdate(name pod.Name, update pod.UpdateState, reason pod.Reason) pod.Status {
	f.t.Helper()
	status := f.getStatus(name)
	if status.Update != update || status.Reason != reason {
		f.t.Fatalf("pod %s: expected update %s with reason %q, got %+v", name, update, reason, status)
	}
	return status
}

// expectCalls checks the calls since the last resetCalls that start with one of prefixes.
func (f *fixture) expectCalls(prefixes []string, expected ...string) {
	f.t.Helper()
	expectSlice(f.t, "calls", f.calls.listCalls(prefixes...), expected...)
}

func (f *fixture) expectCallCount(prefix string, expected int) {
	f.t.Helper()
	if calls := f.calls.listCalls(prefix); len(calls) != expected {
		f.t.Fatalf("expected %d calls of %q, got %q", expected, prefix, calls)
	}
}

// pendingCall is a blocking call that runs in its own goroutine.
type pendingCall struct {
	t      *testing.T
	result chan error
}

func (f *fixture) startCall(call func(context.Context) error) pendingCall {
	pending := pendingCall{t: f.t, result: make(chan error, 1)}
	go func() { pending.result <- call(f.t.Context()) }()
	synctest.Wait()
	return pending
}

func (p pendingCall) expectBlocked() {
	p.t.Helper()
	if len(p.result) > 0 {
		p.t.Fatalf("expected the call to block, got result %v", <-p.result)
	}
}

func (p pendingCall) expectSuccess() {
	p.t.Helper()
	synctest.Wait()
	if len(p.result) == 0 {
		p.t.Fatal("expected the call to have returned")
	}
	testutil.RequireNoError(p.t, <-p.result)
}

func newRunID(name pod.Name, runNumber int) pod.RunID {
	return pod.RunID{Pod: name, RunNumber: runNumber}
}

func expectSlice[T comparable](t *testing.T, subject string, actual []T, expected ...T) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Fatalf("%s: expected %#v, got %#v", subject, expected, actual)
	}
}

func expectErrorText(t *testing.T, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Fatalf("expected an error that contains %q, got %v", fragment, err)
	}
}
