package eventlog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// Recorder sends each event to the history on disk, to the agent's log and to subscribers. It is safe for concurrent use.
type Recorder struct {
	dir     string
	history *Log
	logger  *slog.Logger

	mu          sync.Mutex
	subscribers []func(pod.Event)
}

// NewRecorder returns a Recorder whose history is in dir. It performs no I/O.
func NewRecorder(dir string, logger *slog.Logger) *Recorder {
	return &Recorder{dir: dir, history: Open(dir), logger: logger}
}

// Record stores, logs and publishes event. A zero Time is set to the current time.
func (r *Recorder) Record(event pod.Event) {
	if event.Time.IsZero() {
		event.Time = time.Now()
	}
	r.history.Append(event)
	r.logEvent(event)

	r.mu.Lock()
	subscribers := r.subscribers
	r.mu.Unlock()
	for _, subscriber := range subscribers {
		subscriber(event)
	}
}

func (r *Recorder) logEvent(event pod.Event) {
	level := slog.LevelInfo
	if event.Kind.IsWarning() {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{slog.String("pod", string(event.Pod))}
	for _, optional := range []slog.Attr{
		slog.String("container", event.Container), slog.String("revision", event.RevisionHash.Short()), slog.String("detail", event.Message),
	} {
		if optional.Value.String() != "" {
			attrs = append(attrs, optional)
		}
	}
	r.logger.LogAttrs(context.Background(), level, string(event.Kind), attrs...) //nolint:sloglint // The event kind is the message.
}

// Subscribe registers a function that is called for every later event. It must not block.
func (r *Recorder) Subscribe(subscriber func(pod.Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.subscribers = append(r.subscribers, subscriber)
}

// SubscribeToResults returns a channel that is notified after each event, except those that occur in the middle of a
// deploy or a restart. Maintenance that it triggers therefore does not compete with a launch.
func (r *Recorder) SubscribeToResults() <-chan struct{} {
	notifier := syncutil.NewNotifier()
	r.Subscribe(func(event pod.Event) {
		switch event.Kind {
		case pod.EventPrepared, pod.EventLaunched, pod.EventCrashed, pod.EventExited:
		default:
			notifier.Notify()
		}
	})
	return notifier
}

// ListPodEvents returns the stored events of one pod, oldest first.
func (r *Recorder) ListPodEvents(name pod.Name) ([]pod.Event, error) {
	return List(r.dir, Filter{Pod: name})
}
