package manager_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/manager"
)

type setup = func(context.Context, any) error

func newSetupReturning(err error) setup { return func(context.Context, any) error { return err } }

func newManager(t *testing.T, stage manager.Stage, modules ...*manager.Module) *manager.Manager {
	t.Helper()
	m := manager.New(manager.Options{})
	if err := m.Register(modules, stage); err != nil {
		t.Fatal(err)
	}
	return m
}

func assertStatuses(t *testing.T, m *manager.Manager, expected map[string]manager.Status) {
	t.Helper()
	for id, status := range expected {
		if got := m.Metrics()[id]; got == nil || got.Status != status || (got.Err != nil) != (status == manager.StatusFailed) {
			t.Errorf("module %s: got %+v, expected %v", id, got, status)
		}
	}
}

func TestRegister(t *testing.T) {
	m := newManager(t, manager.EarlyStage, &manager.Module{ID: "b"}, &manager.Module{ID: "a", Description: "does a", Enabled: new(false)})
	for _, invalid := range [][]*manager.Module{{{ID: "c"}, {ID: "a"}}, {{ID: "c"}, {ID: "c"}}, {{}}, {nil}} {
		if err := m.Register(invalid, manager.LateStage); err == nil || len(m.List(manager.LateStage)) != 0 {
			t.Errorf("%v: error %v, registered %v", invalid, err, m.List(manager.LateStage))
		}
	}
	if got := m.List(manager.EarlyStage); got[0].ID != "b" || got[1].Display() != "a         does a (off)" {
		t.Errorf("got %s, then %q", got[0].ID, got[1].Display())
	}
	m.Shutdown()
	if len(m.List(manager.EarlyStage)) != 0 {
		t.Error("Shutdown left modules")
	}
}

func TestRunBlocking_StopsAtFirstFailure(t *testing.T) {
	var ran []string
	module := func(id string, err error) *manager.Module {
		return &manager.Module{ID: id,
			BlockSetup: func(_ context.Context, data any) error { ran = append(ran, id+data.(string)); return err },
			Quit:       func(context.Context) { ran = append(ran, "quit "+id) },
		}
	}
	errSetup, off := errors.New("boom"), module("off", nil)
	off.Enabled = new(false)
	m := newManager(t, manager.EarlyStage,
		module("ok", nil), off, module("soft", manager.Degraded(errSetup)), module("hard", errSetup), module("after", nil))
	if err := m.RunBlocking(t.Context(), manager.EarlyStage, "!"); !errors.Is(err, errSetup) || err.Error() != "module hard: boom" {
		t.Errorf("got %v", err)
	}
	m.RunConcurrent(t.Context(), manager.EarlyStage, nil) // none has a Setup, which must not hide the results
	assertStatuses(t, m, map[string]manager.Status{
		"ok": manager.StatusSucceeded, "off": manager.StatusSkipped, "soft": manager.StatusFailed,
		"hard": manager.StatusFailed, "after": manager.StatusSkipped,
	})
	m.NotifyQuit(t.Context(), manager.EarlyStage)
	m.NotifyQuit(t.Context(), manager.EarlyStage)
	if expected := []string{"ok!", "soft!", "hard!", "quit hard", "quit soft", "quit ok"}; !slices.Equal(ran, expected) {
		t.Errorf("got %q, expected %q", ran, expected)
	}

	metric := m.Metrics()["off"]
	*metric.Module.Enabled = true
	metric.Module.ID = "x"
	metric.Status = manager.StatusFailed
	if *off.Enabled || off.ID != "off" || m.Metrics()["off"].Status != manager.StatusSkipped {
		t.Error("Metrics is not a deep copy")
	}
}

