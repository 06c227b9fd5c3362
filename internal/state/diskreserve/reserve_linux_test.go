package diskreserve

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"berth/internal/platform/fsutil"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func mountTmpfs(t *testing.T, options string) string {
	dir := t.TempDir()
	testutil.RequireNoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, options))
	t.Cleanup(func() { testutil.RequireNoError(t, syscall.Unmount(dir, 0)) })
	return dir
}

// fillDisk creates files of fileSize bytes in dir until that fails, and returns how many it created.
func fillDisk(t *testing.T, dir string, fileSize int) int {
	prefix := strconv.Itoa(len(testutil.MustGet(fsutil.ListNames(dir)))) + "-"
	for fileCount := 0; ; fileCount++ {
		err := os.WriteFile(filepath.Join(dir, prefix+strconv.Itoa(fileCount)), make([]byte, fileSize), 0o600)
		if errors.Is(err, syscall.ENOSPC) {
			return fileCount
		}
		testutil.RequireNoError(t, err)
	}
}

func TestReserve_EachPurposeHasItsShare(t *testing.T) {
	for resource, fileSize := range map[string]int{"bytes": 64 << 10, "inodes": 0} {
		t.Run(resource, func(t *testing.T) {
			dir := mountTmpfs(t, "size=16m,nr_inodes=4200")
			reserve := New(dir)
			testutil.RequireNoError(t, reserve.Refill())
			reserve.ReleaseIfFull(ForRestart) // The disk is not full.
			fillDisk(t, dir, fileSize)
			countReleases := func(purpose Purpose) (releaseCount int) {
				for reserve.ReleaseIfFull(purpose); ; reserve.ReleaseIfFull(purpose) {
					testutil.RequireNoError(t, reserve.Refill()) // It must not take the space back.
					if fillDisk(t, dir, fileSize) == 0 {
						return releaseCount
					}
					releaseCount++
				}
			}
			testutil.AssertEqual(t, "releases for restarts", countReleases(ForRestart), 8)
			testutil.AssertEqual(t, "releases for launches", countReleases(ForLaunch), 4)

			path := filepath.Join(dir, "record")
			testutil.RequireNoError(t, reserve.WriteFileDurable(path, []byte("content")))
			testutil.AssertEqual(t, "content", string(testutil.MustGet(os.ReadFile(path))), "content")
		})
	}
}
