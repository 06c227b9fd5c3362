package reconciler

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// PodSnapshot is the state of a pod after its last reconcile. It is shared, and must not be modified.
type PodSnapshot struct {
	Record *lifecycle.Record
	Status pod.Status
	// HasProcesses is set while any run of the pod has a process.
	HasProcesses bool
}

// Snapshots is the read-only view of all pods. The Reconciler writes it, and modules that publish or derive state read
// it. It is safe for concurrent use.
type Snapshots struct {
	mu      sync.Mutex
	pods    map[pod.Name]PodSnapshot
	changed chan struct{}
}

// NewSnapshots returns an empty view.
func NewSnapshots() *Snapshots {
	return &Snapshots{pods: map[pod.Name]PodSnapshot{}, changed: make(chan struct{})}
}

// Get returns the snapshot of one pod, and whether the pod exists.
func (s *Snapshots) Get(name pod.Name) (PodSnapshot, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot, exists := s.pods[name]
	return snapshot, exists
}

// List returns the snapshot of every pod, sorted by name.
func (s *Snapshots) List() []PodSnapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshots := make([]PodSnapshot, 0, len(s.pods))
	for _, name := range slices.Sorted(maps.Keys(s.pods)) {
		snapshots = append(snapshots, s.pods[name])
	}
	return snapshots
}

// ListStatuses returns the status of every pod, sorted by name.
func (s *Snapshots) ListStatuses() []pod.Status {
	snapshots := s.List()
	statuses := make([]pod.Status, len(snapshots))
	for i, snapshot := range snapshots {
		statuses[i] = snapshot.Status
	}
	return statuses
}

// ListRecords returns the record of every pod, sorted by name.
func (s *Snapshots) ListRecords() []*lifecycle.Record {
	var records []*lifecycle.Record
	for _, snapshot := range s.List() {
		records = append(records, snapshot.Record)
	}
	return records
}

// Changed returns a channel that is closed at the next change of any pod. Call it before reading, to miss no change.
func (s *Snapshots) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

func (s *Snapshots) setPod(name pod.Name, snapshot PodSnapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !reflect.DeepEqual(s.pods[name], snapshot) {
		s.pods[name] = snapshot
		s.broadcastLocked()
	}
}

func (s *Snapshots) deletePod(name pod.Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, exists := s.pods[name]; exists {
		delete(s.pods, name)
		s.broadcastLocked()
	}
}

func (s *Snapshots) broadcastLocked() {
	close(s.changed)
	s.changed = make(chan struct{})
}
