package history

import (
	"errors"
	"fmt"
	"slices"

	"berth/internal/pod"
)

// Sync returns once the pod's last saved record is durable. It first writes the manifests that the record does not hold.
func (s *Store) Sync(name pod.Name) error {
	outsideRecord := s.selectUnsynced(name, func(m *podManifests, hash pod.Hash) bool {
		_, isInRecord := m.inRecord[hash]
		return !isInRecord
	})
	_ = s.syncManifests(name, outsideRecord) // SyncAll retries the write and reports the error.
	return s.records.Sync(name)
}

// SyncAll makes the manifests that are due durable, then every record, and then deletes the manifests that no record refers to.
func (s *Store) SyncAll() error {
	referenced := s.listReferenced()
	var errs []error
	for name := range referenced {
		errs = append(errs, s.syncManifests(name, s.selectUnsynced(name, (*podManifests).isDueForSync)))
	}
	if err := s.records.SyncAll(); err != nil {
		return errors.Join(append(errs, err)...)
	}
	for name, hashes := range referenced {
		errs = append(errs, s.trimManifests(name, hashes))
	}
	return errors.Join(errs...)
}

// listReferenced returns the hashes that the last saved record of each pod refers to.
func (s *Store) listReferenced() map[pod.Name][]pod.Hash {
	s.mu.Lock()
	defer s.mu.Unlock()
	referenced := make(map[pod.Name][]pod.Hash, len(s.pods))
	for name, m := range s.pods {
		referenced[name] = m.referenced
	}
	return referenced
}

// syncManifests makes manifests durable, and removes their staged copies.
func (s *Store) syncManifests(name pod.Name, manifests manifestSet) error {
	var errs []error
	for hash, text := range manifests {
		if err := s.syncManifest(name, hash, text); err != nil {
			errs = append(errs, fmt.Errorf("store manifest %s in the history of pod %s: %w", hash.Short(), name, err))
		}
	}
	return errors.Join(errs...)
}

func (s *Store) syncManifest(name pod.Name, hash pod.Hash, text string) error {
	s.durableMu.Lock()
	defer s.durableMu.Unlock()
	s.mu.Lock()
	m := s.pods[name]
	s.mu.Unlock()
	if m == nil {
		return nil // The pod was deleted.
	}
	if err := s.durable.writeManifestDurably(name, hash, text); err != nil {
		return err
	}
	s.mu.Lock()
	delete(m.unsynced, hash)
	s.mu.Unlock()
	return s.staged.removeManifest(name, hash)
}

// trimManifests deletes the pod's manifests except durableHashes, which a durable record refers to, and those that the last
// saved record refers to.
func (s *Store) trimManifests(name pod.Name, durableHashes []pod.Hash) error {
	s.durableMu.Lock()
	defer s.durableMu.Unlock()
	s.mu.Lock()
	m := s.pods[name]
	if m == nil || m.trimmedTo != nil && slices.Equal(m.trimmedTo, durableHashes) {
		s.mu.Unlock()
		return nil
	}
	retained := slices.Concat(durableHashes, m.referenced)
	s.mu.Unlock()
	if err := errors.Join(s.durable.removeManifestsExcept(name, retained), s.staged.removeManifestsExcept(name, retained)); err != nil {
		return fmt.Errorf("trim the history of pod %s: %w", name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m.trimmedTo = durableHashes
	return nil
}
