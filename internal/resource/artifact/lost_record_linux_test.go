package artifact

import (
	"os"
	"path/filepath"
	"testing"

	"berth/test/testutil"
)

func TestLostRecord_KeepsUsedInstallations(t *testing.T) {
	f := newFixture(t)
	installations := map[string]Installation{}
	for _, name := range []string{"open", "listed", "unused"} {
		f.serveFile("/"+name, f.buildArchive(name))
		installations[name] = f.mustInstall(newRequest(baseURL+"/"+name), name)
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(installations[name].Dir, "..", recordFile), []byte("{}"), 0o600))
	}
	openDir := testutil.MustGet(os.Open(installations["open"].Dir))
	defer openDir.Close()

	f.reopenStore()
	listInUse := func() []string { return []string{installations["listed"].Digest} }
	testutil.MustGet(f.store.Prune(t.Context(), listInUse, PruneOptions{MaxBytes: 1 << 30}))
	f.assertExistence(map[string]bool{installations["open"].Dir: true, installations["listed"].Dir: true, installations["unused"].Dir: false})

	reinstalled := f.mustInstall(newRequest(baseURL+"/open"), "open")
	isSameDir := os.SameFile(testutil.MustGet(openDir.Stat()), testutil.MustGet(os.Stat(reinstalled.Dir)))
	testutil.AssertEqual(t, "the open directory was kept", isSameDir, true)
}
