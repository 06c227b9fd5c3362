package filecopy

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/platform/rootdir"
	"berth/test/testutil"
)

// fixture has the directories "container" and "host" in dir.
type fixture struct {
	*testing.T
	dir       string
	container rootdir.Dir
	options   Options
}

func newFixture(t *testing.T, script string) fixture {
	dir := t.TempDir()
	testutil.RunShell(t, dir, "mkdir container host; "+script)
	container := testutil.MustGet(rootdir.Open(filepath.Join(dir, "container")))
	t.Cleanup(func() { container.Close() })
	return fixture{T: t, dir: dir, container: container, options: Options{OnSkip: func(string, string) {}}}
}

func (f fixture) locateInContainer(path string) Location {
	return Location{Filesystem: f.container, Path: path}
}

func (f fixture) locateOnHost(path string) Location {
	return Location{Filesystem: Host{}, Path: f.dir + "/host/" + path}
}

func (f fixture) copyToHost(from, to string) error {
	return Copy(f.Context(), f.locateInContainer(from), f.locateOnHost(to), f.options)
}

func (f fixture) assertOutput(script, expected string) {
	f.Helper()
	testutil.AssertEqual(f.T, script, testutil.RunShell(f.T, f.dir, script), expected)
}

func TestCopy_PathRules(t *testing.T) {
	for _, test := range []struct{ from, to, added, failure string }{
		{from: "/dir/a", to: "new", added: "new"},
		{from: "/dir/a", to: "file"},
		{from: "dir/a", to: "old", added: "old/a"},
		{from: "/dir", to: "new", added: "new new/a"},
		{from: "/dir/", to: "new/", added: "new new/a"},
		{from: "/dir", to: "old", added: "old/dir old/dir/a"},
		{from: "/dir/.", to: "old", added: "old/a"},
		{from: "/../../dir/a", to: "old/.", added: "old/a"},
		{from: "/link", to: "old", added: "old/link"},
		{from: "/link/", to: "old", added: "old/link old/link/a"},
		{from: "/link/a", to: "link/", added: "old/a"},
		{from: "/dir/a", to: "link", failure: "it is a symbolic link"},
		{from: "/dir/a", to: "new/", failure: "the directory does not exist"},
		{from: "/dir/a", to: "missing/new", failure: "no such file"},
		{from: "/dir/a/", to: "old", failure: "not a directory"},
		{from: "/dir", to: "file", failure: "cannot copy a directory onto a file"},
		{from: "/missing", to: "old", failure: "no such file"},
		{from: "/dir", to: "../container/dir", failure: "into itself"},
	} {
		t.Run(test.from+" to "+test.to, func(t *testing.T) {
			f := newFixture(t, "mkdir container/dir host/old; touch container/dir/a host/file; ln -s /dir container/link; ln -s old host/link")
			if err := f.copyToHost(test.from, test.to); (err != nil) != (test.failure != "") {
				t.Fatalf("got error %v, expected %q", err, test.failure)
			} else if err != nil {
				testutil.AssertContains(t, err.Error(), test.failure)
			}
			f.assertOutput(`find host -printf '%P\n' | grep -vxE 'old|file|link' | sort`, test.added)
		})
	}
}

func TestCopy_KeepsMetadata(t *testing.T) {
	f := newFixture(t, `cd container; mkdir d; echo x >d/a; ln d/a d/b; ln -s /a d/c; mkfifo -m 620 d/e; chown 5:6 d/a; chmod 4751 d/a
		touch -hd @1000.5 d/* d; chmod 1555 d`)
	const format = ` -printf '%P %y %m %U:%G %n %T@ %l\n' | sort`
	f.options.PreserveOwner = true
	testutil.RequireNoError(t, f.copyToHost("/d", "kept"))
	f.assertOutput("find host/kept"+format, testutil.RunShell(t, f.dir, "find container/d"+format))
	f.options.PreserveOwner = false
	testutil.RequireNoError(t, f.copyToHost("/d", "plain"))
	f.assertOutput("stat -c '%a %u:%g' host/plain/a", "751 0:0")
}

func TestExtract_StaysInDestination(t *testing.T) {
	for name, headers := range map[string][]tar.Header{
		"parent":         {{Name: "../outside"}},
		"through a link": {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "link/outside"}},
		"inner link":     {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "."}, {Name: "link/file"}},
		"hard link":      {{Name: "link", Typeflag: tar.TypeLink, Linkname: "../outside"}},
		"directory":      {{Name: "dir", Typeflag: tar.TypeDir}, {Name: "dir", Typeflag: tar.TypeSymlink, Linkname: ".."}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "echo intact >outside")
			var stream bytes.Buffer
			writer := tar.NewWriter(&stream)
			for _, header := range headers {
				testutil.RequireNoError(t, writer.WriteHeader(&header))
			}
			testutil.RequireNoError(t, writer.Close())
			if err := Extract(t.Context(), &stream, f.locateOnHost("."), f.options); err == nil {
				t.Error("expected an error")
			}
			f.assertOutput("cat outside; stat -c %h outside", "intact 1")
		})
	}
}

// TestCopy_ConcurrentExchange copies while a directory is exchanged with a link that leads outside, and with a FIFO.
func TestCopy_ConcurrentExchange(t *testing.T) {
	f := newFixture(t, `mkdir outside container/dir; echo secret >outside/file; echo public | tee container/dir/file >host/file
		ln -s $PWD/outside container/absolute; ln -s ../outside container/relative; mkfifo container/fifo`)
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			for _, other := range []string{"absolute", "relative", "fifo"} {
				select {
				case <-stop:
					return
				default:
					_ = unix.Renameat2(0, f.dir+"/container/dir", 0, f.dir+"/container/"+other, unix.RENAME_EXCHANGE)
				}
			}
		}
	}()
	var streams bytes.Buffer
	for range 300 {
		// A copy may fail, depending on what it finds.
		_ = Archive(t.Context(), f.locateInContainer("/"), &streams, f.options)
		_ = Archive(t.Context(), f.locateInContainer("/dir/file"), &streams, f.options)
		_ = Copy(t.Context(), f.locateOnHost("file"), f.locateInContainer("/dir/file"), f.options)
	}
	close(stop)
	<-stopped
	testutil.AssertEqual(t, "a stream has the outside file", bytes.Contains(streams.Bytes(), []byte("secret")), false)
	testutil.AssertEqual(t, "outside file", string(testutil.MustGet(os.ReadFile(f.dir+"/outside/file"))), "secret\n")
}

func TestOpenDir_DoesNotOpenFIFO(t *testing.T) {
	f := newFixture(t, "mkfifo container/fifo host/fifo")
	for _, location := range []Location{f.locateInContainer("/fifo"), f.locateOnHost("fifo")} {
		if _, err := location.Filesystem.OpenDir(location.Path); err == nil {
			t.Errorf("%s: expected an error", location.Path)
		}
	}
}