func TestRunConcurrent_PanicsAndTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m *manager.Manager
		rendezvous := make(chan struct{})
		m = newManager(t, manager.LateStage,
			&manager.Module{ID: "panics", Setup: func(context.Context, any) error { panic("oops") }},
			&manager.Module{ID: "hangs", Setup: func(context.Context, any) error { <-t.Context().Done(); return nil }},
			&manager.Module{ID: "slow", Timeout: time.Hour, Setup: func(context.Context, any) error { time.Sleep(time.Minute); return nil }},
			&manager.Module{ID: "sends", Setup: func(context.Context, any) error { rendezvous <- struct{}{}; return nil }},
			&manager.Module{ID: "calls back", Setup: func(context.Context, any) error { <-rendezvous; m.Metrics(); return nil }},
		)
		var got []string
		errs := m.RunConcurrent(t.Context(), manager.LateStage, nil)
		errs.Each(func(id string, err error) { got = append(got, id+": "+err.Error()) })
		if expected := []string{"panics: panic: oops", "hangs: not done after 30s: context deadline exceeded"}; !slices.Equal(got, expected) {
			t.Errorf("got %q", got)
		}
		if err := m.Metrics()["hangs"].Err; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the metric has %v", err)
		}
		assertStatuses(t, m, map[string]manager.Status{
			"hangs": manager.StatusFailed, "sends": manager.StatusSucceeded, "calls back": manager.StatusSucceeded,
		})
		slow := m.Metrics()["slow"]
		if slow.End.Sub(slow.Start) != time.Minute || slow.InitType != manager.ConcurrentInit || slow.Stage != manager.LateStage {
			t.Errorf("got %+v", slow)
		}
	})
}

func TestGo_RestartsWithBackoffUntilQuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m *manager.Manager
		var starts []time.Time
		ended := false
		work := func(ctx context.Context) error {
			starts = append(starts, time.Now())
			if len(starts) < 8 {
				panic("again")
			}
			<-ctx.Done()
			time.Sleep(time.Second)
			ended = true
			return ctx.Err()
		}
		m = newManager(t, manager.LateStage, &manager.Module{ID: "a", Setup: func(context.Context, any) error { m.Go("a", work); return nil }})
		if errs := m.RunConcurrent(t.Context(), manager.LateStage, nil); errs != nil {
			t.Fatal(errs)
		}
		time.Sleep(time.Hour)
		m.NotifyQuit(t.Context(), manager.LateStage)
		m.Go("a", work)
		synctest.Wait()
		if metric := m.Metrics()["a"]; !ended || len(starts) != 8 || metric.Failures != 7 {
			t.Fatalf("ended %v after %d starts: %+v", ended, len(starts), metric)
		}
		if first, last := starts[1].Sub(starts[0]), starts[7].Sub(starts[6]); last < 10*first {
			t.Errorf("the delay went from %v to %v", first, last)
		}
	})
}

func TestNotifyQuit_HangingAndPanickingModules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		notified := make(chan struct{})
		m := newManager(t, manager.LateStage,
			&manager.Module{ID: "last", Quit: func(context.Context) { close(notified) }},
			&manager.Module{ID: "hangs", Quit: func(context.Context) { <-t.Context().Done() }},
			&manager.Module{ID: "panics", Quit: func(context.Context) { panic("oops") }},
		)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		m.NotifyQuit(ctx, manager.LateStage)
		<-notified
		if elapsed := time.Since(start); elapsed != time.Second {
			t.Errorf("elapsed %v", elapsed)
		}
	})
}

func TestTrack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManager(t, manager.LateStage, &manager.Module{ID: "a", Setup: newSetupReturning(nil)})
		m.RunConcurrent(t.Context(), manager.LateStage, nil)
		_ = m.Track("a", func() error { return nil })
		_ = m.Track("a", func() error { return context.Canceled })
		err := m.Track("a", func() error { time.Sleep(time.Second); panic("oops") })
		got := m.Metrics()["a"]
		if err == nil || !strings.Contains(err.Error(), "oops") || !errors.Is(got.LastErr, err) ||
			got.Reconciles != 3 || got.Failures != 1 || got.LastDuration != time.Second {
			t.Errorf("got %v, %+v", err, got)
		}
	})
}
