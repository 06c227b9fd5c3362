package volume

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/test/testutil"
)

const listScript = "grep -r '' . | sort"

// newRelease returns a request whose image has the given version in the files /data/index and /data/assets/vVERSION.
func (f *fixture) newRelease(runNumber, version int) MountRequest {
	root := filepath.Join(f.image, fmt.Sprint("image", version))
	const script = "test -d $1 || { mkdir -p $1/data/assets; cd $1/data; echo $2 | tee index >assets/v$2; }"
	testutil.RunShell(f, "/", script, root, fmt.Sprint(version))
	req := f.newImageRequest(runNumber, "/data")
	req.ImageDigest = root
	req.WithRootfs = func(use func(string) error) error { return use(root) }
	return req
}

func formatRelease(version int) string {
	return fmt.Sprintf("./assets/v%[1]d:%[1]d ./index:%[1]d", version)
}

// createRun provisions req, and returns a bind mount of its volume, like the one in a created container.
func (f *fixture) createRun(req MountRequest) string {
	f.Helper()
	dir := f.TempDir()
	testutil.RequireNoError(f, unix.Mount(f.prepareSource(req), dir, "", unix.MS_BIND, ""))
	f.Cleanup(func() { testutil.RequireNoError(f, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func (f *fixture) startRun(req MountRequest) {
	f.Helper()
	f.activateRun(req)
	f.activateRun(req)
	f.aliveRuns[req.Run.RunNumber] = true
}

func (f *fixture) launchRun(req MountRequest) string {
	f.Helper()
	dir := f.createRun(req)
	f.startRun(req)
	return dir
}

func (f *fixture) endRun(req MountRequest) {
	f.Helper()
	delete(f.aliveRuns, req.Run.RunNumber)
	f.releaseRun(req)
}

func (f *fixture) getVolumeDir(container string) string {
	return f.newManager().persistentDir(PersistentVolume{Pod: "web.v2", Container: container, Path: "/data"})
}

func TestImageVolume_SeededAgainUnlessWritten(t *testing.T) {
	for script, isWrite := range map[string]bool{
		"cat index; chown -R 0 .; touch lock; rm lock": false,
		"mkdir -p work/dir; touch app.conf":            false, // The runtime creates these.
		"touch new":                                    true,
		"mkdir new":                                    true,
		"rm index":                                     true,
		"chmod 640 index":                              true,
		"chown 1 .":                                    true,
		"touch -d 2001-01-01 index":                    true,
		"mkdir -p work/dir; touch work/dir/f":          true,
		"echo x >app.conf":                             true,
		"echo 9 >../f; touch -r index ../f; cp -p ../f index; rm ../f": true,
	} {
		t.Run(script, func(t *testing.T) {
			f := newFixture(t)
			old, next := f.newRelease(1, 1), f.newRelease(2, 2)
			old.RuntimePaths = []string{"/data/work/dir", "/data/app.conf"}
			oldDir := f.launchRun(old)
			testutil.RunShell(f, f.getVolumeDir("app"), script)
			before := testutil.RunShell(f, oldDir, listScript)
			f.prepareMounts(next) // A provision can be repeated.
			nextDir := f.createRun(next)
			f.assertOutput(oldDir, listScript, before)
			f.aliveRuns[1] = false
			f.startRun(next)
			f.endRun(old)
			expected, warnings := formatRelease(2), []string(nil)
			if isWrite {
				expected = before
				warnings = []string{f.getVolumeDir("app")}
			}
			f.assertOutput(nextDir, listScript, expected)
			f.assertWarnings(next, warnings...)
			testutil.RunShell(f, nextDir, "touch last")
			f.endRun(next)
			f.assertOutput(f.getVolumeDir("app"), "ls last; ls .. | wc -l", "last 1")
		})
	}
}

func TestImageVolume_RollbackSeedsAgain(t *testing.T) {
	f := newFixture(t)
	for index, version := range []int{1, 2, 1, 3, 3} {
		req := f.newRelease(index+1, version)
		f.assertOutput(f.launchRun(req), listScript, formatRelease(version))
		f.assertWarnings(req)
		f.endRun(req)
	}
}

func TestImageVolume_WrittenWithSameFilesInImage(t *testing.T) {
	f := newFixture(t)
	old, next := f.newRelease(1, 1), f.newRelease(2, 1)
	next.ImageDigest = "rebuilt"
	testutil.RunShell(f, f.launchRun(old), "echo mine >index")
	f.assertOutput(f.createRun(next), "cat index", "mine")
	f.assertWarnings(next)
}

func TestImageVolume_WrittenWhilePreviousRunStops(t *testing.T) {
	f := newFixture(t)
	old, next := f.newRelease(1, 1), f.newRelease(2, 2)
	next.RuntimePaths = []string{"/data/work"}
	oldDir, nextDir := f.launchRun(old), f.createRun(next)
	workInode := testutil.RunShell(f, nextDir, "mkdir work; stat -c %i work")
	testutil.RunShell(f, oldDir, "echo saved >state")
	f.aliveRuns[1] = false
	f.startRun(next)
	f.endRun(old)
	for _, dir := range []string{nextDir, f.getVolumeDir("app")} {
		f.assertOutput(dir, listScript+"; stat -c %i work", formatRelease(1)+" ./state:saved "+workInode)
	}
	f.assertWarnings(next, "has been written to")
}

func TestImageVolume_OverlappingRuns(t *testing.T) {
	for name, test := range map[string]struct {
		isRolledBack         bool
		oldScript, newScript string
		expected             string
		isRetained           bool
	}{
		"update":               {expected: formatRelease(2)},
		"rollback":             {isRolledBack: true, expected: formatRelease(1)},
		"update, new writes":   {newScript: "echo n >n", expected: formatRelease(2) + " ./n:n"},
		"rollback, old writes": {isRolledBack: true, oldScript: "echo o >o", expected: formatRelease(1) + " ./o:o"},
		"update, both write":   {false, "echo o >o", "echo n >n", "./assets/v1:1 " + formatRelease(2) + " ./n:n ./o:o", true},
		"rollback, both write": {true, "echo o >o", "echo n >n", "./assets/v1:1 ./assets/v2:2 ./index:1 ./n:n ./o:o", true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			ending, surviving := f.newRelease(1, 1), f.newRelease(2, 2)
			oldDir, survivingDir := f.launchRun(ending), f.launchRun(surviving)
			f.assertOutput(oldDir, listScript+"; "+test.oldScript, formatRelease(1))
			f.assertOutput(survivingDir, listScript+"; "+test.newScript, formatRelease(2))
			if test.isRolledBack {
				ending = f.newRelease(2, 2)
				surviving = f.newRelease(1, 1)
				survivingDir = oldDir
			}
			f.endRun(ending)
			f.assertOutput(survivingDir, listScript, test.expected)
			f.assertOutput(f.getVolumeDir("app"), listScript, test.expected)
			if test.isRetained {
				retainedDir := f.newManager().persistentDir(f.listPersistent()[1])
				f.assertWarnings(surviving, retainedDir)
				testutil.RunShell(f, "/", "test -s $1/index; rm -r $1", retainedDir)
			}
			f.assertWarnings(surviving)
		})
	}
}

func TestImageVolume_PowerLossDuringOverlap(t *testing.T) {
	for name, script := range map[string]string{"intact": "true", "corrupt": "find . -name '*.json' | xargs truncate -s 3"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			old, next, afterBoot := f.newRelease(1, 1), f.newRelease(2, 2), f.newRelease(3, 2)
			f.launchRun(old)
			testutil.RunShell(f, f.launchRun(next), "echo acknowledged >upload")
			clear(f.aliveRuns)
			testutil.RunShell(f, f.dir, "umount -l run/volumes/runs/*/pins/*; rm -r run; "+script)
			dir := f.launchRun(afterBoot)
			f.endRun(old)
			f.endRun(next)
			f.assertOutput(dir, "cat upload", "acknowledged")
			f.assertOutput(f.getVolumeDir("app"), "cat upload", "acknowledged")
		})
	}
}

func TestImageVolume_WithoutRecord(t *testing.T) {
	for name, test := range map[string]struct {
		script           string
		version          int
		hasPreviousImage bool
		expected         string
		warnings         []string
	}{
		"unwritten":           {"", 2, true, formatRelease(2), nil},
		"written":             {"echo d >row", 2, true, formatRelease(1) + " ./row:d", []string{"has been written to"}},
		"written, same image": {"echo d >row", 1, true, formatRelease(1) + " ./row:d", nil},
		"image is pruned":     {"", 2, false, formatRelease(1), []string{"has been written to"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			old, next := f.newRelease(1, 1), f.newRelease(2, test.version)
			if test.hasPreviousImage {
				next.WithPreviousRootfs = func(_ string, use func(string) error) error { return old.WithRootfs(use) }
			}
			testutil.RunShell(f, f.launchRun(old), test.script)
			f.endRun(old)
			testutil.RequireNoError(f, os.RemoveAll(f.dir+"/state/volumes/seeds"))
			f.assertOutput(f.launchRun(next), listScript, test.expected)
			f.assertWarnings(next, test.warnings...)
		})
	}
}

func renameContainer(req MountRequest, name string) MountRequest {
	req.Container = name
	req.Spec.Containers[0].Name = name
	return req
}

func TestImageVolume_RenamedContainer(t *testing.T) {
	f := newFixture(t)
	old, failed, next := f.newRelease(1, 1), renameContainer(f.newRelease(2, 1), "failed"), renameContainer(f.newRelease(3, 1), "db")
	testutil.RunShell(f, f.launchRun(old), "echo d >row")
	f.assertOutput(f.launchRun(failed), "cat row", "d")
	f.endRun(failed)
	f.assertOutput(f.getVolumeDir("app"), "cat row", "d")

	source := f.prepareSource(next)
	f.aliveRuns[1] = false
	f.startRun(next)
	f.endRun(old)
	f.assertOutput(source, "cat row; echo e >row", "d")
	f.assertOutput(f.getVolumeDir("db"), "cat row; ls ../..", "e db")
	f.assertWarnings(next)
	f.endRun(next)

	// With two containers that lack the volume, neither is known to be the renamed one.
	ambiguous := renameContainer(f.newRelease(4, 1), "primary")
	ambiguous.Spec.Containers = append(ambiguous.Spec.Containers, pod.Container{Name: "replica"})
	ambiguous.ListImageVolumes = func(*pod.Container) []string { return []string{"/data"} }
	f.assertOutput(f.launchRun(ambiguous), listScript, formatRelease(1))
	f.assertWarnings(ambiguous, f.getVolumeDir("db"))
}

func TestImageVolume_DataOfRemovedPod(t *testing.T) {
	f := newFixture(t)
	for name, script := range map[pod.Name]string{"declared": "touch row", "removed": "touch row", "unwritten": "true"} {
		req := f.newRelease(1, 1)
		req.Run.Pod = name
		testutil.RunShell(f, f.prepareSource(req), script)
		f.releaseRun(req)
	}
	removed := PersistentVolume{Pod: "removed", Container: "app", Path: "/data"}
	for runNumber := range 2 {
		req := f.newRelease(runNumber+1, 1)
		f.assertOutput(f.prepareSource(req), listScript, formatRelease(1))
		f.assertWarnings(req, f.newManager().persistentDir(removed))
	}
	testutil.RequireNoError(f, f.newManager().DeletePersistent(removed))
	f.assertWarnings(f.newRelease(2, 1))
}

func TestImageVolume_Temporary(t *testing.T) {
	f := newFixture(t)
	releasedDir := f.newManager().persistentDir(PersistentVolume{Pod: "web.v2", Container: "app", Path: "/tmp"})
	testutil.RunShell(f, f.image, "mkdir -p run/app $1; touch $1/old", releasedDir)
	first := f.newImageRequest(1, "/tmp/", "/run")
	binds := f.prepareMounts(first)
	f.assertOutput(binds[0].Source, "ls", "app")
	f.assertOutput(binds[1].Source, "ls; stat -c %a .; touch pid", "1777")
	f.assertOutput(f.prepareMounts(first)[1].Source, "ls", "pid")
	f.assertOutput(f.prepareSource(f.newImageRequest(2, "/tmp")), "ls", "")
	f.releaseRun(first)
	expected := PersistentVolume{Pod: "web.v2", Container: "app", Path: "/tmp", Bytes: fsutil.MeasureTree(releasedDir).AllocatedBytes}
	testutil.AssertDeepEqual(t, f.listPersistent(), []PersistentVolume{expected})
	f.assertOutput(releasedDir, "ls", "old")
}

func TestImageVolume_BadStateDisk(t *testing.T) {
	for fault, script := range map[string]string{
		"no space left": "cat /dev/zero >filler 2>/dev/null || true", "read-only file system": "mount -o remount,ro .",
	} {
		t.Run(fault, func(t *testing.T) {
			f := newFixture(t)
			stateDir := f.dir + "/state"
			testutil.RunShell(f, "/", "mkdir $1; mount -t tmpfs -o size=1m t $1", stateDir)
			t.Cleanup(func() { testutil.RunShell(f, "/", "umount -l $1", stateDir) })
			old, restarted, next := f.newRelease(1, 1), f.newRelease(2, 1), f.newRelease(3, 2)
			f.prepareMounts(old)
			testutil.RunShell(f, stateDir, "truncate -s 0 volumes/seeds/*; "+script)
			_, err := f.newManager().PrepareMounts(t.Context(), next)
			testutil.RequireNoError(f, err) // Without a record, the volume is kept.
			f.assertOutput(f.prepareSource(restarted), listScript, formatRelease(1))
			f.activateRun(restarted)

			next.WithPreviousRootfs = func(_ string, use func(string) error) error { return old.WithRootfs(use) }
			if _, err = f.newManager().PrepareMounts(t.Context(), next); err == nil || errdefs.IsPermanent(err) {
				t.Errorf("seeding on a bad disk: got %v, expected a retryable error", err)
			}
			f.assertOutput(f.getVolumeDir("app"), listScript, formatRelease(1))
		})
	}
}
