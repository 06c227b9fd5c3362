// Package eventlog stores the recent events of each pod on disk. Each pod has its own size limit, so a pod in a crash
// loop evicts only its own events. Events outlive the pod and the agent, and other processes can read them.
package eventlog

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/internal/pod"
	"berth/internal/state/podlog"
)

const (
	// maxBytesPerPod is enough for about 200 events.
	maxBytesPerPod  = 64 << 10
	maxMessageBytes = 2 << 10
	// maxPods bounds the number of pods with stored events. At the limit, the least recently active 10% are evicted.
	maxPods = 1000
)

// buildLogID returns the ID of the podlog that has the pod's events, one JSON object per line.
func buildLogID(name pod.Name) podlog.ID {
	return podlog.ID{Run: pod.RunID{Pod: name}, Container: "events"}
}

// Log appends events. It holds no open file and needs no Close.
type Log struct {
	dir string
	mu  sync.Mutex
}

// Open returns the log in dir. The directory is created by the first Append.
func Open(dir string) *Log { return &Log{dir: dir} }

// Append stores event, with the current time if Time is zero. It does not call fsync. It drops the event if the disk is
// full or the pod name is invalid.
func (l *Log) Append(event pod.Event) {
	if _, err := pod.ParseName(string(event.Pod)); err != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if event.Time.IsZero() {
		event.Time = time.Now()
	}
	if len(event.Message) > maxMessageBytes {
		event.Message = strings.ToValidUTF8(event.Message[:maxMessageBytes], "") + "..."
	}
	line, err := json.Marshal(event)
	if err != nil {
		return
	}
	if _, err := os.Stat(filepath.Join(l.dir, string(event.Pod))); err != nil {
		l.evictInactivePods()
	}
	logID := buildLogID(event.Pod)
	writer := podlog.NewWriter(l.dir, logID.Run, logID.Container, maxBytesPerPod)
	writer.Write(podlog.Stdout, append(line, '\n'))
	writer.Close()
}

// evictInactivePods enforces maxPods. It ignores errors, because the first event of the next new pod calls it again.
func (l *Log) evictInactivePods() {
	names, _ := podlog.ListPods(l.dir)
	if len(names) < maxPods {
		return
	}
	lastEventAt := map[pod.Name]time.Time{}
	for _, name := range names {
		if events, _, _ := readPodEvents(l.dir, name, podlog.ReadOptions{Tail: new(1)}); len(events) > 0 {
			lastEventAt[name] = events[0].Time
		}
	}
	slices.SortFunc(names, func(a, b pod.Name) int { return lastEventAt[a].Compare(lastEventAt[b]) })
	for _, name := range names[:len(names)-maxPods*9/10] {
		_ = podlog.RemovePodLogs(l.dir, name)
	}
}
