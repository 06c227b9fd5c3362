package reconciler_test

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/prober"
	"berth/internal/resource/secret"
)

type fakeRecords struct {
	calls  *callLog
	stored lockedMap[pod.Name, lifecycle.Record]
}

func (r *fakeRecords) Save(record *lifecycle.Record) error {
	if err := r.calls.recordCall(context.Background(), "SaveRecord", record.Name); err != nil {
		return err
	}
	r.stored.setValue(record.Name, *record)
	return nil
}

func (r *fakeRecords) Sync(name pod.Name) error {
	return r.calls.recordCall(context.Background(), "SyncRecord", name)
}

func (r *fakeRecords) Delete(name pod.Name) error {
	if err := r.calls.recordCall(context.Background(), "DeleteRecord", name); err != nil {
		return err
	}
	r.stored.deleteValue(name)
	return nil
}

// fakeIntents reports a pod without an entry as absent.
type fakeIntents struct {
	lockedMap[pod.Name, lifecycle.Intent]
	// unsynced simulates sources that have not delivered a snapshot.
	unsynced atomic.Bool
}

func (i *fakeIntents) ResolveIntent(record *lifecycle.Record) lifecycle.Intent {
	if i.unsynced.Load() {
		return lifecycle.Intent{Presence: lifecycle.PresenceUnknown}
	}
	if intent := i.getValue(record.Name); intent.Presence == lifecycle.PresencePresent {
		return intent
	}
	return lifecycle.Intent{Presence: lifecycle.PresenceAbsent}
}

// fakeProber runs no probe. A test sets the states.
type fakeProber struct {
	targets   lockedMap[pod.Name, []prober.Target]
	states    lockedMap[prober.TargetKey, prober.State]
	resumedAt atomic.Pointer[time.Time]
}

func (p *fakeProber) SetTargets(name pod.Name, targets []prober.Target) {
	p.targets.setValue(name, targets)
}

func (p *fakeProber) GetState(key prober.TargetKey) prober.State { return p.states.getValue(key) }

func (p *fakeProber) GetResumedAt() time.Time { return *cmp.Or(p.resumedAt.Load(), &time.Time{}) }

// fakeClock follows the time of the synctest bubble, plus offsets that a test sets.
type fakeClock struct {
	*clock.Clock
	wallOffset, pausedDuration atomic.Int64
}

func newFakeClock() *fakeClock {
	c := &fakeClock{}
	origin := time.Now()
	c.Clock = clock.New(clock.Sources{
		ReadWall:      func() time.Time { return time.Now().Add(time.Duration(c.wallOffset.Load() + c.pausedDuration.Load())) },
		ReadMonotonic: func() time.Duration { return time.Since(origin) + time.Duration(c.pausedDuration.Load()) },
	})
	return c
}

func (c *fakeClock) stepWallClock(step time.Duration) { c.wallOffset.Add(int64(step)) }

// simulatePause advances both clocks without firing any timer.
func (c *fakeClock) simulatePause(duration time.Duration) { c.pausedDuration.Add(int64(duration)) }

// fakeNetwork gives run N the address 10.0.0.N.
type fakeNetwork struct {
	calls     *callLog
	connected lockedMap[pod.RunID, bool]
}

func (n *fakeNetwork) HasConnections(id pod.RunID) bool {
	return n.calls.recordCall(context.Background(), "HasConnections", id) != nil || n.connected.getValue(id)
}

func (n *fakeNetwork) RouteTraffic(name pod.Name, runNumber int, stabilizing bool) error {
	return n.calls.recordCall(context.Background(), "RouteTraffic", newRunID(name, runNumber), stabilizing)
}

func (*fakeNetwork) GetAddress(id pod.RunID) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 0, 0, byte(id.RunNumber)})
}

type fakeSecrets struct {
	lockedMap[pod.RunID, *secret.Set]
}

func (s *fakeSecrets) GetRunSecrets(id pod.RunID) *secret.Set { return s.getValue(id) }

func (s *fakeSecrets) CacheRollbackSecrets(*lifecycle.Record) error { return nil }

type fakeLogs struct {
	// retained has the sorted result of each pod's last RetainLogs, which includes unsent.
	retained, unsent lockedMap[pod.Name, []int]
	lastRunNumbers   lockedMap[pod.Name, int]
}

func (l *fakeLogs) RetainLogs(name pod.Name, runNumbers []int) ([]int, error) {
	retained := append(slices.Clone(runNumbers), l.unsent.getValue(name)...)
	sorted := slices.Compact(slices.Sorted(slices.Values(retained)))
	l.retained.setValue(name, slices.DeleteFunc(sorted, func(runNumber int) bool { return runNumber == 0 })) // 0 is not a run.
	return retained, nil
}

func (l *fakeLogs) GetLastRunNumber(name pod.Name) int {
	return l.lastRunNumbers.getValue(name)
}

// fakeDisk is full while filledBy is not nil.
type fakeDisk struct{ filledBy atomic.Pointer[pod.RunID] }

func (d *fakeDisk) DescribeFault() string {
	if d.filledBy.Load() != nil {
		return "the disk is full"
	}
	return ""
}

func (*fakeDisk) ReleaseReserve()      {}
func (*fakeDisk) RefillReserve() error { return nil }

func (d *fakeDisk) IsFilledByRun(id pod.RunID) bool {
	return *cmp.Or(d.filledBy.Load(), &pod.RunID{}) == id
}

type fakeEvents struct {
	mu     sync.Mutex
	events []pod.Event
}

func (e *fakeEvents) Record(event pod.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events = append(e.events, event)
}

func (e *fakeEvents) ListPodEvents(name pod.Name) ([]pod.Event, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(e.events), func(event pod.Event) bool { return event.Pod != name }), nil
}

func (e *fakeEvents) listKinds(name pod.Name) []pod.EventKind {
	events, _ := e.ListPodEvents(name)
	var kinds []pod.EventKind
	for _, event := range events {
		kinds = append(kinds, event.Kind)
	}
	return kinds
}

func (e *fakeEvents) listMessages(name pod.Name, kind pod.EventKind) []string {
	events, _ := e.ListPodEvents(name)
	var messages []string
	for _, event := range events {
		if event.Kind == kind {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

type fakeHost struct{}

func (fakeHost) GetMachineIdentity() lifecycle.MachineIdentity {
	return lifecycle.MachineIdentity{InstanceID: "1"}
}

func (fakeHost) GetFreeMemory() int64 { return 1 << 30 }

func (fakeHost) GetRunMemory(supervisorapi.RunStatus) int64 { return 1 << 20 }

type fakeMetrics struct{ failureCount atomic.Int32 }

func (m *fakeMetrics) Track(work func() error) error {
	err := work()
	m.RecordFailure(err)
	return err
}

func (m *fakeMetrics) RecordFailure(err error) {
	if err != nil {
		m.failureCount.Add(1)
	}
}
