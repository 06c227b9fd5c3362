package image

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/platform/fileuse"
	"berth/internal/platform/fsutil"
)

const trashPrefix = "trash-"

// moveToTrash renames the layer directory name with trashPrefix. No valid index can reference the new name.
func (s *Store) moveToTrash(name string) error {
	err := os.Rename(filepath.Join(s.layerDir, name), filepath.Join(s.layerDir, trashPrefix+name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// listUsedLayers returns the set of names of the layer directories that containers use, whatever the index and the records say.
func (s *Store) listUsedLayers() (map[string]bool, error) {
	used, err := fileuse.ListMountedLayers()
	if s.opts.ListRunLayers != nil {
		for _, dir := range s.opts.ListRunLayers() {
			used[filepath.Base(dir)] = true
		}
	}
	return used, err
}

// listUnindexedLayers returns the names of the layer directories that neither the index nor a download references. It returns none
// in the boot in which the index was found corrupt.
func (s *Store) listUnindexedLayers() ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index.CorruptBootID != "" && s.index.CorruptBootID == s.opts.BootID {
		return nil, nil
	}
	referenced := maps.Clone(s.partialLayerDirs)
	for _, layer := range s.index.Layers {
		referenced[layer.Dir] = true
	}
	names, err := fsutil.ListNames(s.layerDir)
	return slices.DeleteFunc(names, func(name string) bool { return referenced[name] || strings.HasPrefix(name, trashPrefix) }), err
}

// trashOrphans moves the unindexed layer directories that no container uses to the trash.
func (s *Store) trashOrphans() error {
	names, err := s.listUnindexedLayers()
	if err != nil || len(names) == 0 {
		return err
	}
	used, err := s.listUsedLayers()
	if err != nil {
		return err
	}
	for _, name := range names {
		if !used[name] {
			err = errors.Join(err, s.moveToTrash(name))
		}
	}
	return err
}

// removeOrphans deletes orphaned and trashed layers and the index files of other boots. The caller must hold s.pruneMu.
func (s *Store) removeOrphans(ctx context.Context) error {
	err := s.trashOrphans()
	trash, _ := fs.Glob(os.DirFS(s.dir), "layers/"+trashPrefix+"*") // fails only for an invalid pattern
	bootIndexes, _ := fs.Glob(os.DirFS(s.dir), "*boot-*.json")      // also matches their temporary files
	if len(trash) > 0 {
		// The rename must be durable before any file is deleted. Otherwise a power failure could restore a partial layer
		// under a name that the durable index references.
		if err := fsutil.SyncDir(s.layerDir); err != nil {
			return err
		}
	}
	for _, name := range append(trash, bootIndexes...) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !strings.HasSuffix(name, filepath.Base(s.getBootIndexPath())) {
			err = errors.Join(err, fsutil.RemoveAll(filepath.Join(s.dir, name)))
		}
	}
	return err
}
