package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

// fakeRecords holds the record of one pod. durable is the one that survives a power failure.
type fakeRecords struct {
	saved, durable []lifecycle.Record
	syncErr        error
}

func (r *fakeRecords) Save(record *lifecycle.Record) error {
	r.saved = []lifecycle.Record{*record}
	return nil
}

func (r *fakeRecords) Sync(pod.Name) error { return r.SyncAll() }

func (r *fakeRecords) SyncAll() error {
	if r.syncErr == nil {
		r.durable = r.saved
	}
	return r.syncErr
}

func (r *fakeRecords) Delete(pod.Name) error {
	*r = fakeRecords{}
	return nil
}

type fixture struct {
	*Store
	t       *testing.T
	paths   layout.Layout
	records fakeRecords
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, paths: layout.Layout{StateDir: t.TempDir(), RunDir: t.TempDir()}}
	f.restartAgent()
	return f
}

func (f *fixture) restartAgent() { f.Store = Open(f.paths, &f.records, f.records.saved) }

func (f *fixture) cutPower() {
	testutil.RequireNoError(f.t, os.RemoveAll(f.paths.RunDir))
	f.records.saved = f.records.durable
	f.restartAgent()
}

func newRevision(manifest string) lifecycle.Revision {
	return lifecycle.Revision{
		Manifest: manifest, IntentHash: pod.ComputeHash(manifest),
		Spec: pod.Spec{Containers: []pod.Container{{Name: "app", Image: manifest}}},
	}
}

// saveRecord saves a record whose history has an entry with result for each of manifests. It holds only the last manifest.
func (f *fixture) saveRecord(result pod.HistoryResult, manifests ...string) {
	f.t.Helper()
	record := lifecycle.Record{Name: "web"}
	for i, manifest := range manifests {
		entry := pod.HistoryEntry{Number: i + 1, ManifestHash: pod.ComputeHash(manifest), Result: result}
		record.History = append(record.History, lifecycle.HistoryRecord{HistoryEntry: entry})
		record.Current = &lifecycle.Instance{Revision: newRevision(manifest)}
		record.Current.HistoryNumber = entry.Number
	}
	testutil.RequireNoError(f.t, f.Save(&record))
}

func (f *fixture) assertReadable(manifests ...string) {
	f.t.Helper()
	for _, manifest := range manifests {
		if text, err := f.ReadManifest("web", pod.ComputeHash(manifest)); err != nil || text != manifest {
			f.t.Errorf("expected manifest %q, got %q and error %v", manifest, text, err)
		}
	}
}

func (f *fixture) assertFiles(directory manifestDirectory, manifests ...string) {
	f.t.Helper()
	var expected []string
	for _, manifest := range manifests {
		expected = append(expected, string(pod.ComputeHash(manifest)))
	}
	slices.Sort(expected)
	if names := testutil.MustGet(fsutil.ListNames(directory.getPodPath("web"))); !slices.Equal(names, expected) {
		f.t.Errorf("files in %s: expected %q for %q, got %q", directory, expected, manifests, names)
	}
}

func TestSave_LaunchWritesNoManifest(t *testing.T) {
	f := newFixture(t)
	f.saveRecord(pod.ResultProgressing, "v1")
	testutil.RequireNoError(t, f.Sync("web"))
	f.assertFiles(f.durable)
	f.assertFiles(f.staged)
	f.assertReadable("v1")

	testutil.RequireNoError(t, f.SyncAll())
	f.assertFiles(f.durable)
	f.saveRecord(pod.ResultProven, "v1")
	testutil.RequireNoError(t, f.SyncAll())
	f.assertFiles(f.durable, "v1")
	path := f.durable.getPath("web", pod.ComputeHash("v1"))
	for path, mode := range map[string]fs.FileMode{path: 0o600, filepath.Dir(path): 0o700, string(f.durable): 0o700} {
		if runtime.GOOS != "windows" {
			testutil.AssertEqual(t, path, testutil.MustGet(os.Stat(path)).Mode().Perm(), mode)
		}
	}
}

func TestSave_DroppedManifestSurvivesKill(t *testing.T) {
	f := newFixture(t)
	f.saveRecord(pod.ResultSuperseded, "v1")
	f.saveRecord(pod.ResultSuperseded, "v1", "v2")
	f.assertFiles(f.durable)
	f.restartAgent()
	f.assertReadable("v1", "v2")

	testutil.RequireNoError(t, f.Sync("web"))
	f.assertFiles(f.staged)
	f.cutPower()
	f.assertReadable("v1", "v2")
}

