package podstore

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

// openStore returns the store, its records by name, and the errors of its corrupt records.
func openStore(t *testing.T, paths layout.Layout) (*Store, map[pod.Name]lifecycle.Record, map[pod.Name]error) {
	t.Helper()
	store, result, err := Open(paths)
	testutil.RequireNoError(t, err)
	records := map[pod.Name]lifecycle.Record{}
	for _, record := range result.Records {
		records[record.Name] = record
	}
	return store, records, result.Corrupt
}

func newTempLayout(t *testing.T) layout.Layout {
	return layout.Layout{StateDir: t.TempDir(), RunDir: t.TempDir()}
}

func newRecord(name pod.Name, lastRunNumber int) *lifecycle.Record {
	return &lifecycle.Record{Name: name, LastRunNumber: lastRunNumber}
}

func TestStore_SaveSurvivesCrashAndSyncSurvivesReboot(t *testing.T) {
	paths := newTempLayout(t)
	store, _, _ := openStore(t, paths)
	testutil.RequireNoError(t, store.Save(newRecord("web", 1)), store.Sync("web"), store.Save(newRecord("web", 2)))
	rebooted := layout.Layout{StateDir: paths.StateDir, RunDir: t.TempDir()}
	if _, records, _ := openStore(t, rebooted); records["web"].LastRunNumber != 1 {
		t.Errorf("after a power loss: %+v", records)
	}
	reopened, records, _ := openStore(t, paths)
	if records["web"].LastRunNumber != 2 {
		t.Errorf("after an agent crash: %+v", records)
	}
	testutil.RequireNoError(t, reopened.SyncAll())
	if _, records, _ := openStore(t, rebooted); records["web"].LastRunNumber != 2 {
		t.Errorf("after SyncAll by the next agent: %+v", records)
	}
	testutil.RequireNoError(t, reopened.Save(newRecord("web", 3)), reopened.Delete("web"), reopened.SyncAll())
	if _, records, _ := openStore(t, paths); len(records) > 0 {
		t.Errorf("after Delete: %+v", records)
	}
}

func TestRunSyncLoop_DebouncesAndRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, _, _ := openStore(t, newTempLayout(t))
		var syncCount atomic.Int32
		go store.RunSyncLoop(t.Context(), func(syncAll func() error) error {
			if syncCount.Add(1) == 2 {
				return errors.New("disk full")
			}
			return syncAll()
		})
		assertSyncCountAfter := func(duration time.Duration, expected int32) {
			t.Helper()
			time.Sleep(duration)
			synctest.Wait()
			testutil.AssertEqual(t, "sync count", syncCount.Load(), expected)
		}
		testutil.RequireNoError(t, store.Save(newRecord("web", 1)))
		assertSyncCountAfter(syncDebounce, 1)

		const saveInterval = syncDebounce / 2
		for range maxSyncDelay/saveInterval - 1 {
			testutil.RequireNoError(t, store.Save(newRecord("web", 2)))
			assertSyncCountAfter(saveInterval, 1)
		}
		testutil.RequireNoError(t, store.Save(newRecord("web", 3)))
		assertSyncCountAfter(saveInterval, 2)
		assertSyncCountAfter(syncRetryInterval, 3)
		assertSyncCountAfter(time.Hour, 3)
	})
}

func TestOpen_RenamesCorruptRecord(t *testing.T) {
	for _, content := range []string{
		"", "\x00\x00", `{"format": 1, "record": {"na`, `{}`, `{"format": 1}`,
		`{"format": 1, "record": {"name": "valid"}}`, `{"format": 1, "record": {"name": "corrupt", "seq": "x"}}`,
	} {
		paths := newTempLayout(t)
		store, _, _ := openStore(t, paths)
		path := filepath.Join(paths.RecordsDir(), "corrupt.json")
		testutil.RequireNoError(t, store.Save(newRecord("valid", 7)), store.SyncAll(), os.WriteFile(path, []byte(content), 0o600))
		_, records, corrupt := openStore(t, paths)
		renamed, err := os.ReadFile(path + ".damaged")
		if len(records) != 1 || records["valid"].LastRunNumber != 7 || corrupt["corrupt"] == nil || err != nil || string(renamed) != content {
			t.Errorf("%q: records %+v, corrupt %v, renamed file %q, %v", content, records, corrupt, renamed, err)
		}
	}
}

func TestOpen_RejectsNewerFormatWithoutChanges(t *testing.T) {
	for _, name := range []string{"format.json", "pods/web.json"} {
		paths := newTempLayout(t)
		openStore(t, paths)
		corruptPath := filepath.Join(paths.RecordsDir(), "a.json")
		testutil.RequireNoError(t, os.WriteFile(corruptPath, nil, 0o600))
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(paths.StateDir, name), []byte(`{"format": 2, "record": []}`), 0o600))
		if _, _, err := Open(paths); !errors.Is(err, ErrNewerFormat) {
			t.Errorf("%s: expected ErrNewerFormat, got %v", name, err)
		}
		_, err := os.Stat(corruptPath)
		testutil.RequireNoError(t, err)
	}
}
