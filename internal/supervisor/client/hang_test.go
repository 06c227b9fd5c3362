package client

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestHang_SupervisorIsKilled(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		resume := f.stallSupervisor()
		testutil.AssertEqual(f, "responding", f.client.IsResponding(), false)
		time.Sleep(HangTimeout - stallTimeout - time.Nanosecond)
		synctest.Wait()
		testutil.AssertEqual(f, "kill count before the timeout", f.killCount.Load(), 0)
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		testutil.AssertEqual(f, "kill count", f.killCount.Load(), 1)
		resume()
		time.Sleep(time.Hour)
		testutil.AssertEqual(f, "kill count after a response", f.killCount.Load(), 1)
		testutil.AssertEqual(f, "responding", f.client.IsResponding(), true)
	})
}

func TestWatchConnect_TimeoutDoubles(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute+time.Millisecond)
		defer cancel()
		f.client.watchConnect(ctx)
		testutil.AssertEqual(f, "kills at 10, 26 and 58 s", f.killCount.Load(), 3)
	})
}

func TestRequest_HasDefaultTimeout(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		defer f.stallSupervisor()()
		if err := f.client.CreateRun(supervisorapi.RunSpec{}); !errors.Is(err, ErrNotResponding) {
			f.Errorf("expected ErrNotResponding, got %v", err)
		}
	})
}

func TestWasStalledSince(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		testutil.AssertEqual(f, "before the connection", f.client.WasStalledSince(time.Now().Add(-1)), true)
		start := time.Now()
		testutil.AssertEqual(f, "without a stall", f.client.WasStalledSince(start), false)
		time.AfterFunc(time.Second, f.stallSupervisor())
		testutil.AssertEqual(f, "with a stall", f.client.WasStalledSince(start), true)
	})
}

func TestShutdown_HidesExitsFromReconciler(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		_, changed := f.client.WatchShutdown()
		f.client.applyMessage(supervisorapi.Message{
			Shutdown: supervisorapi.ShutdownStopping, Runs: []supervisorapi.RunStatus{{RunID: testRunID, Phase: pod.RunStopped}},
		})
		<-changed
		runs, connected := f.client.GetRuns(testRunID.Pod)
		testutil.AssertEqual(f, "connected", connected, false)
		testutil.AssertEqual(f, "cached phase", runs[1].Phase, pod.RunProvisioning)
		testutil.AssertEqual(f, "latest phase", f.client.GetShutdownRuns()[testRunID].Phase, pod.RunStopped)
		testutil.AssertEqual(f, "error", f.client.StartRun(f.Context(), testRunID), ErrUnavailable)
		f.assertChangeCount(0)

		f.client.FinishShutdown()
		synctest.Wait()
		phase, _ := f.client.WatchShutdown()
		testutil.AssertEqual(f, "phase without a connection", phase, supervisorapi.ShutdownStopped)
	})
}
