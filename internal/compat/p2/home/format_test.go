//go:build linux

package home

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"
)

// TestFormat_FileIndex pins the path and the JSON of the record that lists Berth's files in a home.
func TestFormat_FileIndex(t *testing.T) {
	golden, err := os.ReadFile("testdata/index.json")
	testutil.RequireNoError(t, err)
	dir := t.TempDir()
	path := filepath.Join(dir, ".ledgers", "web")
	testutil.RequireNoError(t, os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, golden, 0o600))

	homes := New(dir)
	index, err := homes.readFileIndex("web")
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, index, fileIndex{
		Launchables: []string{"app"}, Env: []string{"app/env/LAUNCHABLE_ID", "env/POD_ID"}, Launched: true,
	})

	testutil.RequireNoError(t, os.Remove(path), homes.writeFileIndex("web", index))
	encoded, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, string(encoded), strings.TrimSpace(string(golden)))
}
