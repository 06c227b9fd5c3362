// Package history stores the manifests that the history entries of pod records refer to. A record holds only the manifests
// of the revisions that it can still run, so the others need a store of their own.
//
// Store wraps the record store, because the order of their writes gives these guarantees:
//
//   - A launch performs no I/O for its manifest. SyncAll writes it later, and until then the record holds it.
//   - A manifest is staged in the run directory before a record stops holding it, so it survives a kill of the agent.
//   - The manifest of a proven revision is also durable by then, so it survives a power failure.
//   - A manifest is deleted only after a record that does not refer to it is durable.
//   - No failure to read or write a manifest fails Open, Save or Sync.
package history

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/layout"
)

// directoryName is the name of the store in both the state directory and the run directory.
const directoryName = "history"

// RecordStore is the store that a Store wraps. podstore.Store documents the methods.
type RecordStore interface {
	Save(record *lifecycle.Record) error
	Sync(name pod.Name) error
	SyncAll() error
	Delete(name pod.Name) error
}

// manifestSet maps the hash of each manifest to its text.
type manifestSet = map[pod.Hash]string

// podManifests is the state of one pod's manifests.
type podManifests struct {
	// referenced has the hash of each history entry of the last saved record.
	referenced []pod.Hash
	// inRecord has the referenced manifests that the record itself holds.
	inRecord manifestSet
	// progressing has the hash of each entry that has no result yet.
	progressing []pod.Hash
	// unsynced has the manifests that are not known to be durable.
	unsynced manifestSet
	// trimmedTo is the value of referenced at the last trim. It is nil before the first one.
	trimmedTo []pod.Hash
}

// Store holds the records and the history manifests of one agent. Calls of Save and Delete for the same pod must not be
// concurrent.
type Store struct {
	records         RecordStore
	durable, staged manifestDirectory
	// durableMu is held while a file in durable is written or removed. It is acquired before mu.
	durableMu sync.Mutex

	mu   sync.Mutex
	pods map[pod.Name]*podManifests
}

// Open returns the store for stored, which are the records that records has loaded. It deletes the manifests of all other pods.
func Open(paths layout.Layout, records RecordStore, stored []lifecycle.Record) *Store {
	s := &Store{
		records: records,
		durable: manifestDirectory(filepath.Join(paths.StateDir, directoryName)),
		staged:  manifestDirectory(filepath.Join(paths.RunDir, directoryName)),
		pods:    map[pod.Name]*podManifests{},
	}
	for i := range stored {
		name := stored[i].Name
		s.pods[name] = &podManifests{unsynced: s.staged.readManifests(name)}
		s.pods[name].setRecord(&stored[i], stored[i].ListHistory())
	}
	names := slices.Collect(maps.Keys(s.pods))
	s.durable.removePodsExcept(names)
	s.staged.removePodsExcept(names)
	return s
}

// setRecord updates m from a saved record and its history entries.
func (m *podManifests) setRecord(record *lifecycle.Record, entries []pod.HistoryEntry) {
	m.referenced = make([]pod.Hash, len(entries))
	m.progressing = nil
	for i, entry := range entries {
		m.referenced[i] = entry.ManifestHash
		if entry.Result == pod.ResultProgressing {
			m.progressing = append(m.progressing, entry.ManifestHash)
		}
	}
	inRecord := collectManifests(record)
	maps.DeleteFunc(inRecord, m.isUnreferenced)
	for hash, text := range inRecord {
		if _, isKnown := m.inRecord[hash]; !isKnown {
			m.unsynced[hash] = text
		}
	}
	m.inRecord = inRecord
	maps.DeleteFunc(m.unsynced, m.isUnreferenced)
}

// isDueForSync is false while the record holds the manifest of a revision in progress. Writing that one would compete with
// the launches of other pods.
func (m *podManifests) isDueForSync(hash pod.Hash) bool {
	_, isInRecord := m.inRecord[hash]
	return !isInRecord || !slices.Contains(m.progressing, hash)
}

func (m *podManifests) isUnreferenced(hash pod.Hash, _ string) bool {
	return !slices.Contains(m.referenced, hash)
}

// collectManifests returns the manifests of the revisions of record.
func collectManifests(record *lifecycle.Record) manifestSet {
	manifests := manifestSet{}
	for _, revision := range record.ListRevisions() {
		manifests[revision.IntentHash] = revision.Manifest
	}
	return manifests
}

// Save saves record, after it has preserved the manifests that only the previous record holds.
func (s *Store) Save(record *lifecycle.Record) error {
	entries := record.ListHistory()
	s.preserveDroppedManifests(record, entries)
	if err := s.records.Save(record); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods[record.Name] == nil {
		s.pods[record.Name] = &podManifests{unsynced: manifestSet{}}
	}
	s.pods[record.Name].setRecord(record, entries)
	return nil
}

// preserveDroppedManifests writes the unsynced manifests that entries refer to and that record no longer holds. There are
// none unless the disk is full or a revision is replaced before the next SyncAll.
func (s *Store) preserveDroppedManifests(record *lifecycle.Record, entries []pod.HistoryEntry) {
	inNewRecord := collectManifests(record)
	dropped := s.selectUnsynced(record.Name, func(m *podManifests, hash pod.Hash) bool {
		_, wasInRecord := m.inRecord[hash]
		_, isInRecord := inNewRecord[hash]
		return wasInRecord && !isInRecord
	})
	// After an error the manifest stays in memory, and SyncAll retries the write and reports the error.
	for _, entry := range entries {
		text, isDropped := dropped[entry.ManifestHash]
		if !isDropped {
			continue
		}
		_ = s.staged.writeManifest(record.Name, entry.ManifestHash, text)
		if entry.Result == pod.ResultProven || entry.Result == pod.ResultSucceeded {
			_ = s.syncManifests(record.Name, manifestSet{entry.ManifestHash: text})
		}
	}
}

// selectUnsynced returns a copy of those unsynced manifests of a pod for which isSelected returns true.
func (s *Store) selectUnsynced(name pod.Name, isSelected func(*podManifests, pod.Hash) bool) manifestSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.pods[name]
	if m == nil {
		return nil
	}
	selected := maps.Clone(m.unsynced)
	maps.DeleteFunc(selected, func(hash pod.Hash, _ string) bool { return !isSelected(m, hash) })
	return selected
}

// ReadManifest returns the manifest that has the given hash, after it has verified that hash.
func (s *Store) ReadManifest(name pod.Name, hash pod.Hash) (string, error) {
	if text, isInMemory := s.findInMemory(name, hash); isInMemory {
		return text, nil
	}
	return s.durable.readManifest(name, hash)
}

func (s *Store) findInMemory(name pod.Name, hash pod.Hash) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.pods[name]
	if m == nil {
		return "", false
	}
	if text, exists := m.inRecord[hash]; exists {
		return text, true
	}
	text, exists := m.unsynced[hash]
	return text, exists
}

// Delete removes the pod's record, and then its manifests. If it is interrupted, Open removes the manifests.
func (s *Store) Delete(name pod.Name) error {
	if err := s.records.Delete(name); err != nil {
		return err
	}
	s.durableMu.Lock()
	defer s.durableMu.Unlock()
	s.mu.Lock()
	delete(s.pods, name)
	s.mu.Unlock()
	if err := errors.Join(s.durable.removePod(name), s.staged.removePod(name)); err != nil {
		return fmt.Errorf("delete the history of pod %s: %w", name, err)
	}
	return nil
}
