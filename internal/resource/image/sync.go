package image

import (
	"context"
	"encoding/json"
	"fmt"

	"berth/internal/platform/fsutil"
)

// Sync makes all completed pulls durable and removes orphans left by a crash. Call it after a pod has launched. It
// returns immediately if the durable index is up to date.
func (s *Store) Sync(ctx context.Context) error {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.lockAndLoadIndex(); err != nil {
		return err
	}
	if !s.durableIndexDirty {
		s.mu.Unlock()
		return nil
	}
	var unsyncedLayers []*layerRecord
	for _, layer := range s.index.Layers {
		if !layer.synced {
			unsyncedLayers = append(unsyncedLayers, layer)
		}
	}
	data, err := json.Marshal(s.index)
	s.durableIndexDirty = false
	s.mu.Unlock()

	if err == nil && len(unsyncedLayers) > 0 {
		err = fsutil.SyncTree(s.layerDir)
	}
	if err == nil {
		err = fsutil.WriteFileDurable(s.getDurableIndexPath(), data, 0o600)
	}

	s.mu.Lock()
	for _, layer := range unsyncedLayers {
		layer.synced = err == nil
	}
	s.durableIndexDirty = s.durableIndexDirty || err != nil
	s.mu.Unlock()
	if err != nil {
		return fmt.Errorf("sync images: %w", err)
	}
	s.pruneMu.Lock()
	defer s.pruneMu.Unlock()
	return s.removeOrphans(ctx)
}
