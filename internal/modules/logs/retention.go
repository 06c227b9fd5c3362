package logs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/state/podlog"
)

const (
	// removalFlushTimeout is how long an outage of Cloud Logging delays the removal of a pod.
	removalFlushTimeout = 5 * time.Second
	// maxRemovedPods is the number of removed pods whose unexported logs are kept.
	maxRemovedPods = 20
)

// removalRecord is stored with the logs that outlive their pod. Its JSON form is stored.
type removalRecord struct {
	// LastRunNumber separates those logs from the logs of a later pod of the same name.
	LastRunNumber int       `json:"lastRun"`
	LogName       string    `json:"logName,omitempty"`
	Application   pod.Name  `json:"application,omitempty"`
	RemovedAt     time.Time `json:"removed"`
}

func (m *Module) getRemovalRecordPath(name pod.Name) string {
	return filepath.Join(m.logsDir, string(name), "removed.json")
}

func (m *Module) readRemovalRecord(name pod.Name) (removalRecord, error) {
	return fsutil.ReadJSON[removalRecord](m.getRemovalRecordPath(name))
}

// listUnsentRuns returns the runs of a pod that have unexported output, except neededRuns. It returns the newest, and then as many
// as fit in Config.MaxBytes.
func (m *Module) listUnsentRuns(name pod.Name, neededRuns []int) (runNumbers []int) {
	if m.exporter == nil {
		return nil
	}
	measureRuns := sync.OnceValue(func() map[int]int64 { return podlog.MeasureRuns(m.logsDir, name) })
	var totalBytes int64
	for _, runNumber := range slices.Backward(m.exporter.ListUnsentRuns(name)) {
		if slices.Contains(neededRuns, runNumber) {
			continue
		}
		totalBytes += measureRuns()[runNumber]
		if len(runNumbers) > 0 && totalBytes > m.config.MaxBytes {
			m.Log().Warn("unexported logs exceed the size limit; deleting the oldest", "pod", name, "run", runNumber)
			break
		}
		runNumbers = append(runNumbers, runNumber)
	}
	return runNumbers
}

// RetainLogs deletes a pod's logs except those of runNumbers and those not yet exported, and returns both kinds.
func (m *Module) RetainLogs(name pod.Name, runNumbers []int) ([]int, error) {
	retained := slices.Concat(runNumbers, m.listUnsentRuns(name, runNumbers))
	return retained, podlog.RetainRuns(m.logsDir, name, retained)
}

// FinalizePod waits for the export of a removed pod's output, and then deletes it. During an outage it leaves the output to
// trimRemovedPods instead.
func (m *Module) FinalizePod(ctx context.Context, name pod.Name, lastRevision *lifecycle.Revision, progress launcher.Progress) error {
	if len(m.listUnsentRuns(name, nil)) > 0 {
		progress.SetMessage("sending its last lines to Cloud Logging")
		if err := m.exporter.Flush(ctx, name, removalFlushTimeout); err != nil && ctx.Err() == nil {
			m.Log().Warn("the last output of a removed pod stays on disk until Cloud Logging accepts it", "pod", name, "error", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	defer m.trimRemovedPods()
	m.removedMu.Lock()
	defer m.removedMu.Unlock()
	if len(m.listUnsentRuns(name, nil)) == 0 {
		if err := podlog.RemovePodLogs(m.logsDir, name); err != nil {
			return fmt.Errorf("delete the logs: %w", err)
		}
		return nil
	}
	record := removalRecord{LastRunNumber: m.GetLastRunNumber(name), RemovedAt: time.Now()}
	if lastRevision != nil {
		record.LogName = lastRevision.Spec.Compat.LogName
		record.Application = lastRevision.Spec.Membership.Application
	}
	m.hasNoRemovedPods = false
	if err := fsutil.ReplaceJSON(m.getRemovalRecordPath(name), record); err != nil {
		return fmt.Errorf("keep the unexported logs: %w", err)
	}
	return nil
}

// trimRemovedPods deletes the logs of removed pods that have been exported or exceed the limits.
func (m *Module) trimRemovedPods() {
	m.removedMu.Lock()
	defer m.removedMu.Unlock()
	if m.hasNoRemovedPods {
		return
	}
	names, err := podlog.ListPods(m.logsDir)
	records := map[pod.Name]removalRecord{}
	names = slices.DeleteFunc(names, func(name pod.Name) bool {
		record, readErr := m.readRemovalRecord(name)
		if _, exists := m.deps.Pods.Get(name); readErr != nil && !exists {
			record.LastRunNumber = m.GetLastRunNumber(name) // The file may be corrupt, and still shows that the pod was removed.
		}
		records[name] = record
		return errors.Is(readErr, fs.ErrNotExist)
	})
	m.hasNoRemovedPods = len(names) == 0 && err == nil
	slices.SortFunc(names, func(a, b pod.Name) int { return records[b].RemovedAt.Compare(records[a].RemovedAt) })
	for index, name := range names {
		err = errors.Join(err, m.trimRemovedPod(name, records[name].LastRunNumber, index < maxRemovedPods))
	}
	if err != nil {
		m.Log().Warn("cannot delete the logs of a removed pod", "error", err)
	}
}

// trimRemovedPod deletes the logs up to lastRunNumber, except the unexported ones if keepUnsent is set.
func (m *Module) trimRemovedPod(name pod.Name, lastRunNumber int, keepUnsent bool) error {
	var unsentRuns []int
	if keepUnsent {
		unsentRuns = slices.DeleteFunc(m.listUnsentRuns(name, nil), func(runNumber int) bool { return runNumber > lastRunNumber })
	}
	// Once these logs are gone, a new pod reuses their run numbers, so the record must be deleted first.
	if len(unsentRuns) == 0 {
		if err := fsutil.RemoveAll(m.getRemovalRecordPath(name)); err != nil {
			return err
		}
	}
	err := podlog.RemoveRuns(m.logsDir, name, func(runNumber int) bool {
		return runNumber <= lastRunNumber && !slices.Contains(unsentRuns, runNumber)
	})
	_ = os.Remove(filepath.Dir(m.getRemovalRecordPath(name))) // It fails unless the directory is empty.
	return err
}
