package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"berth/internal/platform/fsutil"
)

// PruneOptions sets the targets of Prune. A zero field sets no target.
type PruneOptions struct {
	// MaxBytes is the maximum total size of the stored layers.
	MaxBytes int64
	// MinFreeBytes is the minimum free space on the store's filesystem.
	MinFreeBytes int64
	// All removes every image that is not in use.
	All bool
	// DryRun reports what would be removed and removes nothing.
	DryRun bool
	// OnRemove, if set, is called with the name of each removed image and the bytes freed. It must not call the Store.
	OnRemove func(name string, bytes int64)
}

// Prune removes unused images, least recently used first, until the targets in opts are met. It returns an estimate of
// the bytes freed. An image is in use if listInUse returns its digest, or if it was not yet released when listInUse was
// called. Layers that a pull in progress or a container uses are also kept.
func (s *Store) Prune(ctx context.Context, listInUse func() []string, opts PruneOptions) (freed int64, err error) {
	s.pruneMu.Lock()
	defer s.pruneMu.Unlock()
	if err := s.lockAndLoadIndex(); err != nil {
		return 0, err
	}
	releaseCountBefore := s.releaseCount
	s.mu.Unlock()
	inUseDigests := listInUse()

	removeOrphans := s.removeOrphans
	if opts.DryRun {
		removeOrphans = func(context.Context) error { return nil }
	}
	orphanErr := removeOrphans(ctx) // before measuring, because it may free enough space
	excess, err := s.MeasureExcess(opts)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	freed, err = s.evictImagesLocked(opts,
		func(digest string, record *imageRecord) bool {
			return record.refCount > 0 || record.lastRelease > releaseCountBefore || slices.Contains(inUseDigests, digest)
		},
		func(freed int64) bool { return !opts.All && freed >= excess })
	s.mu.Unlock()
	if err := errors.Join(err, orphanErr, removeOrphans(ctx)); err != nil {
		return freed, fmt.Errorf("prune images: %w", err)
	}
	return freed, nil
}

// MeasureExcess returns the bytes that must be freed to meet opts.MaxBytes and opts.MinFreeBytes, or 0 if both are met.
func (s *Store) MeasureExcess(opts PruneOptions) (int64, error) {
	space, err := fsutil.GetDiskSpace(s.layerDir)
	if err != nil {
		return 0, err
	}
	if err := s.lockAndLoadIndex(); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	excess := max(opts.MinFreeBytes-space.FreeBytes, 0)
	if opts.MaxBytes > 0 {
		excess = max(excess, s.index.sumLayerBytes()-opts.MaxBytes)
	}
	return excess, nil
}

func (idx index) sumLayerBytes() (total int64) {
	for _, layer := range idx.Layers {
		total += layer.Bytes
	}
	return total
}

// evictImagesLocked moves layers to the trash until isSatisfied returns true: first the layers that no image references,
// then those of the least recently used images. It writes no index file and so needs no free space; an index file may
// reference deleted layers. The caller must hold s.mu.
func (s *Store) evictImagesLocked(
	opts PruneOptions, isInUse func(digest string, record *imageRecord) bool, isSatisfied func(freed int64) bool,
) (freed int64, err error) {
	idx := s.index
	moveToTrash := s.moveToTrash
	if opts.DryRun {
		idx.Layers = maps.Clone(idx.Layers)
		idx.Images = maps.Clone(idx.Images)
		idx.Tags = maps.Clone(idx.Tags)
		moveToTrash = func(string) error { return nil }
	}
	var reportedBytes int64
	reportRemoval := func(name string) {
		if opts.OnRemove != nil {
			opts.OnRemove(name, freed-reportedBytes)
		}
		reportedBytes = freed
	}
	refCounts := maps.Clone(s.layerPinCounts)
	for _, record := range idx.Images {
		for _, key := range record.LayerKeys {
			refCounts[key]++
		}
	}
	listUsedLayers := sync.OnceValues(s.listUsedLayers)
	evictLayer := func(key string) {
		layer := idx.Layers[key]
		if layer == nil || refCounts[key] > 0 {
			return
		}
		if used, listErr := listUsedLayers(); listErr != nil || used[layer.Dir] {
			err = cmp.Or(listErr, err)
			return
		}
		if trashErr := moveToTrash(layer.Dir); trashErr != nil {
			err = trashErr
			return
		}
		delete(idx.Layers, key)
		freed += layer.Bytes
	}
	for key := range idx.Layers {
		if !isSatisfied(freed) {
			evictLayer(key)
		}
	}
	if freed > 0 {
		reportRemoval(unreferencedLayersName)
	}
	oldestFirst := slices.SortedFunc(maps.Keys(idx.Images), func(a, b string) int {
		return idx.Images[a].LastUsed.Compare(idx.Images[b].LastUsed)
	})
	for _, digest := range oldestFirst {
		record := idx.Images[digest]
		if isSatisfied(freed) || isInUse(digest, record) {
			continue
		}
		delete(idx.Images, digest)
		s.durableIndexDirty = s.durableIndexDirty || !opts.DryRun
		for _, key := range record.LayerKeys {
			refCounts[key]--
			evictLayer(key)
		}
		reportRemoval(idx.formatImageName(digest))
	}
	maps.DeleteFunc(idx.Tags, func(_, digest string) bool { return idx.Images[digest] == nil })
	return freed, err
}

// formatImageName returns the tags that resolve to digest, or digest if there are none.
func (idx index) formatImageName(digest string) string {
	tags := slices.DeleteFunc(slices.Sorted(maps.Keys(idx.Tags)), func(tag string) bool { return idx.Tags[tag] != digest })
	if len(tags) == 0 {
		return digest
	}
	return strings.Join(tags, ", ")
}
