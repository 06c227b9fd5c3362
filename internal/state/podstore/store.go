// Package podstore persists pod records. docs/design/state.md describes the format.
//
// A record is written in two steps, each of which replaces a file atomically. Save stages it in the run directory, which
// is fast, needs no disk space and survives an agent crash. Sync, called directly or by RunSyncLoop, then writes it
// durably to the state directory. A backup in the run directory replaces a record that is deleted or corrupt.
package podstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/diskreserve"
)

const (
	// syncDebounce coalesces the saves of a launch into one write after the launch.
	syncDebounce = 100 * time.Millisecond
	// maxSyncDelay bounds the delay if saves keep arriving within syncDebounce.
	maxSyncDelay      = 2 * time.Second
	syncRetryInterval = 5 * time.Second
)

// Store holds the records of one agent. Calls for the same pod must not be concurrent.
type Store struct {
	durableDir, stagingDir, backupDir string
	reserve                           diskreserve.Reserve
	recordSaved                       syncutil.Notifier
	// durableMu is held while a file in durableDir is written or removed.
	durableMu sync.Mutex

	mu sync.Mutex
	// dirty has the encoded records that are not yet durable. Each Save stores a new pointer.
	dirty map[pod.Name]*[]byte
}

// Save stages record, so that it survives an agent crash, and schedules a durable write.
func (s *Store) Save(record *lifecycle.Record) error {
	content, err := json.Marshal(envelope{Format: FormatVersion, Record: record})
	if err != nil {
		return fmt.Errorf("encode record of pod %s: %w", record.Name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := replaceRecordFile(s.stagingDir, record.Name, content); err != nil {
		return fmt.Errorf("save record of pod %s: %w", record.Name, err)
	}
	s.saveBackup(record.Name, content)
	s.markDirty(record.Name, content)
	return nil
}

// replaceRecordFile also creates dir, which may have been deleted.
func replaceRecordFile(dir string, name pod.Name, content []byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return fsutil.ReplaceFile(buildRecordPath(dir, name), content)
}

func (s *Store) markDirty(name pod.Name, content []byte) {
	s.dirty[name] = &content
	s.recordSaved.Notify()
}

// Sync returns once the pod's last saved record is durable. On a full disk it uses the reserve.
func (s *Store) Sync(name pod.Name) error {
	return s.syncRecord(name, func(path string, content []byte) error {
		err := writeDurableFile(path, content)
		if errors.Is(err, syscall.ENOSPC) && s.reserve.WriteFileDurable(path, content) == nil {
			return nil
		}
		return err
	})
}

func writeDurableFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return fsutil.WriteFileDurable(path, content, 0o600)
}

func (s *Store) syncRecord(name pod.Name, writeFile func(path string, content []byte) error) error {
	s.durableMu.Lock()
	defer s.durableMu.Unlock()
	s.mu.Lock()
	content := s.dirty[name]
	s.mu.Unlock()
	if content == nil {
		return nil
	}
	if err := writeFile(buildRecordPath(s.durableDir, name), *content); err != nil {
		return fmt.Errorf("sync record of pod %s to disk: %w", name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dirty[name] != content {
		return nil // saved again during the write
	}
	delete(s.dirty, name)
	return fsutil.RemoveAll(buildRecordPath(s.stagingDir, name))
}

// SyncAll makes every saved record durable. It does not use the reserve, because nothing waits for it.
func (s *Store) SyncAll() error {
	s.mu.Lock()
	names := slices.Collect(maps.Keys(s.dirty))
	s.mu.Unlock()
	var errs []error
	for _, name := range names {
		errs = append(errs, s.syncRecord(name, writeDurableFile))
	}
	return errors.Join(errs...)
}

// RunSyncLoop calls SyncAll after saves, until ctx is done. It passes each call to track, which records its metrics.
func (s *Store) RunSyncLoop(ctx context.Context, track func(func() error) error) {
	var debounce, deadline <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.recordSaved:
			debounce = time.After(syncDebounce)
			if deadline == nil {
				deadline = time.After(maxSyncDelay)
			}
			continue
		case <-debounce:
		case <-deadline:
		}
		debounce = nil
		deadline = nil
		if err := track(s.SyncAll); err != nil {
			deadline = time.After(syncRetryInterval)
		}
	}
}

// Delete durably removes the pod's record, including a corrupt one.
func (s *Store) Delete(name pod.Name) error {
	s.durableMu.Lock()
	defer s.durableMu.Unlock()
	s.mu.Lock()
	delete(s.dirty, name)
	s.mu.Unlock()
	durablePath := buildRecordPath(s.durableDir, name)
	return errors.Join(
		fsutil.RemoveAll(buildRecordPath(s.backupDir, name)),
		fsutil.RemoveAll(durablePath),
		fsutil.RemoveAll(durablePath+corruptSuffix),
		fsutil.RemoveAll(buildRecordPath(s.stagingDir, name)),
		os.MkdirAll(s.durableDir, 0o700),
		fsutil.SyncDir(s.durableDir),
	)
}
