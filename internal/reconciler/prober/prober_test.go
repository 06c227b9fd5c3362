package prober

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/platform/clock"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(prober *testing.M) { testutil.Main(prober) }

var testKey = TargetKey{Run: pod.RunID{Pod: "web", RunNumber: 1}, Container: "app"}

// fakeProbe is an exec probe whose result the test controls.
type fakeProbe struct {
	pod.Probe
	succeeds, hangs atomic.Bool
	attemptCount    atomic.Int32
}

// fixture is a Prober with one target, on the fake clock of synctest.
type fixture struct {
	*testing.T
	*Prober
	target Target
	// pausedNanoseconds and wallOffsetNanoseconds advance the clocks without firing a timer.
	pausedNanoseconds, wallOffsetNanoseconds atomic.Int64
	probes                                   map[string]*fakeProbe
	changeCount, resultCount                 atomic.Int32
}

func runWithFixture(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, probes: map[string]*fakeProbe{}}
		origin := time.Now()
		readMonotonic := func() time.Duration { return time.Since(origin) + time.Duration(f.pausedNanoseconds.Load()) }
		readWall := func() time.Time { return origin.Add(readMonotonic() + time.Duration(f.wallOffsetNanoseconds.Load())) }
		f.Prober = New(clock.New(clock.Sources{ReadWall: readWall, ReadMonotonic: readMonotonic}),
			Callbacks{OnStateChange: func(pod.Name) { f.changeCount.Add(1) }, OnResult: func(Result) { f.resultCount.Add(1) }})
		defer f.Close()
		f.target = Target{Key: testKey, StartedAt: time.Now(), Exec: f.execProbe}
		test(f)
	})
}

func (f *fixture) execProbe(ctx context.Context, argv []string) error {
	fake := f.probes[argv[0]]
	fake.attemptCount.Add(1)
	if fake.hangs.Load() {
		<-ctx.Done()
	}
	if !fake.succeeds.Load() {
		return errors.New("exit code 1")
	}
	return ctx.Err()
}

// addProbe stores a probe with the defaults of Kubernetes in *field.
func (f *fixture) addProbe(field **pod.Probe, name string, succeeds bool) *fakeProbe {
	fake := &fakeProbe{
		Action: pod.Action{Exec: []string{name}},
		Period: 10 * time.Second, Timeout: time.Second, SuccessThreshold: 1, FailureThreshold: 3}
	fake.succeeds.Store(succeeds)
	*field = &fake.Probe
	f.probes[name] = fake
	return fake
}

// assertStateAfter sets the target again, which must have no effect, and probes its State after duration.
func (f *fixture) assertStateAfter(duration time.Duration, expected State) {
	f.Helper()
	f.SetTargets("web", []Target{f.target})
	time.Sleep(duration)
	synctest.Wait()
	if got := omitContinuity(f.GetState(testKey)); got != expected {
		f.Fatalf("expected %+v, got %+v", expected, got)
	}
}

// omitContinuity clears the fields that describe since when the state has held.
func omitContinuity(state State) State {
	state.ReadySince = time.Time{}
	state.Unconfirmed = false
	state.HealthCheck.PassingSince = time.Time{}
	state.HealthCheck.Unconfirmed = false
	return state
}

func formatFailure(kind Kind) string { return string(kind) + " probe: run check: exit code 1" }

var readyState = State{Started: true, Ready: true}

func TestSetTargets_NoProbesStartNoGoroutine(t *testing.T) {
	prober := New(clock.NewLocal(), Callbacks{})
	before := runtime.NumGoroutine()
	prober.SetTargets("web", []Target{{Key: testKey}})
	if prober.GetState(testKey) != readyState || runtime.NumGoroutine() > before {
		t.Errorf("%+v, with %d more goroutines", prober.GetState(testKey), runtime.NumGoroutine()-before)
	}
	prober.SetTargets("web", nil)
	if prober.GetState(testKey) != (State{}) || len(prober.workers) != 0 {
		t.Error("the pod was not removed")
	}
}

func TestReadiness_Thresholds(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addProbe(&f.target.Readiness, "check", true)
		fake.SuccessThreshold = 2
		fake.InitialDelay = 5 * time.Second
		f.assertStateAfter(14*time.Second, State{Started: true})
		f.assertStateAfter(2*time.Second, readyState)
		fake.succeeds.Store(false)
		f.assertStateAfter(20*time.Second, State{Started: true, Ready: true, FailureMessage: formatFailure(KindReadiness)})
		f.assertStateAfter(10*time.Second, State{Started: true, FailureMessage: formatFailure(KindReadiness)})
		fake.succeeds.Store(true)
		f.assertStateAfter(10*time.Second, State{Started: true})
		f.assertStateAfter(10*time.Second, readyState)
		if f.changeCount.Load() != 5 || fake.attemptCount.Load() != 7 || f.resultCount.Load() != 7 {
			f.Errorf("%d changes, %d attempts, %d results", f.changeCount.Load(), fake.attemptCount.Load(), f.resultCount.Load())
		}
	})
}

