// Package dirwatch reports changes to the entries of directories. It may report spurious changes, but it misses no change
// that is made after the directory was added.
package dirwatch

import (
	"context"
	"errors"
	"fmt"

	"github.com/fsnotify/fsnotify"
)

// Watcher watches directories non-recursively.
type Watcher struct{ watcher *fsnotify.Watcher }

// New returns a Watcher that watches dir.
func New(dir string) (*Watcher, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", dir, err)
	}
	w := &Watcher{watcher}
	if err := w.Add(dir); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// Add watches dir too, until dir is deleted.
func (w *Watcher) Add(dir string) error {
	if err := w.watcher.Add(dir); err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	return nil
}

// Wait blocks until an entry changes and returns its path. It returns "" if any entry may have changed.
func (w *Watcher) Wait(ctx context.Context) (string, error) {
	select {
	case event, open := <-w.watcher.Events:
		if !open {
			return "", fsnotify.ErrClosed
		}
		return event.Name, nil
	case err := <-w.watcher.Errors:
		if errors.Is(err, fsnotify.ErrEventOverflow) {
			return "", nil
		}
		return "", err
	case <-startPollTimer():
		return "", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Close removes all watches.
func (w *Watcher) Close() error { return w.watcher.Close() }
