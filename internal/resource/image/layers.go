package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"berth/internal/resource/unpack"
)

const (
	// maxConcurrentLayers prevents one slow pull from using all of sharedBufferBytes.
	maxConcurrentLayers = 5

	progressInterval = 250 * time.Millisecond
)

// layerFetcher downloads the layers of one pull.
type layerFetcher struct {
	*Store
	session *session
	slot    reservedSlot
}

// fetchLayers downloads the layers that are missing from the store and returns the index key of every layer.
func (s *Store) fetchLayers(
	ctx context.Context, registrySession *session, layers []layerDescriptor, onProgress func(done, total int64),
) ([]string, error) {
	f := &layerFetcher{Store: s, session: registrySession, slot: make(reservedSlot, 1)}
	var missing []layerDescriptor
	var total int64
	for _, layer := range layers {
		isQueued := slices.ContainsFunc(missing, func(other layerDescriptor) bool { return other.digest == layer.digest })
		if key, _ := s.findLayer(layer); key == "" && !isQueued {
			missing = append(missing, layer)
			total += layer.size
		}
	}
	// Start the largest layer first, because it determines the duration of the pull.
	slices.SortStableFunc(missing, func(a, b layerDescriptor) int { return cmp.Compare(b.size, a.size) })
	counters := make([]atomic.Pointer[atomic.Int64], len(missing))
	result := make(chan error)
	go func() { result <- f.downloadConcurrently(ctx, missing, counters) }()

	reportProgress := func() {
		var done int64
		for i := range counters {
			if counter := counters[i].Load(); counter != nil {
				done += counter.Load()
			}
		}
		if onProgress != nil && total > 0 {
			onProgress(done, total)
		}
	}
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for {
		reportProgress()
		select {
		case <-ticker.C:
		case err := <-result:
			if err != nil {
				return nil, err
			}
			reportProgress()
			return f.downloadSequentially(ctx, layers)
		}
	}
}

// downloadConcurrently downloads layers in parallel. It skips a layer that has a hard link to a lower layer, which
// downloadSequentially then handles. counters[i] receives the progress counter of layers[i].
func (f *layerFetcher) downloadConcurrently(ctx context.Context, layers []layerDescriptor, counters []atomic.Pointer[atomic.Int64]) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentLayers)
	for i, layer := range layers {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := f.downloadOnce(groupCtx, layer, nil, &counters[i]); !errors.Is(err, unpack.ErrMissingLinkTarget) {
				return err
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), context.Cause(ctx))
}

// downloadSequentially returns the keys of layers, lowest first. A layer that is still missing has a hard link to a
// lower layer, so it is downloaded again with the directories of its lower layers.
func (f *layerFetcher) downloadSequentially(ctx context.Context, layers []layerDescriptor) ([]string, error) {
	keys := []string{}
	dirs := []string{} // not nil, so that downloadOnce stores the result under its chain key
	for _, layer := range layers {
		key, dir := f.findLayer(layer)
		if key == "" {
			if err := f.downloadOnce(ctx, layer, dirs, nil); err != nil {
				return nil, err
			}
			key, dir = f.findLayer(layer)
		}
		keys = append(keys, key)
		dirs = append(dirs, dir)
	}
	return keys, nil
}

// downloadOnce downloads layer, or joins a download of it from the same registry that is in progress. If lowerDirs is
// not nil, the result is valid only on top of those layers and is stored under its chain key.
func (f *layerFetcher) downloadOnce(
	ctx context.Context, layer layerDescriptor, lowerDirs []string, progressOut *atomic.Pointer[atomic.Int64],
) error {
	key := layer.getBlobKey()
	if lowerDirs != nil {
		key = layer.getChainKey()
	}
	operation := func(ctx context.Context, progress *atomic.Int64) (sessionKey, error) {
		release, err := f.memoryLimiter.reserveLayer(ctx, f.slot, layer)
		if err != nil {
			return f.session.key, err
		}
		defer release()
		if found, _ := f.findLayer(layer); found != "" {
			progress.Store(layer.size)
			return f.session.key, nil
		}
		return f.session.key, f.downloadLayer(ctx, key, layer, lowerDirs, progress)
	}
	id := fmt.Sprintln(key, layer.size, f.session.repo.RegistryStr())
	ownerKey, err := f.downloads.runShared(ctx, id, progressOut, operation)
	if err != nil && ctx.Err() == nil && ownerKey != f.session.key {
		// The shared download used another repository or credential, so retry with this session.
		_, err = f.downloads.runShared(ctx, id+string(f.session.key), progressOut, operation)
	}
	if err != nil {
		return fmt.Errorf("layer %.19s: %w", layer.digest, err)
	}
	return nil
}

// findLayer returns the key and directory of layer, or empty strings if it is not stored.
func (s *Store) findLayer(layer layerDescriptor) (key, dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range layer.listKeys() {
		if dir, ok := s.lookupLayerLocked(key); ok {
			return key, dir
		}
	}
	return "", ""
}

// appendParentsLayer appends the key of a generated layer to keys, which are those of layers, if the image needs one to
// restore the attributes of directories that its upper layers only imply.
func (s *Store) appendParentsLayer(ctx context.Context, keys []string, layers []layerDescriptor) ([]string, error) {
	var dirs []string
	for _, layer := range layers {
		_, dir := s.findLayer(layer)
		dirs = append(dirs, dir)
	}
	archive, err := unpack.BuildParentsLayer(dirs)
	if err != nil || archive == nil {
		return keys, err
	}
	key := layers[len(layers)-1].getParentsKey()
	return append(keys, key), s.storeLayer(key, func(dir string) (unpack.LayerInfo, error) {
		return unpack.ExtractLayer(ctx, bytes.NewReader(archive), dir, unpack.LayerOptions{})
	})
}
