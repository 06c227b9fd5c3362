package stdio

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/state/podlog"
	"berth/test/testutil"
)

type fakeLog struct {
	mu     sync.Mutex
	output map[podlog.Stream]string
}

func (l *fakeLog) Write(stream podlog.Stream, chunk []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.output[stream] += string(chunk)
}

func (l *fakeLog) getOutput(stream podlog.Stream) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.output[stream]
}

func newTestStreams(t *testing.T, pathPrefix string, inheritedFDs map[string]int) (*Streams, *fakeLog) {
	t.Helper()
	pool, err := NewPool(inheritedFDs)
	testutil.RequireNoError(t, err)
	log := &fakeLog{output: map[podlog.Stream]string{}}
	redact := strings.NewReplacer("hunter2", "[secret]").Replace
	streams := NewStreams(pool, Config{Pod: "web", PathPrefix: pathPrefix, Log: log, Redact: redact})
	t.Cleanup(streams.Close)
	return streams, log
}

func writeOutput(streams *Streams, fd int, text string) error {
	return streams.WithFiles(func(files []*os.File) error {
		_, err := files[fd].WriteString(text)
		return err
	})
}

func TestStreams_RedactsOnlyRuntimeOutput(t *testing.T) {
	streams, log := newTestStreams(t, filepath.Join(t.TempDir(), "app"), nil)
	testutil.RequireNoError(t, streams.WithRedaction(func() error { return writeOutput(streams, 2, "runtime hunter2\n") }))
	testutil.RequireNoError(t, writeOutput(streams, 1, "task hunter2\n"))
	streams.Flush()
	testutil.AssertEqual(t, "stderr", log.getOutput(podlog.Stderr), "runtime [secret]\n")
	testutil.AssertEqual(t, "stdout", log.getOutput(podlog.Stdout), "task hunter2\n")
}

func TestStreams_OutputSurvivesUpgrade(t *testing.T) {
	pathPrefix := filepath.Join(t.TempDir(), "app")
	oldStreams, _ := newTestStreams(t, pathPrefix, nil)
	testutil.RequireNoError(t, oldStreams.Reattach(reportExitedProcess))
	fds := oldStreams.pool.DuplicateFDs()
	testutil.AssertDeepEqual(t, slices.Sorted(maps.Keys(fds)), []string{pathPrefix + ".stderr", pathPrefix + ".stdout"})
	oldStreams.Close()
	testutil.AssertEqual(t, "open pipes after Close", len(oldStreams.pool.DuplicateFDs()), 0)

	// Only the duplicate keeps the data of a writer that exits during the upgrade.
	testutil.RequireNoError(t, os.WriteFile(pathPrefix+".stdout", []byte("final line\n"), 0))
	newStreams, log := newTestStreams(t, pathPrefix, fds)
	testutil.RequireNoError(t, newStreams.Reattach(reportExitedProcess))
	newStreams.Flush()
	testutil.AssertEqual(t, "stdout", log.getOutput(podlog.Stdout), "final line\n")
	testutil.AssertEqual(t, "unclaimed descriptors", len(newStreams.pool.inheritedFDs), 0)
}

func TestLinkFIFOs_SharesOutput(t *testing.T) {
	sourcePrefix := filepath.Join(t.TempDir(), "old")
	targetPrefix := filepath.Join(t.TempDir(), "new")
	source, _ := newTestStreams(t, sourcePrefix, nil)
	testutil.RequireNoError(t, source.Reattach(reportExitedProcess))
	testutil.RequireNoError(t, LinkFIFOs(sourcePrefix, targetPrefix), LinkFIFOs(sourcePrefix, targetPrefix))
	target, log := newTestStreams(t, targetPrefix, nil)
	testutil.RequireNoError(t, target.Reattach(reportExitedProcess))
	source.Close()

	testutil.RequireNoError(t, os.WriteFile(sourcePrefix+".stdout", []byte("line\n"), 0))
	target.Flush()
	testutil.AssertEqual(t, "stdout", log.getOutput(podlog.Stdout), "line\n")
}

func TestCapture_TruncatesOutput(t *testing.T) {
	capture, err := NewCapture()
	testutil.RequireNoError(t, err)
	_, err = capture.File.Write(bytes.Repeat([]byte("x"), 100*maxCapturedBytes))
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "captured bytes", len(capture.ReadOutput()), maxCapturedBytes)
}

func reportExitedProcess(int) (*os.File, error) { return nil, os.ErrProcessDone }

func TestStreams_OutputSurvivesDeletedFIFO(t *testing.T) {
	pathPrefix := filepath.Join(t.TempDir(), "app")
	processStdout := testutil.MustGet(openFIFO(pathPrefix+stdoutSuffix, 0))
	defer processStdout.Close()
	testutil.RequireNoError(t, os.Remove(pathPrefix+stdoutSuffix))
	streams, log := newTestStreams(t, pathPrefix, nil)
	testutil.RequireNoError(t, streams.Reattach(func(fd int) (*os.File, error) {
		if fd != unix.Stdout {
			return reportExitedProcess(fd)
		}
		return os.NewFile(uintptr(testutil.MustGet(unix.Dup(int(processStdout.Fd())))), "stdout"), nil
	}))
	testutil.MustGet(processStdout.WriteString("first attempt\n"))
	streams.Flush()
	testutil.RequireNoError(t, writeOutput(streams, unix.Stdout, "second attempt\n"))
	streams.Flush()
	testutil.AssertEqual(t, "stdout", log.getOutput(podlog.Stdout), "first attempt\nsecond attempt\n")
}
