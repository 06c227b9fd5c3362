package volume

import (
	"io/fs"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestNamedVolume_SeededWhileEmpty(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, "mkdir -p site/css empty; touch site/css/a; chown -R 70:71 site; chmod 750 site")
	shared := pod.Volume{NamedVolume: "site", SeedFromImage: true}
	source := f.prepareSource(f.newRequest(1, shared, pod.Mount{Path: "/site", NoCopy: true}))
	inode := testutil.RunShell(f, source, "stat -c %i .")
	f.prepareMounts(f.newRequest(2, shared, pod.Mount{Path: "/empty"}))
	f.assertOutput(source, "ls -A; stat -c %a:%u .", "755:0")
	f.prepareMounts(f.newRequest(3, shared, pod.Mount{Path: "/site"}))
	f.assertOutput(source, "stat -c %i .; stat -c %a:%u:%g .; stat -c %u css/a; rm css/a", inode+" 750:70:71 70")
	f.prepareMounts(f.newRequest(4, shared, pod.Mount{Path: "/site"}))
	f.assertOutput(source, "find .", ". ./css")

	// An interrupted call leaves a part of the seed in each directory.
	testutil.RunShell(f, source, `mkdir "$1"; touch "$1/rest"`, f.newManager().getLateSeedDir(PersistentVolume{Name: "site"}))
	f.prepareMounts(f.newRequest(5, shared, pod.Mount{Path: "/site"}))
	f.assertOutput(source, "ls", "css rest")
}

func TestBindDirectory_NestsAndBelongsToUser(t *testing.T) {
	f := newFixture(t)
	inner := f.newRequest(1, pod.NewBindVolume("", "shop", "./data/db", nil))
	inner.UID = 70
	f.assertOutput(f.prepareSource(inner), "stat -c %a:%u .; touch rows", "777:70")
	outer := f.prepareSource(f.newRequest(2, pod.NewBindVolume("", "shop", "data", nil)))
	f.assertOutput(outer, "ls db; ln -s /etc escape", "rows")
	f.assertOutput(f.prepareSource(f.newRequest(3, pod.NewBindVolume("", "shop", "../data", nil))), "ls", "")
	f.assertOutput(f.prepareSource(f.newRequest(4, pod.NewBindVolume("", "other", "data", nil))), "ls", "")
	f.assertError(f.newRequest(5, pod.NewBindVolume("", "shop", "data/escape", nil)), true, "resolves outside the volume")
}

func TestBindDirectory_EmbeddedFiles(t *testing.T) {
	f := newFixture(t)
	newRequest := func(runNumber int, contents map[string]string) MountRequest {
		var files []pod.File
		for name, content := range contents {
			files = append(files, pod.File{Path: name, Mode: 0o644, Data: []byte(content + "\n")})
		}
		return f.newRequest(runNumber, pod.NewBindVolume("", "shop", "config", files))
	}
	first := newRequest(1, map[string]string{"changed": "1", "edited": "1", "both": "1", "deleted": "1", "sub/removed": "1"})
	source := f.prepareSource(first)
	f.activateRun(first)
	f.assertOutput(source, "cat sub/removed; echo pod >edited; echo pod >both; rm deleted", "1")

	second := newRequest(2, map[string]string{"changed": "2", "edited": "1", "both": "2", "deleted": "1"})
	f.prepareMounts(second)
	f.assertOutput(source, "cat changed both", "1 pod")
	f.activateRun(second)
	f.assertOutput(source, "cat changed edited both both.*; find . -type f | wc -l", "2 pod 2 pod 4")
}

func TestFiles_OwnersDirectoriesAndWritable(t *testing.T) {
	f := newFixture(t)
	files := &pod.Files{Writable: true, Items: []pod.File{{Path: "key", Mode: 0o400, UID: 7, GID: 8}, {Path: "a/b", Mode: fs.ModeDir | 0o750}}}
	bind := f.prepareMounts(f.newRequest(1, pod.Volume{Files: files}))[0]
	testutil.AssertEqual(t, "read-only", bind.ReadOnly, false)
	f.assertOutput(bind.Source, "stat -c %a:%u:%g key a; stat -c %a:%F a/b", "400:7:8 755:0:0 750:directory")
}

func TestRelease_RestoresOtherClaimsOnlyForDisk(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest(1, pod.Volume{NamedVolume: "data"})
	callCount := 0
	manager := f.newManager()
	manager.opts.BeforeDiskRelease = func() { callCount++ }
	f.prepareMounts(req)
	testutil.RequireNoError(t, manager.Release(req.Run))
	testutil.AssertEqual(t, "calls without a disk", callCount, 0)
	testutil.RequireNoError(t, manager.recordClaim(req.Run, subdirDisks, diskClaimName(pod.Disk{Name: "data"})), manager.Release(req.Run))
	testutil.AssertEqual(t, "calls with a disk", callCount, 1)
}

func TestFileBindVolume_KeepsWhatARunWrites(t *testing.T) {
	f := newFixture(t)
	declared := pod.NewFileBindVolume("acme", "shop", []pod.File{{Path: "acme.json", Mode: 0o600}})
	for index, expected := range []string{"600 1", "600 2"} {
		req := f.newRequest(index+1, declared, pod.Mount{Path: "/acme.json", SubPath: "acme.json"})
		source := f.prepareSource(req)
		f.activateRun(req)
		output := testutil.RunShell(f, f.image, `echo line >>"$1"; echo $(stat -c %a "$1") $(wc -l <"$1")`, source)
		testutil.AssertEqual(t, "mode and line count", output, expected)
		testutil.RequireNoError(t, f.newManager().Release(req.Run))
	}
}
