package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"berth/internal/cli/cmdutil"
	"berth/internal/intent/manifest"
	"berth/internal/metadata/emulator"
	"berth/internal/platform/dirwatch"
	"berth/internal/pod"
)

const (
	// debounceDelay is the time without file system events after which the files are read.
	debounceDelay = 30 * time.Millisecond
	// saveGracePeriod is the time for which a missing or empty file is treated as an editor's incomplete save.
	saveGracePeriod = 400 * time.Millisecond
)

// fileSyncer mirrors each manifest file to one metadata key.
type fileSyncer struct {
	files   []*syncedFile
	loader  *projectLoader
	server  *emulator.Server
	console *console
	watcher *dirwatch.Watcher
	// watchedPaths contains the paths whose events trigger a sync. The watcher reports "" if the changed path is unknown.
	watchedPaths map[string]bool
	// watchedDirs contains the embedded directories, in which an event for any entry triggers a sync.
	watchedDirs map[string]bool
	// onResave is called for a file that was saved with no change of its meaning.
	onResave func(pod.Name)
}

type syncedFile struct {
	// displayName is the command line argument, and path is its absolute form.
	displayName string
	path        string
	// key is the metadata key that is currently set from the file, or "" if there is none.
	key string
	// mainPath is the file that was last read. It differs from displayName if that is the directory of a Compose project.
	mainPath string
	// project is the last valid Compose project that was read, or nil. inputPaths are the files and directories that it needs.
	project    *cmdutil.ManifestFile
	inputPaths []string
	// content is the bytes of the file from which key was set, or the value of its Compose project.
	content string
	// modifiedAt is the file's modification time when it was last read.
	modifiedAt time.Time
}

// newFileSyncer sets the key of each file in paths. An unusable file is an error here; in later syncs it is only reported.
func newFileSyncer(paths []string, loader *projectLoader, server *emulator.Server, console *console) (*fileSyncer, error) {
	syncer := &fileSyncer{loader: loader, server: server, console: console, onResave: func(pod.Name) {}}
	for _, path := range paths {
		absolutePath, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(syncer.files, func(file *syncedFile) bool { return file.path == absolutePath }) {
			syncer.files = append(syncer.files, &syncedFile{displayName: path, path: absolutePath})
		}
	}
	watcher, err := dirwatch.New(filepath.Dir(syncer.files[0].path))
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", syncer.files[0].displayName, err)
	}
	syncer.watcher = watcher
	syncer.updateWatches()
	for _, file := range syncer.files {
		content, _, err := syncer.readContent(file)
		if err == nil {
			err = syncer.setKey(file, content)
		}
		if err != nil {
			syncer.Close()
			return nil, err
		}
	}
	return syncer, nil
}

// Close releases the file system watcher.
func (s *fileSyncer) Close() { _ = s.watcher.Close() }

// updateWatches watches the directory of each file, because editors replace files by renaming, and that directory's
// parent, to detect a recreated directory. It does the same for the target of a symbolic link.
func (s *fileSyncer) updateWatches() {
	s.watchedPaths = map[string]bool{"": true}
	s.watchedDirs = map[string]bool{}
	for _, file := range s.files {
		paths := append([]string{file.path}, file.inputPaths...)
		for _, path := range paths {
			if target, err := filepath.EvalSymlinks(path); err == nil {
				paths = append(paths, target)
			}
		}
		for _, path := range file.inputPaths {
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				s.watchedDirs[path] = true
				_ = s.watcher.Add(path) // The directory may have been deleted since.
			}
		}
		for _, path := range paths {
			for _, entry := range []string{filepath.Dir(path), path} {
				s.watchedPaths[entry] = true
				_ = s.watcher.Add(filepath.Dir(entry)) // The directory may be missing temporarily.
			}
		}
	}
}

// watchFiles syncs the files after each change, until ctx is done.
func (s *fileSyncer) watchFiles(ctx context.Context) error {
	for {
		if err := s.waitForChange(ctx); err != nil {
			return err
		}
		if err := s.syncWhenIdle(ctx); err != nil {
			return err
		}
	}
}

// syncWhenIdle syncs the files after debounceDelay without an event. If a file is missing or empty, it syncs again after
// a further saveGracePeriod without an event.
func (s *fileSyncer) syncWhenIdle(ctx context.Context) error {
	delay := debounceDelay
	for {
		delayCtx, cancel := context.WithTimeout(ctx, delay)
		err := s.waitForChange(delayCtx)
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			delay = debounceDelay
		case !errors.Is(err, context.DeadlineExceeded):
			return err
		case s.syncFiles(delay == saveGracePeriod):
			return nil
		default:
			delay = saveGracePeriod
		}
	}
}

// waitForChange blocks until an event occurs for one of watchedPaths.
func (s *fileSyncer) waitForChange(ctx context.Context) error {
	for {
		path, err := s.watcher.Wait(ctx)
		if err != nil || s.watchedPaths[path] || s.watchedDirs[filepath.Dir(path)] {
			return err
		}
	}
}

