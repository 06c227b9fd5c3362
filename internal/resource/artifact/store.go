package artifact

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"berth/internal/platform/fsutil"
)

const (
	filesDir      = "files"
	recordFile    = "record.json"
	scratchPrefix = ".scratch-"
	// dirDigestLength is the number of digits of the SHA-256 with which the name of an installation's directory ends.
	dirDigestLength = 32
)

// record is the metadata in recordFile, next to filesDir. The mtime of the file is the last use of the installation.
type record struct {
	// ID distinguishes repeated extractions of the same archive.
	ID      string `json:"id"`
	SHA256  string `json:"sha256"`
	Version string `json:"version,omitempty"`
	// Name is shown to users. It contains no credential.
	Name string `json:"name"`
	// VerificationHash is the result of hashVerificationSettings at the last verification.
	VerificationHash string `json:"checks,omitempty"`
	Bytes            int64  `json:"bytes"`
	// UnsyncedBootID is the boot that extracted the files, which are valid only in that boot. Sync clears it.
	UnsyncedBootID string `json:"boot,omitempty"`
}

type entry struct {
	record
	dir      string
	lastUsed time.Time
}

// Open creates dir if needed and deletes the installations that a crash or a power failure left incomplete. The users
// of all pods need search permission on the ancestors of dir. It also succeeds on a full or read-only disk.
func Open(dir string, opts Options) (*Store, error) {
	if opts.BootID == "" {
		return nil, errors.New("open artifact store: Options.BootID is empty")
	}
	s := &Store{dir: dir, opts: opts, references: map[string]*reference{}}
	_ = s.createStoreDir() // createScratchDir tries again, and reports the error.
	names, err := fsutil.ListNames(dir)
	if err != nil {
		return nil, fmt.Errorf("open artifact store: %w", err)
	}
	for _, name := range names {
		// An installation without a readable record may be running, so it is left to Prune.
		e, err := readEntry(filepath.Join(dir, name))
		if (err != nil || s.isIntact(e)) && !strings.HasPrefix(name, scratchPrefix) {
			continue
		}
		if err := fsutil.RemoveAll(e.dir); err != nil {
			opts.Logger.Warn("failed to delete incomplete installation", "error", err)
		}
	}
	return s, nil
}

func (s *Store) createStoreDir() error {
	return errors.Join(os.MkdirAll(s.dir, 0o711), os.Chmod(s.dir, 0o711))
}

func readEntry(dir string) (entry, error) {
	e := entry{dir: dir}
	info, err := os.Stat(filepath.Join(dir, recordFile))
	if err != nil {
		return e, err
	}
	e.lastUsed = info.ModTime()
	e.record, err = fsutil.ReadJSON[record](filepath.Join(dir, recordFile))
	if err == nil && len(e.SHA256) < dirDigestLength {
		err = fmt.Errorf("record of %s has the invalid checksum %q", dir, e.SHA256)
	}
	return e, err
}

// saveRecord writes the record without fsync. If a power failure corrupts it, the next Install downloads the
// installation again.
func (e entry) saveRecord() error {
	path := filepath.Join(e.dir, recordFile)
	if err := fsutil.ReplaceJSON(path, e.record); err != nil {
		return err
	}
	return os.Chtimes(path, e.lastUsed, e.lastUsed)
}

// listEntries returns the intact installations whose directory names start with prefix, least recently used first.
func (s *Store) listEntries(prefix string) ([]entry, error) {
	names, err := fsutil.ListNames(s.dir)
	var entries []entry
	for _, name := range names {
		if strings.HasPrefix(name, prefix) && !strings.HasPrefix(name, scratchPrefix) {
			if e, err := readEntry(filepath.Join(s.dir, name)); err == nil && s.isIntact(e) {
				entries = append(entries, e)
			}
		}
	}
	slices.SortFunc(entries, func(artifact, f entry) int { return artifact.lastUsed.Compare(f.lastUsed) })
	return entries, err
}

