package artifact

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"berth/internal/platform/fileuse"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// reference protects an installation from Prune until a listInUse function returns its digest.
type reference struct {
	refCount int
	// lastRelease is the value of Store.releaseCount after the last Release.
	lastRelease uint64
}

// acquireReferenceLocked returns the installation for e and increments its reference count. The caller must hold s.mu.
func (s *Store) acquireReferenceLocked(e entry) Installation {
	ref := s.references[e.dir]
	if ref == nil {
		ref = &reference{}
		s.references[e.dir] = ref
	}
	ref.refCount++
	release := sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.releaseCount++
		ref.refCount--
		ref.lastRelease = s.releaseCount
	})
	return Installation{Dir: filepath.Join(e.dir, filesDir), Digest: digestPrefix + e.SHA256, Version: e.Version, release: release}
}

// PruneOptions sets the target of Prune. The zero value deletes every installation that is not in use.
type PruneOptions struct {
	// MaxBytes is the maximum total size of the installations.
	MaxBytes int64
	// MinFreeBytes is the minimum free space on the store's filesystem.
	MinFreeBytes int64
	// DryRun reports what would be deleted and deletes nothing.
	DryRun bool
	// OnRemove, if set, is called with the name and size of each deleted installation. It must not call the Store.
	OnRemove func(name string, bytes int64)
	// MeasureSizes walks the unused installations, and uses their allocated size instead of the recorded estimate.
	MeasureSizes bool
	// measuredBytes is keyed by directory.
	measuredBytes map[string]int64
}

// Prune deletes unused installations, least recently used first, until the targets in opts are met. It
// returns the bytes freed. An installation is in use if listInUse returns its digest, if it was not yet released when
// listInUse was called, or if a process uses one of its files.
func (s *Store) Prune(ctx context.Context, listInUse func() []string, opts PruneOptions) (int64, error) {
	s.mu.Lock()
	releaseCountBefore := s.releaseCount
	s.mu.Unlock()
	inUseDigests := listInUse()
	if opts.MeasureSizes {
		opts.measuredBytes = s.measureUnused(inUseDigests)
	}
	isUsedByProcess := newProcessCheck()
	return s.deleteEntries(ctx, "", opts, func(e entry) bool {
		ref := s.references[e.dir]
		// An entry without a record has only the beginning of its checksum.
		hasDigest := func(digest string) bool { return strings.HasPrefix(digest, digestPrefix+e.SHA256) }
		isReferenced := ref != nil && (ref.refCount > 0 || ref.lastRelease > releaseCountBefore)
		return isReferenced || slices.ContainsFunc(inUseDigests, hasDigest) || isUsedByProcess(e.dir)
	})
}

// newProcessCheck returns a function that reports whether a process uses a file in dir, or whether that is unknown. Its first call
// inspects the processes.
func newProcessCheck() func(dir string) bool {
	listOpenPaths := sync.OnceValues(fileuse.ListOpenPaths)
	return func(dir string) bool {
		paths, err := listOpenPaths()
		return err != nil || paths.HasPathWithin(dir)
	}
}

// listUnrecordedEntries returns the installations whose directory names start with prefix and whose records are unreadable.
func (s *Store) listUnrecordedEntries(prefix string) []entry {
	names, _ := fsutil.ListNames(s.dir) // listEntries reports the error.
	var entries []entry
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) || strings.HasPrefix(name, scratchPrefix) || len(name) < dirDigestLength {
			continue
		}
		if e, err := readEntry(filepath.Join(s.dir, name)); err != nil {
			e.record = record{Name: name, SHA256: name[len(name)-dirDigestLength:], Bytes: fsutil.GetTreeSize(e.dir)}
			entries = append(entries, e)
		}
	}
	return entries
}

// MeasureExcess returns the bytes that must be freed to meet opts.MaxBytes and opts.MinFreeBytes, or 0 if both are met.
func (s *Store) MeasureExcess(opts PruneOptions) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, err := s.listEntries("")
	if err != nil {
		return 0, err
	}
	return s.computeExcess(entries, opts)
}

// computeExcess is MeasureExcess for entries. If the free space cannot be read, the result covers only opts.MaxBytes.
func (s *Store) computeExcess(entries []entry, opts PruneOptions) (int64, error) {
	var totalBytes int64
	for _, e := range entries {
		totalBytes += e.Bytes
	}
	excess := max(totalBytes-opts.MaxBytes, 0)
	if opts.MinFreeBytes == 0 {
		return excess, nil
	}
	space, err := fsutil.GetDiskSpace(s.dir)
	if err != nil {
		return excess, err
	}
	return max(excess, opts.MinFreeBytes-space.FreeBytes), nil
}

// RemovePod deletes all installations of the pod, including those in use.
func (s *Store) RemovePod(ctx context.Context, name pod.Name) error {
	_, err := s.deleteEntries(ctx, string(name)+"@", PruneOptions{MaxBytes: -1}, func(entry) bool { return false })
	return err
}

func (s *Store) deleteEntries(ctx context.Context, prefix string, opts PruneOptions, isInUse func(entry) bool) (int64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	trash, freed, err := s.moveToTrash(prefix, opts, isInUse)
	if len(trash) > 0 {
		// The rename must be durable before any file is deleted. Otherwise a power failure could restore a partial
		// installation under its original name.
		if err := fsutil.SyncDir(s.dir); err != nil {
			return 0, fmt.Errorf("delete artifacts: %w", err)
		}
	}
	for _, dir := range trash {
		err = errors.Join(err, fsutil.RemoveAll(dir))
	}
	if err != nil {
		err = fmt.Errorf("delete artifacts: %w", err)
	}
	return freed, err
}

// moveToTrash renames the installations to be deleted and returns their new paths. Renaming needs no free space.
func (s *Store) moveToTrash(prefix string, opts PruneOptions, isInUse func(entry) bool) (trash []string, freed int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, err := s.listEntries(prefix)
	unrecorded := s.listUnrecordedEntries(prefix) // They cannot be reused, so they are deleted whatever the targets are.
	entries = slices.Concat(unrecorded, entries)
	for i := range entries {
		entries[i].Bytes = cmp.Or(opts.measuredBytes[entries[i].dir], entries[i].Bytes)
	}
	excess, spaceErr := s.computeExcess(entries, opts)
	err = errors.Join(err, spaceErr)
	for index, e := range entries {
		if freed >= excess && index >= len(unrecorded) || isInUse(e) {
			continue
		}
		if !opts.DryRun {
			trashDir := filepath.Join(s.dir, scratchPrefix+rand.Text())
			if entryErr := os.Rename(e.dir, trashDir); entryErr != nil {
				err = errors.Join(err, entryErr)
				continue
			}
			delete(s.references, e.dir)
			trash = append(trash, trashDir)
		}
		freed += e.Bytes
		if opts.OnRemove != nil {
			opts.OnRemove(e.Name, e.Bytes)
		}
	}
	return trash, freed, err
}
