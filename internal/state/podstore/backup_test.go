package podstore

import (
	"os"
	"path/filepath"
	"testing"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

func TestOpen_RestoresBackup(t *testing.T) {
	damages := map[string]func(path string) error{
		"deleted":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 20) },
		"garbage":   func(path string) error { return os.WriteFile(path, []byte("\x00\xff{"), 0o600) },
	}
	for damageName, damageFile := range damages {
		for _, copyName := range []string{"durable", "staged"} {
			t.Run(damageName+" "+copyName, func(t *testing.T) {
				paths := layout.Layout{StateDir: t.TempDir(), RunDir: t.TempDir()}
				store, _, _ := openStore(t, paths)
				testutil.RequireNoError(t, store.Save(&lifecycle.Record{Name: "web", LastRunNumber: 1}))
				testutil.RequireNoError(t, store.SyncAll())
				testutil.RequireNoError(t, store.Save(&lifecycle.Record{Name: "web", LastRunNumber: 2}))
				dir := filepath.Join(paths.RunDir, "pods")
				if copyName == "durable" {
					testutil.RequireNoError(t, store.SyncAll())
					dir = paths.RecordsDir()
				}
				testutil.RequireNoError(t, damageFile(filepath.Join(dir, "web.json")))

				store, records, corrupt := openStore(t, paths)
				testutil.AssertEqual(t, "run number", records["web"].LastRunNumber, 2)
				testutil.AssertEqual(t, "reported pods", len(corrupt), 1)
				testutil.RequireNoError(t, store.SyncAll())
				_, records, _ = openStore(t, layout.Layout{StateDir: paths.StateDir, RunDir: t.TempDir()})
				testutil.AssertEqual(t, "run number after a boot", records["web"].LastRunNumber, 2)
			})
		}
	}
}

func TestOpen_EmptiedStateDirectoryRestoresOnlyRunningPods(t *testing.T) {
	paths := layout.Layout{StateDir: t.TempDir(), RunDir: t.TempDir()}
	store, _, _ := openStore(t, paths)
	testutil.RequireNoError(t, store.Save(&lifecycle.Record{Name: "running"}))
	testutil.RequireNoError(t, store.Save(&lifecycle.Record{Name: "stopped"}))
	testutil.RequireNoError(t, store.SyncAll())
	run := pod.RunID{Pod: "running", RunNumber: 1}
	testutil.RequireNoError(t, os.MkdirAll(filepath.Join(paths.BundlesDir(), run.String()), 0o700))
	paths.StateDir = t.TempDir()
	if _, records, _ := openStore(t, paths); len(records) != 1 || records["running"].Name == "" {
		t.Errorf("expected only the running pod, got %+v", records)
	}
}
