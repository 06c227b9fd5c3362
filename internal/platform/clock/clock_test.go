package clock

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"berth/test/testutil"
)

// fakeMachine has a wall clock and a monotonic clock that only the test moves.
type fakeMachine struct {
	wall   time.Time
	uptime time.Duration
}

func newFakeMachine() *fakeMachine {
	return &fakeMachine{wall: time.Unix(1_800_000_000, 123), uptime: time.Hour}
}

func (m *fakeMachine) getSources() Sources {
	return Sources{ReadWall: func() time.Time { return m.wall }, ReadMonotonic: func() time.Duration { return m.uptime }}
}

func (m *fakeMachine) advanceTime(duration time.Duration) {
	m.stepWallClock(duration)
	m.uptime += duration
}

func (m *fakeMachine) stepWallClock(step time.Duration) { m.wall = m.wall.Add(step) }

func TestClock_IgnoresSteps(t *testing.T) {
	for _, step := range []time.Duration{10 * time.Minute, -10 * time.Minute} {
		machine := newFakeMachine()
		runDir := t.TempDir()
		first := openWithSources(runDir, machine.getSources())
		start := first.Now()
		testutil.AssertEqual(t, "time before the step", start, machine.wall)

		machine.stepWallClock(step)
		machine.advanceTime(3 * time.Second)
		successor := openWithSources(runDir, machine.getSources())
		for _, steady := range []*Clock{first, successor} {
			testutil.AssertEqual(t, "Since", steady.Since(start), 3*time.Second)
			testutil.AssertEqual(t, "Until", steady.Until(start.Add(5*time.Second)), 2*time.Second)
			testutil.AssertEqual(t, "ToWall", steady.ToWall(steady.Now()), machine.wall)
			testutil.AssertEqual(t, "ToWall of the zero time", steady.ToWall(time.Time{}), time.Time{})
		}

		machine.stepWallClock(-step + time.Millisecond)
		testutil.AssertEqual(t, "ToWall after the step is reverted", first.ToWall(start), start)
	}
}

func TestToWall_IsStableUnderDrift(t *testing.T) {
	machine := newFakeMachine()
	steady := New(machine.getSources())
	start := steady.Now()
	for _, offset := range []time.Duration{0, time.Minute} {
		machine.stepWallClock(offset)
		testutil.AssertEqual(t, "ToWall", steady.ToWall(start), start.Add(offset))
		for _, drift := range []time.Duration{900 * time.Millisecond, -900 * time.Millisecond} {
			machine.stepWallClock(drift)
			testutil.AssertEqual(t, "ToWall with drift", steady.ToWall(start), start.Add(offset))
			machine.stepWallClock(-drift)
		}
	}
}

func TestOpen_MatchesWallClock(t *testing.T) {
	steady := Open(t.TempDir())
	testutil.RequireNoError(t, steady.LoadAnchor())
	before := time.Now()
	now := steady.Now()
	if now.Before(before.Add(-minStep)) || now.After(time.Now().Add(minStep)) {
		t.Errorf("Now: expected about %v, got %v", before, now)
	}
	testutil.AssertEqual(t, "has a monotonic reading", strings.Contains(now.String(), "m="), false)
	testutil.AssertEqual(t, "ToWall", steady.ToWall(now), now)
}

func TestOpen_ConcurrentProcessesAgree(t *testing.T) {
	runDir := t.TempDir()
	times := make([]time.Time, 16)
	var group sync.WaitGroup
	for i := range times {
		machine := newFakeMachine()
		machine.stepWallClock(time.Duration(i) * time.Minute)
		group.Go(func() { times[i] = openWithSources(runDir, machine.getSources()).Now() })
	}
	group.Wait()
	for _, now := range times {
		testutil.AssertEqual(t, "Now", now, times[0])
	}
	testutil.AssertEqual(t, "file count", len(testutil.MustGet(os.ReadDir(runDir))), 1)
}

func TestOpen_IgnoresAnchorOfEarlierBoot(t *testing.T) {
	runDir := t.TempDir()
	testutil.RequireNoError(t, createAnchor(filepath.Join(runDir, "clock.earlier-boot"), time.Unix(1, 0)))
	machine := newFakeMachine()
	testutil.AssertEqual(t, "Now", openWithSources(runDir, machine.getSources()).Now(), machine.wall)
}

func TestOpen_WorksWithoutRunDirectory(t *testing.T) {
	machine := newFakeMachine()
	steady := openWithSources(filepath.Join(t.TempDir(), "missing"), machine.getSources())
	if steady.LoadAnchor() == nil {
		t.Error("LoadAnchor: expected an error")
	}
	start := machine.wall
	machine.stepWallClock(time.Hour)
	testutil.AssertEqual(t, "Now", steady.Now(), start)
}

func TestOpen_ReplacesTruncatedAnchor(t *testing.T) {
	runDir := t.TempDir()
	machine := newFakeMachine()
	expected := openWithSources(runDir, machine.getSources()).Now()
	anchorFile := filepath.Join(runDir, testutil.MustGet(os.ReadDir(runDir))[0].Name())
	testutil.RequireNoError(t, os.Truncate(anchorFile, 5))
	testutil.AssertEqual(t, "Now", openWithSources(runDir, machine.getSources()).Now(), expected)
	machine.stepWallClock(time.Hour)
	testutil.AssertEqual(t, "Now after a step", openWithSources(runDir, machine.getSources()).Now(), expected)
}
