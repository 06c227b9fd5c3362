package control

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/control"
	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/access"
	"berth/test/testutil"
	"berth/test/testutil/reconcilertest"
)

// slowFlusher returns err after one second.
type slowFlusher struct {
	err     error
	flushed []pod.Name
}

func (f *slowFlusher) Flush(_ context.Context, name pod.Name) error {
	time.Sleep(time.Second)
	f.flushed = append(f.flushed, name)
	return f.err
}

// newBackend returns the backend of a host on which the pod "job" has exited with code 3.
func newBackend(t *testing.T, flushers ...*slowFlusher) *backend {
	completed := &lifecycle.Instance{Phase: lifecycle.PhaseCompleted, RunNumber: 1, Result: &lifecycle.RunResult{ExitCode: 3}}
	fixture := reconcilertest.New(t, lifecycle.Record{Name: "job", Current: completed})
	module := New(manager.New(manager.Options{}), "", Dependencies{
		Reconciler: fixture.Reconciler, Pods: fixture.Snapshots,
		Access: access.New(access.Config{}, access.Dependencies{Pods: fixture.Snapshots}),
	})
	for _, flusher := range flushers {
		module.AddFlusher(flusher)
	}
	return module.backend
}

func TestFlush_RunsFlushersConcurrently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := &slowFlusher{}, &slowFlusher{}
		start := time.Now()
		testutil.RequireNoError(t, newBackend(t, first, second).Flush(t.Context(), "job"))
		testutil.AssertEqual(t, "duration", time.Since(start), time.Second)
		testutil.AssertDeepEqual(t, append(first.flushed, second.flushed...), []pod.Name{"job", "job"})
	})
}

func TestFlush_ContinuesAfterError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing, other := &slowFlusher{err: errors.New("I/O error")}, &slowFlusher{}
		err := newBackend(t, failing, other).Flush(t.Context(), "job")
		testutil.AssertEqual(t, "error", err, failing.err)
		testutil.AssertDeepEqual(t, other.flushed, []pod.Name{"job"})
	})
}

func TestBackend_UnknownPod(t *testing.T) {
	flusher := &slowFlusher{}
	backend := newBackend(t, flusher)
	_, waitErr := backend.Wait(t.Context(), "unknown")
	_, execErr := backend.Exec(t.Context(), control.ExecRequest{Pod: "unknown"})
	testutil.AssertEqual(t, "Wait returns ErrNotFound", errors.Is(waitErr, pod.ErrNotFound), true)
	testutil.AssertEqual(t, "Exec returns ErrNotFound", errors.Is(execErr, pod.ErrNotFound), true)
	testutil.AssertDeepEqual(t, flusher.flushed, nil)
}