func TestStartup_AllowsFailureThresholdPeriods(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addProbe(&f.target.Startup, "check", false)
		liveness := f.addProbe(&f.target.Liveness, "liveness", false)
		f.assertStateAfter(30*time.Second-time.Millisecond, State{FailureMessage: formatFailure(KindStartup)})
		f.assertStateAfter(time.Hour, State{Unhealthy: true, FailureMessage: formatFailure(KindStartup)})
		attemptCount := fake.attemptCount.Load()
		if attemptCount < 10 || attemptCount > 50 || f.resultCount.Load() != 3 || liveness.attemptCount.Load() != 0 {
			f.Errorf("%d attempts, %d results, %d liveness attempts", attemptCount, f.resultCount.Load(), liveness.attemptCount.Load())
		}
	})
}

func TestStartup_FastPollingDetectsSuccess(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addProbe(&f.target.Startup, "check", false)
		f.addProbe(&f.target.Readiness, "ready", true)
		f.assertStateAfter(60*time.Millisecond, State{FailureMessage: formatFailure(KindStartup)})
		fake.succeeds.Store(true)
		f.assertStateAfter(25*time.Millisecond, readyState)
		fake.succeeds.Store(false)
		f.assertStateAfter(time.Hour, readyState)
	})
}

func TestLiveness_ConsecutiveFailures(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addProbe(&f.target.Liveness, "check", false)
		f.assertStateAfter(25*time.Second, State{Started: true, Ready: true, FailureMessage: formatFailure(KindLiveness)})
		fake.succeeds.Store(true)
		f.assertStateAfter(10*time.Second, readyState)
		fake.hangs.Store(true)
		const message = "liveness probe: run check: timed out"
		f.assertStateAfter(20*time.Second, State{Started: true, Ready: true, FailureMessage: message})
		f.assertStateAfter(10*time.Second, State{Started: true, Unhealthy: true, FailureMessage: message})
		fake.hangs.Store(false)
		f.assertStateAfter(time.Hour, State{Started: true, Unhealthy: true, FailureMessage: message})
	})
}

func TestSetTargets_RestoresStateAfterAgentRestart(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.target.AlreadyStarted = true
		f.target.AlreadyReady = true
		f.addProbe(&f.target.Startup, "startup", false)
		f.addProbe(&f.target.Readiness, "check", true).SuccessThreshold = 3
		f.assertStateAfter(0, readyState)
		f.assertStateAfter(time.Hour, readyState)
		if f.changeCount.Load() != 1 {
			f.Errorf("expected 1 change, the confirmation, got %d", f.changeCount.Load())
		}
	})
}

func TestSetTargets_NewAttemptCancelsOldProbes(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		fake := f.addProbe(&f.target.Readiness, "check", true)
		f.assertStateAfter(0, readyState)
		f.target.Key.Attempt = 1
		f.target.Readiness = nil
		f.assertStateAfter(time.Hour, State{})
		if fake.attemptCount.Load() != 1 {
			f.Errorf("%d attempts", fake.attemptCount.Load())
		}
	})
}

func TestSchedule_FastPollingBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newProbeSchedule(&pod.Probe{Action: pod.Action{TCP: &pod.TCPAction{}}, Period: 10 * time.Second}, time.Now(), time.Now(), true)
		attemptCount := 0
		for ; syncutil.Sleep(t.Context(), time.Until(s.nextAttemptAt)) && time.Since(s.startAt) < 5*time.Minute; attemptCount++ {
			s.recordAttempt(time.Now(), time.Now(), false)
			if interval, elapsed := time.Until(s.nextAttemptAt), time.Since(s.startAt); interval > max(3*time.Millisecond, elapsed/20) {
				t.Fatalf("interval is %v after %v", interval, elapsed)
			}
		}
		if attemptCount > 250 {
			t.Errorf("%d attempts", attemptCount)
		}
	})
}

func TestReadiness_TCPServerIsDetectedBeforePeriod(t *testing.T) {
	states := make(chan State, 8)
	var prober *Prober
	prober = New(clock.NewLocal(), Callbacks{OnStateChange: func(pod.Name) { states <- omitContinuity(prober.GetState(testKey)) }})
	defer prober.Close()
	prober.SetTargets("web", []Target{{Key: testKey, StartedAt: time.Now(), Readiness: &pod.Probe{
		Action: pod.Action{TCP: &pod.TCPAction{Port: 8080}},
		Period: time.Hour, Timeout: time.Minute, SuccessThreshold: 1, FailureThreshold: 1,
	}}})
	if got := <-states; got.Ready || got.FailureMessage != "readiness probe: connect to 127.0.0.1:8080: connection refused" {
		t.Errorf("before Listen: %+v", got)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if got := <-states; got != readyState {
		t.Errorf("after Listen: %+v", got)
	}
}
