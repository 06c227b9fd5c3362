package layout

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestGolden_IDAndRunDirectory(t *testing.T) {
	stateDir, err := filepath.EvalSymlinks(t.TempDir())
	testutil.RequireNoError(t, err)
	link := filepath.Join(t.TempDir(), "link")
	testutil.RequireNoError(t, os.Symlink(stateDir, link))
	actual, err := New(link)
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, os.Remove(actual.RunDir)) })

	id := fmt.Sprintf("%x", sha256.Sum256([]byte(stateDir)))[:8]
	expected := Layout{StateDir: stateDir, RunDir: "/run/berth/" + id, ID: id}
	if uid := os.Geteuid(); uid != 0 {
		expected.RunDir = fmt.Sprintf("/dev/shm/berth-%d-%s", uid, id)
	}
	testutil.AssertDeepEqual(t, actual, expected)
}
