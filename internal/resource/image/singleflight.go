package image

import (
	"context"
	"sync"
	"sync/atomic"
)

// singleflightGroup deduplicates concurrent operations by key. Unlike in x/sync/singleflight, an operation does not use
// the context of its first caller. It is canceled when the contexts of all callers are done, and the last caller waits
// for it to return.
type singleflightGroup[T any] struct {
	mu    sync.Mutex
	calls map[string]*singleflightCall[T]
}

type singleflightCall[T any] struct {
	callerCount int
	cancel      context.CancelFunc
	progress    atomic.Int64
	done        chan struct{}
	value       T
	err         error
}

// runShared runs operation, or joins the call in progress for key, and returns the result. If progressOut is not nil, it
// receives a pointer to the progress counter of that call.
func (g *singleflightGroup[T]) runShared(ctx context.Context, key string, progressOut *atomic.Pointer[atomic.Int64],
	operation func(context.Context, *atomic.Int64) (T, error),
) (T, error) {
	g.mu.Lock()
	call := g.calls[key]
	if call == nil {
		call = g.startCallLocked(ctx, key, operation)
	}
	call.callerCount++
	g.mu.Unlock()
	if progressOut != nil {
		progressOut.Store(&call.progress)
	}

	select {
	case <-call.done:
		return call.value, call.err
	case <-ctx.Done():
	}
	g.mu.Lock()
	call.callerCount--
	last := call.callerCount == 0
	if last {
		g.removeCallLocked(key, call)
	}
	g.mu.Unlock()
	if last {
		<-call.done
	}
	var zero T
	return zero, context.Cause(ctx)
}

func (g *singleflightGroup[T]) startCallLocked(
	ctx context.Context, key string, operation func(context.Context, *atomic.Int64) (T, error),
) *singleflightCall[T] {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	call := &singleflightCall[T]{cancel: cancel, done: make(chan struct{})}
	if g.calls == nil {
		g.calls = map[string]*singleflightCall[T]{}
	}
	g.calls[key] = call
	go func() {
		defer close(call.done)
		call.value, call.err = operation(ctx, &call.progress)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.removeCallLocked(key, call)
	}()
	return call
}

func (g *singleflightGroup[T]) removeCallLocked(key string, call *singleflightCall[T]) {
	call.cancel()
	if g.calls[key] == call {
		delete(g.calls, key)
	}
}
