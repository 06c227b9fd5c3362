package manager_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/manager"
)

func TestScope_CountsFailureAgainstInnermostModule(t *testing.T) {
	m := newManager(t, manager.LateStage, &manager.Module{ID: "outer"}, &manager.Module{ID: "inner"})
	m.RunConcurrent(t.Context(), manager.LateStage, nil)
	cause := errors.New("registry is down")
	err := m.NewScope("outer").Track(func() error {
		return fmt.Errorf("start: %w", m.NewScope("inner").Track(func() error { return cause }))
	})
	if !errors.Is(err, cause) || err.Error() != "start: registry is down" {
		t.Errorf("got error %v", err)
	}
	metrics := m.Metrics()
	if inner := metrics["inner"]; inner.Reconciles != 1 || inner.Failures != 1 {
		t.Errorf("inner module: got %+v", inner)
	}
	if outer := metrics["outer"]; outer.Reconciles != 1 || outer.Failures != 0 || outer.LastErr != nil {
		t.Errorf("outer module: got %+v", outer)
	}
}

func TestScope_RunPeriodically(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManager(t, manager.LateStage, &manager.Module{ID: "a"})
		defer m.NotifyQuit(t.Context(), manager.LateStage)
		var callCount atomic.Int32
		trigger := make(chan struct{}, 1)
		m.NewScope("a").RunPeriodically(time.Hour, trigger, func(context.Context) error {
			callCount.Add(1)
			return errors.New("disk is full")
		})
		assertCallsAfter := func(delay time.Duration, expected int32) {
			t.Helper()
			time.Sleep(delay)
			if actual := callCount.Load(); actual != expected {
				t.Fatalf("expected %d calls, got %d", expected, actual)
			}
		}
		assertCallsAfter(500*time.Millisecond, 0)
		assertCallsAfter(time.Minute, 1)
		trigger <- struct{}{}
		assertCallsAfter(time.Minute, 2)
		assertCallsAfter(time.Hour, 3)
	})
}
