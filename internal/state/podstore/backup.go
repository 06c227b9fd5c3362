package podstore

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// saveBackup replaces the backup of a pod's record. If that fails it deletes the backup, so that a stale one is never restored.
func (s *Store) saveBackup(name pod.Name, content []byte) {
	if err := replaceRecordFile(s.backupDir, name, content); err != nil {
		_ = fsutil.RemoveAll(buildRecordPath(s.backupDir, name))
	}
}

// restoreBackups adds to scan the backup of each record that is missing or corrupt, and returns the names of those pods. If
// isStateNew is set, the user has emptied the state directory, so only pods that still have a run are restored.
func (s *Store) restoreBackups(paths layout.Layout, scan *scanResult, isStateNew bool) (restored []pod.Name) {
	// After an error in either call, fewer records are restored.
	fileNames, _ := fsutil.ListNames(s.backupDir)
	runs, _ := layout.ListRuns(paths.BundlesDir())
	for _, fileName := range fileNames {
		path := filepath.Join(s.backupDir, fileName)
		record, content, err := readRecordFile(path)
		if err != nil || strings.HasPrefix(fileName, ".") {
			_ = fsutil.RemoveAll(path)
			continue
		}
		loaded, isLoaded := scan.records[record.Name]
		// The durable record is stale if the staged one is lost.
		isStale := scan.readErrors[buildRecordPath(s.stagingDir, record.Name)] != nil || loaded.LastRunNumber < record.LastRunNumber
		hasRun := slices.ContainsFunc(runs, func(run pod.RunID) bool { return run.Pod == record.Name })
		switch {
		case isLoaded && !isStale:
		case isStateNew && !hasRun:
			_ = fsutil.RemoveAll(path)
		default:
			scan.records[record.Name] = *record
			scan.contents[record.Name] = content
			restored = append(restored, record.Name)
		}
	}
	return restored
}

// describeRestore returns the error that reports a restored record. corruptErr is nil if its file was missing.
func (s *Store) describeRestore(name pod.Name, corruptErr error) error {
	if corruptErr == nil {
		corruptErr = fmt.Errorf("record %s is missing", buildRecordPath(s.durableDir, name))
	}
	return fmt.Errorf("%w; it was restored from its backup", corruptErr)
}
