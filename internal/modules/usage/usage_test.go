package usage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/api/usageapi"
	"berth/internal/manager"
	"berth/internal/platform/accounting"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

// fixture is a Module together with its fake dependencies.
type fixture struct {
	*Module
	t         *testing.T
	snapshots []reconciler.PodSnapshot
	runs      map[pod.Name]map[int]supervisorapi.RunStatus
	// counters is keyed by attempt ID. A missing attempt has exited.
	counters    map[string]accounting.Counters
	storedItems []usageapi.StoredItem
	prunedItems []control.PruneItem
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, runs: map[pod.Name]map[int]supervisorapi.RunStatus{}, counters: map[string]accounting.Counters{}}
	f.Module = New(manager.New(manager.Options{}), layout.Layout{StateDir: t.TempDir()}, Dependencies{
		Pods: f, Supervisor: f, Now: time.Now,
		Prune: func(_ context.Context, request control.PruneRequest) (control.PruneResult, error) {
			testutil.AssertEqual(t, "dry run", request.DryRun, true)
			return control.PruneResult{Items: f.prunedItems}, nil
		},
	})
	f.AddStore(f)
	f.readCounters = func(_ layout.Layout, attemptID string) (accounting.Counters, error) {
		if counters, exists := f.counters[attemptID]; exists {
			return counters, nil
		}
		return accounting.Counters{}, os.ErrProcessDone
	}
	f.readNetwork = func(int) (accounting.Transfer, error) { return accounting.Transfer{ReadBytes: 7}, nil }
	return f
}

func (f *fixture) List() []reconciler.PodSnapshot                  { return f.snapshots }
func (f *fixture) WaitUntilConnected(context.Context) error        { return nil }
func (f *fixture) ListStoredItems() ([]usageapi.StoredItem, error) { return f.storedItems, nil }

func (f *fixture) GetRuns(name pod.Name) (map[int]supervisorapi.RunStatus, bool) {
	return f.runs[name], true
}

// addPod adds a pod whose container "app" runs the image "digest-of-NAME". It returns that container's task.
func (f *fixture) addPod(name, application pod.Name) *supervisorapi.TaskStatus {
	runID := pod.RunID{Pod: name, RunNumber: 1}
	instance := &lifecycle.Instance{RunNumber: 1, Digests: map[string]string{"app": "digest-of-" + string(name)}}
	instance.Spec = pod.Spec{
		Resources: pod.Resources{MemoryLimit: 1000}, Containers: []pod.Container{{Name: "app", Resources: pod.Resources{CPULimit: 500}}},
	}
	record := &lifecycle.Record{Name: name, Current: instance}
	f.snapshots = append(f.snapshots, reconciler.PodSnapshot{Record: record, Status: pod.Status{Name: name, Application: application}})
	attemptID := supervisorapi.FormatAttemptID(runID, "app", 0)
	tasks := []supervisorapi.TaskStatus{
		{Name: "setup", Container: "setup", Kind: supervisorapi.KindInit, Scheduled: true, Phase: supervisorapi.TaskDone},
		{Name: "app", Container: "app", Scheduled: true, Phase: supervisorapi.TaskRunning, AttemptID: attemptID},
	}
	f.runs[name] = map[int]supervisorapi.RunStatus{1: {RunID: runID, Phase: pod.RunStarted, Tasks: tasks}}
	return &tasks[1]
}

// writeFile creates a file of 64 KiB, and returns its directory.
func (f *fixture) writeFile(relativePath string) (dir string) {
	path := filepath.Join(f.paths.StateDir, relativePath)
	testutil.RequireNoError(f.t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, make([]byte, 64<<10), 0o600))
	return filepath.Dir(path)
}

func (f *fixture) sampleTasks(name pod.Name) (tasks []usageapi.TaskSample) {
	for _, run := range testutil.MustGet(f.SampleUsage(f.t.Context(), name)).Runs {
		tasks = append(tasks, run.Tasks...)
	}
	return tasks
}

func TestSampleUsage_SelectsPodOrApplication(t *testing.T) {
	f := newFixture(t)
	f.addPod("shop-db", "shop")
	f.addPod("shop-web", "shop")
	f.addPod("other", "")
	for name, expectedCount := range map[pod.Name]int{"": 3, "shop": 2, "berth-app-shop": 2, "shop-db": 1} {
		testutil.AssertEqual(t, fmt.Sprintf("containers of %q", name), len(f.sampleTasks(name)), expectedCount)
	}
	_, err := f.SampleUsage(t.Context(), "typo")
	testutil.AssertEqual(t, "is ErrNotFound", errors.Is(err, pod.ErrNotFound), true)
}

func TestSampleUsage_KeepsOOMKillsOfEndedAttempts(t *testing.T) {
	f := newFixture(t)
	task := f.addPod("web", "")
	task.OOMKillCount = 2
	f.counters[task.AttemptID] = accounting.Counters{OOMKillCount: 1, MemoryBytes: 5}
	testutil.AssertDeepEqual(t, f.sampleTasks("web"), []usageapi.TaskSample{
		{Container: "app", AttemptID: task.AttemptID, OOMKillCount: 3, MemoryBytes: 5, CPULimitCores: 0.5, MemoryLimitBytes: 1000},
	})
	task.Phase = supervisorapi.TaskBackoff
	task.OOMKillCount = 3
	testutil.AssertDeepEqual(t, f.sampleTasks("web"),
		[]usageapi.TaskSample{{Container: "app", OOMKillCount: 3, CPULimitCores: 0.5, MemoryLimitBytes: 1000}})
	testutil.AssertEqual(t, "disk totals", len(f.diskTotals), 0)
}