// syncFiles reads each file and updates its key. Unless force is true, it skips a missing or empty file, which an editor
// may still be saving, and returns false.
func (s *fileSyncer) syncFiles(force bool) (complete bool) {
	s.updateWatches()
	complete = true
	for _, file := range s.files {
		content, wasSaved, err := s.readContent(file)
		missing := errors.Is(err, fs.ErrNotExist)
		isUnchanged := err == nil && file.key != "" && content == file.content
		switch {
		case isUnchanged && wasSaved:
			s.reportResave(file)
		case isUnchanged, missing && file.key == "":
			// The key is up to date.
		case content == "" && !force:
			complete = false
		case missing:
			s.console.printNotice("%s was deleted; removing %s", file.displayName, file.key)
			s.deleteKey(file)
		case err != nil:
			s.console.printNotice("%v", err)
		default:
			if err := s.setKey(file, content); err != nil {
				s.console.printNotice("%v", err)
			}
		}
	}
	return complete
}

// readContent returns the content of file, and whether its modification time has changed since the previous call.
func (s *fileSyncer) readContent(file *syncedFile) (content string, wasSaved bool, err error) {
	previousInputs := file.inputPaths
	content, err = s.loader.loadContent(file)
	if !slices.Equal(file.inputPaths, previousInputs) {
		// A new input may have changed before it was watched.
		s.updateWatches()
		content, err = s.loader.loadContent(file)
	}
	if info, statErr := os.Stat(file.mainPath); statErr == nil {
		wasSaved = !info.ModTime().Equal(file.modifiedAt)
		file.modifiedAt = info.ModTime()
	}
	return content, wasSaved, err
}

func (s *fileSyncer) reportResave(file *syncedFile) {
	if name, isPodKey := pod.NameFromKey(file.key); isPodKey {
		s.onResave(name)
	}
	parsed, _ := cmdutil.ParseManifest("", file.key, file.content) // an invalid application has nothing to retry
	for _, member := range parsed.Members {
		s.onResave(member.Name)
	}
}

// setKey sets the key of file to content. If the key has changed, it deletes the previous one.
func (s *fileSyncer) setKey(file *syncedFile, content string) error {
	key, value, err := file.computeKeyAndValue(content)
	if err != nil {
		return err
	}
	for _, other := range s.files {
		if other != file && other.key == key {
			return fmt.Errorf("%s and %s have the same key %s; rename one of the pods", other.displayName, file.displayName, key)
		}
	}
	if file.project != nil {
		s.console.addProject(*file.project)
	}
	if err := s.server.SetInstanceAttribute(key, value); err != nil {
		return fmt.Errorf("%s: %w", file.displayName, err)
	}
	isResave := key == file.key && haveSameMeaning(key, file.content, content)
	if key != file.key {
		s.deleteKey(file)
	}
	file.key = key
	file.content = content
	s.console.printNotice("set %s from %s", key, file.mainPath)
	if isResave {
		s.reportResave(file)
	}
	return nil
}

func (s *fileSyncer) deleteKey(file *syncedFile) {
	s.server.DeleteInstanceAttribute(file.key)
	file.key = ""
}

func (s *fileSyncer) deleteAllKeys() {
	for _, file := range s.files {
		s.deleteKey(file)
	}
}

// computeKeyAndValue returns the metadata entry for content. The agent reports an invalid manifest, so the only error is
// for content that is not text, which a metadata value cannot hold.
func (f *syncedFile) computeKeyAndValue(content string) (key, value string, err error) {
	if f.project != nil && content != "" {
		return f.project.Key, content, nil
	}
	parsed, err := cmdutil.ParseManifest(f.displayName, getKeyFromFileName(f.path), content)
	switch {
	case err == nil:
		return parsed.Key, parsed.Content, nil
	case parsed.Content == "" && content != "":
		return "", "", err
	}
	return selectKeyForInvalid(f.path, parsed.File, f.key), parsed.Content, nil
}

func getFileStem(path string) string {
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
}

// getKeyFromFileName returns the key after which the file at path is named, or "".
func getKeyFromFileName(path string) string {
	if kind := pod.ClassifyKey(getFileStem(path)).Kind; kind.HoldsManifest() || kind == pod.KeyKindApplication {
		return getFileStem(path)
	}
	return ""
}

// selectKeyForInvalid returns the metadata key for the file at path, which has the partial result parsed. It retains
// previousKey, because a different key would remove the running pod.
func selectKeyForInvalid(path string, parsed manifest.File, previousKey string) string {
	key := cmp.Or(parsed.Key, manifest.InferKey(""))
	stem := getFileStem(path)
	if _, err := pod.ParseName(stem); err == nil && !strings.Contains(stem, ".") && (parsed.HasDefaultKey || parsed.Key == "") {
		key = pod.KeyPodPrefix + stem
		if _, isApplication := pod.ApplicationFromKey(parsed.Key); isApplication {
			key = pod.KeyApplicationPrefix + stem
		}
	}
	return cmp.Or(previousKey, key)
}
