package podstore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/diskreserve"
	"berth/internal/state/layout"
)

// LoadResult is the state that Open read.
type LoadResult struct {
	Records []lifecycle.Record
	// Corrupt has the error for each pod whose record was corrupt or missing. Open has renamed a corrupt file. If the record was
	// restored from its backup, it is also in Records.
	Corrupt map[pod.Name]error
}

// Open reads all records. If any file has a newer format, it modifies no file and returns ErrNewerFormat.
func Open(paths layout.Layout) (*Store, LoadResult, error) {
	store := &Store{
		durableDir: paths.RecordsDir(), stagingDir: filepath.Join(paths.RunDir, "pods"),
		backupDir: filepath.Join(paths.RunDir, "pod-backups"), reserve: diskreserve.New(paths.StateDir),
		recordSaved: syncutil.NewNotifier(), dirty: map[pod.Name]*[]byte{},
	}
	formatPath := filepath.Join(paths.StateDir, "format.json")
	content, formatErr := os.ReadFile(formatPath)
	if formatErr == nil {
		formatErr = checkFormat(formatPath, content)
	}
	if errors.Is(formatErr, ErrNewerFormat) {
		return nil, LoadResult{}, formatErr
	}
	result, err := store.loadRecords(paths, errors.Is(formatErr, fs.ErrNotExist))
	if err != nil {
		return nil, LoadResult{}, err
	}
	if formatErr != nil {
		content, _ := json.Marshal(envelope{Format: FormatVersion}) // cannot fail for a number
		// Each record also has the version, so a failed write, as on a full disk, must not prevent the agent from starting.
		_ = os.WriteFile(formatPath, content, 0o600)
	}
	return store, result, nil
}

// scanResult accumulates the files that scanDirectory finds.
type scanResult struct {
	records  map[pod.Name]lifecycle.Record
	contents map[pod.Name][]byte
	// readErrors is keyed by path.
	readErrors map[string]error
	// tempPaths are the temporary files of interrupted writes.
	tempPaths []string
}

// loadRecords reads both directories, restores backups, and then removes temporary files and renames corrupt ones.
func (s *Store) loadRecords(paths layout.Layout, isStateNew bool) (LoadResult, error) {
	scan := scanResult{records: map[pod.Name]lifecycle.Record{}, contents: map[pod.Name][]byte{}, readErrors: map[string]error{}}
	for _, dir := range []string{s.durableDir, s.stagingDir} { // a staged record overrides the durable one
		if err := s.scanDirectory(dir, &scan); err != nil {
			return LoadResult{}, err
		}
	}
	for _, path := range scan.tempPaths {
		_ = os.Remove(path) // retried at the next start
	}
	restored := s.restoreBackups(paths, &scan, isStateNew)
	result := LoadResult{Records: slices.Collect(maps.Values(scan.records)), Corrupt: map[pod.Name]error{}}
	for path, readErr := range scan.readErrors {
		renameErr := os.Rename(path, path+corruptSuffix)
		name, nameErr := parseRecordPath(path)
		if _, isLoaded := scan.records[name]; nameErr == nil && (!isLoaded || slices.Contains(restored, name)) {
			corruptErr := fmt.Errorf("record %s is corrupt and was renamed to %s: %w", path, filepath.Base(path)+corruptSuffix, readErr)
			result.Corrupt[name] = errors.Join(corruptErr, renameErr)
		}
	}
	for _, name := range restored {
		result.Corrupt[name] = s.describeRestore(name, result.Corrupt[name])
		_ = replaceRecordFile(s.stagingDir, name, scan.contents[name]) // The backup remains.
		s.markDirty(name, scan.contents[name])
	}
	for name, content := range scan.contents {
		s.saveBackup(name, content)
	}
	return result, nil
}

// scanDirectory creates dir if necessary and adds its files to scan. It marks staged records as dirty.
func (s *Store) scanDirectory(dir string, scan *scanResult) error {
	_ = os.MkdirAll(dir, 0o700) // The agent must also start on a full disk, and each write tries again.
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if strings.HasPrefix(entry.Name(), ".") {
			scan.tempPaths = append(scan.tempPaths, path)
			continue
		}
		if !strings.HasSuffix(path, recordSuffix) {
			continue
		}
		record, content, err := readRecordFile(path)
		if errors.Is(err, ErrNewerFormat) {
			return err
		}
		if err != nil {
			scan.readErrors[path] = err
			continue
		}
		if dir == s.stagingDir {
			s.markDirty(record.Name, content)
		}
		scan.records[record.Name] = *record
		scan.contents[record.Name] = content
	}
	return nil
}

func readRecordFile(path string) (*lifecycle.Record, []byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	record, err := decodeRecordFile(path, content)
	return record, content, err
}
