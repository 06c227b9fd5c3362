package image

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"berth/internal/api/usageapi"
	"berth/internal/platform/fsutil"
)

// unreferencedLayersName names the layers that no image references.
const unreferencedLayersName = "layers of unfinished pulls"

// ListStoredItems returns one item per image, with its layers in order, and one for the layers that no image references.
func (s *Store) ListStoredItems() ([]usageapi.StoredItem, error) {
	if err := s.lockAndLoadIndex(); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	var items []usageapi.StoredItem
	unreferencedLayers := maps.Clone(s.index.Layers)
	for _, digest := range slices.Sorted(maps.Keys(s.index.Images)) {
		layerKeys := s.index.Images[digest].LayerKeys
		items = append(items, s.newStoredItemLocked(s.index.formatImageName(digest), digest, layerKeys))
		for _, key := range layerKeys {
			delete(unreferencedLayers, key)
		}
	}
	if len(unreferencedLayers) > 0 {
		items = append(items, s.newStoredItemLocked(unreferencedLayersName, "", slices.Sorted(maps.Keys(unreferencedLayers))))
	}
	return items, nil
}

func (s *Store) newStoredItemLocked(name, digest string, layerKeys []string) usageapi.StoredItem {
	item := usageapi.StoredItem{Kind: usageapi.KindImage, Name: name, Digest: digest, IsImmutable: true}
	for index, key := range layerKeys {
		if layer := s.index.Layers[key]; layer != nil && slices.Index(layerKeys, key) == index {
			item.Paths = append(item.Paths, filepath.Join(s.layerDir, layer.Dir))
		}
	}
	return item
}

// MeasureUnusedLayers replaces the size that a pull estimated with the allocated size, in each layer that no image in
// inUseDigests has. Prune then reports what it frees. A layer is walked at most once while the Store is open.
func (s *Store) MeasureUnusedLayers(ctx context.Context, inUseDigests []string) error {
	if err := s.lockAndLoadIndex(); err != nil {
		return err
	}
	layers := maps.Clone(s.index.Layers)
	maps.DeleteFunc(layers, func(_ string, layer *layerRecord) bool { return layer.isMeasured })
	for _, digest := range inUseDigests {
		if record := s.index.Images[digest]; record != nil {
			maps.DeleteFunc(layers, func(key string, _ *layerRecord) bool { return slices.Contains(record.LayerKeys, key) })
		}
	}
	s.mu.Unlock()
	if len(layers) == 0 {
		return nil
	}
	meter := fsutil.NewUsageMeter(s.layerDir)
	for _, layer := range layers {
		if usage := meter.Measure(ctx, filepath.Join(s.layerDir, layer.Dir)); !usage.IsIncomplete {
			s.mu.Lock()
			layer.Bytes = usage.AllocatedBytes
			layer.isMeasured = true
			s.mu.Unlock()
		}
	}
	return ctx.Err()
}