// findInstallation acquires the most recently used installation for req. An empty sum or verificationHash matches any.
func (s *Store) findInstallation(req InstallRequest, sum, verificationHash string) (Installation, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, _ := s.listEntries(computeDirPrefix(req)) // on error, the download that follows reports the failure
	for _, e := range slices.Backward(entries) {
		if (sum == "" || e.SHA256 == sum) && (verificationHash == "" || e.VerificationHash == verificationHash) && e.hasFiles() {
			_ = os.Chtimes(filepath.Join(e.dir, recordFile), time.Time{}, time.Now()) // a failure affects only the prune order
			return s.acquireReferenceLocked(e), true
		}
	}
	return Installation{}, false
}

// hasFiles returns false if filesDir was deleted externally.
func (e entry) hasFiles() bool {
	_, err := os.Lstat(filepath.Join(e.dir, filesDir))
	return err == nil
}

// createScratchDir creates a directory with mode 0700. The next Open deletes it.
func (s *Store) createScratchDir() (string, error) {
	if err := s.createStoreDir(); err != nil {
		return "", err
	}
	return os.MkdirTemp(s.dir, scratchPrefix)
}

// commitInstallation renames the verified scratchDir to its final path. An existing installation with the same checksum
// is kept instead, because a process may be running from it.
func (s *Store) commitInstallation(req InstallRequest, scratchDir string, newRecord record) (Installation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir := filepath.Join(s.dir, computeDirPrefix(req)+newRecord.SHA256[:dirDigestLength])
	existing, err := readEntry(dir)
	if err != nil && existing.hasFiles() && newProcessCheck()(dir) {
		existing.record = newRecord // Only the record is lost.
		err = nil
	}
	if e := existing; err == nil && e.hasFiles() && s.isIntact(e) {
		e.VerificationHash = newRecord.VerificationHash
		e.lastUsed = time.Now()
		if err := e.saveRecord(); err != nil {
			return Installation{}, err
		}
		return s.acquireReferenceLocked(e), nil
	}
	e := entry{newRecord, scratchDir, time.Now()}
	if err := errors.Join(e.saveRecord(), fsutil.RemoveAll(dir), os.Chmod(scratchDir, 0o711)); err != nil {
		return Installation{}, err
	}
	if err := os.Rename(scratchDir, dir); err != nil {
		return Installation{}, err
	}
	e.dir = dir
	return s.acquireReferenceLocked(e), nil
}

// Sync makes all installations durable, so that they remain valid after a reboot. It flushes nothing if none is new.
func (s *Store) Sync(ctx context.Context) error {
	s.mu.Lock()
	entries, err := s.listEntries("")
	s.mu.Unlock()
	for _, e := range entries {
		if e.UnsyncedBootID == "" || ctx.Err() != nil {
			continue
		}
		if entryErr := s.syncEntry(e.dir); !errors.Is(entryErr, fs.ErrNotExist) { // a concurrent Prune may have deleted it
			err = errors.Join(err, entryErr)
		}
	}
	if err := errors.Join(err, ctx.Err()); err != nil {
		return fmt.Errorf("sync artifacts: %w", err)
	}
	return nil
}

func (s *Store) syncEntry(dir string) error {
	synced, err := readEntry(dir)
	if err != nil {
		return err
	}
	if err := fsutil.SyncTree(dir); err != nil {
		return err
	}
	s.mu.Lock()
	e, err := readEntry(dir)
	if err == nil && e.ID == synced.ID {
		e.UnsyncedBootID = ""
		err = e.saveRecord()
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return fsutil.SyncTree(filepath.Join(dir, recordFile))
}

// isIntact returns false for an installation that was not synced before a reboot and may be corrupt.
func (s *Store) isIntact(e entry) bool {
	return e.UnsyncedBootID == "" || e.UnsyncedBootID == s.opts.BootID
}
