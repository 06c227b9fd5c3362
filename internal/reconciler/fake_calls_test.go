package reconciler_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/internal/pod"
)

// interceptor runs at the start of a fake's method. It may block, and its error becomes the method's result.
type interceptor func(ctx context.Context) error

func failWith(err error) interceptor { return func(context.Context) error { return err } }

// blockUntilClosed ignores cancellation, like a system call that hangs.
func blockUntilClosed(unblock <-chan struct{}) interceptor {
	return func(context.Context) error {
		<-unblock
		return nil
	}
}

func blockUntilCanceled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

type call struct {
	// text is the method's name and its main arguments, such as "StopRun web/1".
	text string
	time time.Time
}

// callLog records the effects of all fakes in one sequence, and injects failures into them.
type callLog struct {
	mu           sync.Mutex
	calls        []call
	interceptors map[string]interceptor
}

func newCallLog() *callLog { return &callLog{interceptors: map[string]interceptor{}} }

// setInterceptor applies intercept to each later call that starts with prefix. Nil removes it. Prefixes must not overlap.
func (l *callLog) setInterceptor(prefix string, intercept interceptor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.interceptors[prefix] = intercept
}

// recordCall appends a call to the log, and returns the result of its interceptor. It formats a RunID as POD/NUMBER.
func (l *callLog) recordCall(ctx context.Context, method string, arguments ...any) error {
	text := method
	for _, argument := range arguments {
		if id, isRunID := argument.(pod.RunID); isRunID {
			argument = fmt.Sprintf("%s/%d", id.Pod, id.RunNumber)
		}
		text += fmt.Sprint(" ", argument)
	}
	l.mu.Lock()
	l.calls = append(l.calls, call{text: text, time: time.Now()})
	interceptors := maps.Clone(l.interceptors)
	l.mu.Unlock()
	for prefix, intercept := range interceptors {
		if intercept != nil && strings.HasPrefix(text, prefix) {
			return intercept(ctx)
		}
	}
	return nil
}

func (l *callLog) resetCalls() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = nil
}

func (l *callLog) filterCalls(prefixes ...string) []call {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.calls), func(c call) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.text, prefix) })
	})
}

// listCalls returns the calls that start with one of prefixes. The empty prefix selects all calls.
func (l *callLog) listCalls(prefixes ...string) []string {
	var texts []string
	for _, c := range l.filterCalls(prefixes...) {
		texts = append(texts, c.text)
	}
	return texts
}

// listIntervals returns the time between consecutive calls that start with prefix.
func (l *callLog) listIntervals(prefix string) []time.Duration {
	calls := l.filterCalls(prefix)
	var intervals []time.Duration
	for i := 1; i < len(calls); i++ {
		intervals = append(intervals, calls[i].time.Sub(calls[i-1].time))
	}
	return intervals
}

// lockedMap is a map that is safe for concurrent use. The zero value is empty.
type lockedMap[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

func (m *lockedMap[K, V]) getValue(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[key]
}

func (m *lockedMap[K, V]) setValue(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
}

func (m *lockedMap[K, V]) deleteValue(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

func (m *lockedMap[K, V]) listKeys() []K {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.entries))
}

func (m *lockedMap[K, V]) listValues() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.entries))
}