func TestSave_ProvenManifestIsDurableBeforeRecordDropsIt(t *testing.T) {
	f := newFixture(t)
	f.saveRecord(pod.ResultProven, "v1")
	f.saveRecord(pod.ResultProven, "v1", "v2")
	testutil.RequireNoError(t, f.records.SyncAll()) // A SyncAll that had already written the manifests does this.
	f.cutPower()
	f.assertReadable("v1", "v2")
}

func TestSyncAll_TrimsOnlyAfterRecordIsDurable(t *testing.T) {
	f := newFixture(t)
	f.saveRecord(pod.ResultProven, "v1")
	f.saveRecord(pod.ResultProven, "v1", "v2")
	testutil.RequireNoError(t, f.SyncAll())

	f.records.syncErr = errors.New("I/O error")
	f.saveRecord(pod.ResultProven, "v2", "v3")
	if err := f.SyncAll(); !errors.Is(err, f.records.syncErr) {
		t.Fatalf("expected the error of the record store, got %v", err)
	}
	f.assertFiles(f.durable, "v1", "v2", "v3")

	f.records.syncErr = nil
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(f.durable.getPodPath("web"), ".tmp-interrupted"), nil, 0o600), f.SyncAll())
	f.assertFiles(f.durable, "v2", "v3")
}

func TestSave_UnwritableStoreDoesNotBlockDeploy(t *testing.T) {
	f := newFixture(t)
	testutil.RequireNoError(t, os.WriteFile(string(f.durable), nil, 0o600)) // No directory can be created below a file.
	f.saveRecord(pod.ResultProven, "v1")
	f.saveRecord(pod.ResultProven, "v1", "v2")
	testutil.RequireNoError(t, f.Sync("web"))
	f.saveRecord(pod.ResultProven, "v1", "v2", "v3")
	if err := f.SyncAll(); err == nil {
		t.Error("expected SyncAll to report the failed write")
	}
	testutil.AssertEqual(t, "entries in the durable record", len(f.records.durable[0].History), 3)
	f.restartAgent()
	f.assertReadable("v1", "v2", "v3")

	testutil.RequireNoError(t, os.Remove(string(f.durable)), f.SyncAll())
	f.cutPower()
	f.assertReadable("v1", "v2", "v3")
}

func TestReadManifest_CorruptFile(t *testing.T) {
	f := newFixture(t)
	f.saveRecord(pod.ResultProven, "v1")
	f.saveRecord(pod.ResultProven, "v1", "v2")
	for _, manifest := range []string{"v1", "v2"} {
		testutil.RequireNoError(t, os.WriteFile(f.durable.getPath("web", pod.ComputeHash(manifest)), []byte("other"), 0o600))
	}
	f.restartAgent()
	if text, err := f.ReadManifest("web", pod.ComputeHash("v1")); err == nil {
		t.Errorf("expected an error for the corrupt file, got %q", text)
	}

	// The record still holds v2, so its file is repaired.
	testutil.RequireNoError(t, f.SyncAll())
	f.saveRecord(pod.ResultProven, "v1", "v2", "v3")
	f.assertReadable("v2", "v3")
}

func TestOpen_RecordWithoutHistory(t *testing.T) {
	f := newFixture(t)
	f.records.saved = []lifecycle.Record{{
		Name: "web", Current: &lifecycle.Instance{Revision: newRevision("v2")}, Fallbacks: []lifecycle.Revision{newRevision("v1")},
	}}
	f.restartAgent()
	f.assertReadable("v1", "v2")
	f.saveRecord(pod.ResultProven, "v1", "v2", "v3")
	f.assertFiles(f.durable, "v1", "v2")
}

func TestDelete_RemovesManifestsEvenIfInterrupted(t *testing.T) {
	for _, isInterrupted := range []bool{false, true} {
		f := newFixture(t)
		f.saveRecord(pod.ResultProven, "v1")
		testutil.RequireNoError(t, f.SyncAll())
		f.saveRecord(pod.ResultSuperseded, "v1", "v2")
		f.saveRecord(pod.ResultSuperseded, "v1", "v2", "v3")
		if isInterrupted {
			testutil.RequireNoError(t, f.records.Delete("web"))
			f.restartAgent()
		} else {
			testutil.RequireNoError(t, f.Delete("web"))
		}
		testutil.RequireNoError(t, f.SyncAll())
		f.assertFiles(f.durable)
		f.assertFiles(f.staged)
	}
}
