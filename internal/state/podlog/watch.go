package podlog

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/platform/dirwatch"
	"berth/internal/pod"
)

// Watcher reports which pod's logs have changed. One Watcher can serve any number of Readers.
type Watcher struct {
	root      string
	podFilter pod.Name
	dirs      *dirwatch.Watcher
}

// NewWatcher watches the logs of the pod podFilter or, if that is empty, of all existing and future pods.
func NewWatcher(root string, podFilter pod.Name) (*Watcher, error) {
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	dirs, err := dirwatch.New(root)
	if err != nil {
		return nil, err
	}
	w := &Watcher{root: filepath.Clean(root), podFilter: podFilter, dirs: dirs}
	if err := w.watchAllPods(); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// Wait blocks until a log may have been created, appended to or deleted. It returns the pod's name, or "" if any pod's
// logs may have changed.
func (w *Watcher) Wait(ctx context.Context) (pod.Name, error) {
	path, err := w.dirs.Wait(ctx)
	switch dir := filepath.Dir(path); {
	case err != nil:
		return "", err
	case path == "" || path == w.root:
		return "", w.watchAllPods()
	case dir == w.root:
		name := pod.Name(filepath.Base(path))
		return name, w.watchPod(name)
	default:
		return pod.Name(filepath.Base(dir)), nil
	}
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.dirs.Close() }

func (w *Watcher) watchAllPods() error {
	names, err := ListPods(w.root)
	for _, name := range names {
		err = errors.Join(err, w.watchPod(name))
	}
	return err
}

func (w *Watcher) watchPod(name pod.Name) error {
	if w.podFilter != "" && name != w.podFilter {
		return nil
	}
	if err := w.dirs.Add(getPodDir(w.root, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
