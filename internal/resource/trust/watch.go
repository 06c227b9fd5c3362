package trust

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"
)

// Watch calls onChange whenever Generation changes, and once at the start to cover changes made before the watch began.
// It returns when ctx is done, or immediately if no trust file is configured.
func (p *Policy) Watch(ctx context.Context, onChange func()) error {
	if p.listPaths() == [3]string{} {
		return nil
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch trust files: %w", err)
	}
	defer watcher.Close()
	for lastGeneration := ""; ; {
		files := p.updateWatches(watcher)
		if generation := p.Generation(); generation != lastGeneration {
			lastGeneration = generation
			onChange()
		}
		for relevant := false; !relevant; {
			select {
			case <-ctx.Done():
				return nil
			case <-watcher.Errors: //nolint:errcheck // events may have been lost, so read the files again
				relevant = true
			case event := <-watcher.Events:
				relevant = event.Op != fsnotify.Write || slices.Contains(files, event.Name)
			}
		}
	}
}

// updateWatches watches the nearest existing ancestor directory of each trust file and of its symbolic link target, and
// returns the paths of those files. A watch on the file itself would miss its replacement by rename.
func (p *Policy) updateWatches(watcher *fsnotify.Watcher) (files []string) {
	for _, path := range p.listPaths() {
		if path == "" {
			continue
		}
		files = append(files, filepath.Clean(path))
		if target, err := filepath.EvalSymlinks(path); err == nil {
			files = append(files, target)
		}
	}
	for _, file := range files {
		dir := filepath.Dir(file)
		for watcher.Add(dir) != nil && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
	}
	return files
}