func TestSampleUsage_DiskCountersNeverDecrease(t *testing.T) {
	f := newFixture(t)
	task := f.addPod("web", "")
	var totals []int64
	for _, reading := range []int64{100, 500, 100, 130} {
		f.counters[task.AttemptID] = accounting.Counters{Disk: accounting.Transfer{WrittenBytes: reading}}
		totals = append(totals, f.sampleTasks("")[0].Disk.WrittenBytes)
	}
	testutil.AssertDeepEqual(t, totals, []int64{100, 500, 500, 530})
}

func TestSampleUsage_ReportsUnreadableCounters(t *testing.T) {
	f := newFixture(t)
	f.addPod("web", "")
	f.readCounters = func(layout.Layout, string) (accounting.Counters, error) {
		return accounting.Counters{}, errors.New("no cgroups")
	}
	sample := testutil.MustGet(f.SampleUsage(t.Context(), ""))
	testutil.AssertEqual(t, "runs", len(sample.Runs), 0)
	testutil.AssertDeepEqual(t, sample.Warnings, []string{"cannot measure container app of pod web: no cgroups"})
}

func findItem(t *testing.T, report usageapi.DiskReport, kind usageapi.Kind, name string) usageapi.ItemUsage {
	t.Helper()
	index := slices.IndexFunc(report.Items, func(item usageapi.ItemUsage) bool { return item.Kind == kind && item.Name == name })
	if index < 0 {
		t.Fatalf("%s %s not found in %+v", kind, name, report.Items)
	}
	return report.Items[index]
}

func TestMeasureDisk_SharedLayersAndOwners(t *testing.T) {
	f := newFixture(t)
	f.addPod("shop-web", "shop")
	base, used, unused := f.writeFile("images/base/file"), f.writeFile("images/used/file"), f.writeFile("images/unused/file")
	f.writeFile("images/index.json")
	f.writeFile("scratch/shop-web.1/app/file")
	f.writeFile("logs/shop-web/1.app.0.log")
	f.storedItems = []usageapi.StoredItem{
		{Kind: usageapi.KindImage, Name: "web:2", Digest: "digest-of-shop-web", Paths: []string{base, used}, IsImmutable: true},
		{Kind: usageapi.KindImage, Name: "web:1", Digest: "old", Paths: []string{base, unused}, IsImmutable: true},
		{Kind: usageapi.KindVolume, Name: "removed/app:/data", Owners: []pod.Name{"removed"}, Paths: []string{f.writeFile("volumes/data/file")}},
	}
	f.prunedItems = []control.PruneItem{{Kind: "image", Name: "web:1"}, {Kind: "volume", Name: "removed/app:/data"}}
	dirBytes := fsutil.MeasureTree(base).AllocatedBytes

	report := testutil.MustGet(f.MeasureDisk(t.Context(), ""))
	testutil.AssertEqual(t, "total", report.Bytes+getOwnBytes(t), fsutil.MeasureTree(f.paths.StateDir).AllocatedBytes)
	testutil.AssertEqual(t, "bytes of all images", report.Kinds[0].Bytes, 3*dirBytes)
	testutil.AssertEqual(t, "prune", report.PruneBytes, dirBytes)
	testutil.AssertEqual(t, "prune --volumes", report.PruneVolumesBytes, dirBytes)
	testutil.AssertDeepEqual(t, findItem(t, report, usageapi.KindImage, "web:2"), usageapi.ItemUsage{
		Kind: usageapi.KindImage, Name: "web:2", Digest: "digest-of-shop-web", Owners: []pod.Name{"shop-web"}, Applications: []pod.Name{"shop"},
		Bytes: 2 * dirBytes, SharedBytes: dirBytes, InodeCount: 4,
	})
	testutil.AssertEqual(t, "writable layer", findItem(t, report, usageapi.KindWritableLayer, "shop-web/app").Bytes, dirBytes)

	// Only the items that can change are walked again.
	f.writeFile("images/base/second")
	f.writeFile("logs/shop-web/1.app.1.log")
	report = testutil.MustGet(f.MeasureDisk(t.Context(), "shop"))
	testutil.AssertEqual(t, "items of the application", len(report.Items), 3)
	testutil.AssertEqual(t, "shared bytes", findItem(t, report, usageapi.KindImage, "web:2").SharedBytes, dirBytes)
	testutil.AssertEqual(t, "inodes of the logs", findItem(t, report, usageapi.KindLogs, "shop-web").InodeCount, 3)

	testutil.AssertEqual(t, "data of a removed pod", testutil.MustGet(f.MeasureDisk(t.Context(), "removed")).Bytes, dirBytes)
	_, err := f.MeasureDisk(t.Context(), "typo")
	testutil.AssertEqual(t, "is ErrNotFound", errors.Is(err, pod.ErrNotFound), true)
}

// getOwnBytes returns the space that a small directory takes without its entries.
func getOwnBytes(t *testing.T) int64 { return fsutil.MeasureTree(t.TempDir()).AllocatedBytes }

func TestMeasureDisk_ArtifactsWithOneName(t *testing.T) {
	f := newFixture(t)
	f.addPod("web", "")
	for _, digest := range []string{"digest-of-web", "old"} {
		f.storedItems = append(f.storedItems, usageapi.StoredItem{
			Kind: usageapi.KindArtifact, Name: "latest.tar", Digest: digest, Owners: []pod.Name{"web"},
			Paths: []string{f.writeFile("artifacts/" + digest + "/file")},
		})
	}
	f.prunedItems = []control.PruneItem{{Kind: "artifact", Name: "latest.tar"}}
	report := testutil.MustGet(f.MeasureDisk(t.Context(), "web"))
	testutil.AssertEqual(t, "items", len(report.Items), 2)
	for _, item := range report.Items {
		testutil.AssertEqual(t, item.Digest+" is reclaimable", item.Reclaimable, item.Digest == "old")
	}
}
