package host

import (
	"errors"
	"log/slog"
	"testing"

	"berth/internal/manager"
	"berth/internal/pod"
	"berth/test/testutil"
)

// fakeCgroup has processes that survive SIGKILL.
type fakeCgroup struct {
	pids        []int
	isDestroyed bool
}

func (g *fakeCgroup) ListPIDs() []int { return g.pids }

func (g *fakeCgroup) Kill() error {
	if len(g.pids) > 0 {
		return errors.New("process did not exit")
	}
	return nil
}

func (g *fakeCgroup) Destroy() error {
	g.isDestroyed = len(g.pids) == 0
	return g.Kill()
}

func TestDestroyCgroup_BlockedProcessDoesNotFailTheRelease(t *testing.T) {
	m := New(manager.New(manager.Options{Log: slog.New(slog.DiscardHandler)}), Config{})
	run := pod.RunID{Pod: "web", RunNumber: 1}
	group := &fakeCgroup{pids: []int{42}}
	testutil.RequireNoError(t, m.destroyCgroup(run, group))
	testutil.AssertEqual(t, "blocked before the exit", m.hasBlockedCgroup(run), true)

	group.pids = nil
	testutil.AssertEqual(t, "blocked after the exit", m.hasBlockedCgroup(run), false)
	testutil.RequireNoError(t, m.destroyCgroup(run, group))
	testutil.AssertEqual(t, "destroyed", group.isDestroyed, true)
}
