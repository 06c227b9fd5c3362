package podlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

var webLog = ID{pod.RunID{Pod: "web", RunNumber: 1}, "app.v2"}

func newTestWriter(t testing.TB, root string, maxBytes int64) *Writer {
	w := NewWriter(root, webLog.Run, webLog.Container, maxBytes)
	t.Cleanup(w.Close)
	return w
}

func openTestReader(t testing.TB, root string, opts ReadOptions) *Reader {
	t.Helper()
	r, err := OpenReader(root, webLog, opts)
	testutil.RequireNoError(t, err)
	t.Cleanup(r.Close)
	return r
}

// readAllLines returns the remaining lines of r, including partial ones.
func readAllLines(t testing.TB, r *Reader) (lines []Line) {
	t.Helper()
	for {
		line, err := r.Next()
		if errors.Is(err, io.EOF) {
			var ok bool
			line, ok = r.ReadPartialLine()
			if !ok {
				return lines
			}
		} else {
			testutil.RequireNoError(t, err)
		}
		line.Text = bytes.Clone(line.Text)
		lines = append(lines, line)
	}
}

func formatLines(lines []Line) []string {
	var out []string
	for _, line := range lines {
		text := fmt.Sprintf("%d %v %s", line.Attempt, line.Stream, line.Text)
		if line.Partial {
			text += "..."
		}
		out = append(out, text)
	}
	return out
}

func assertLines(t *testing.T, root string, opts ReadOptions, expected ...string) {
	t.Helper()
	if diff := cmp.Diff(expected, formatLines(readAllLines(t, openTestReader(t, root, opts)))); diff != "" {
		t.Error(diff)
	}
}

func statSegments(t testing.TB, root string) (paths []string, size int64) {
	segments, err := webLog.listSegments(root)
	testutil.RequireNoError(t, err)
	for _, s := range segments {
		info, err := os.Stat(s.formatPath(root))
		testutil.RequireNoError(t, err)
		paths = append(paths, s.formatPath(root))
		size += info.Size()
	}
	return paths, size
}

func TestReader_Options(t *testing.T) {
	root := t.TempDir()
	w := newTestWriter(t, root, 1<<20)
	w.Write(Stdout, []byte("one\ntw"))
	w.Write(Stderr, []byte("oops\n"))
	w.Write(Stdout, []byte("o\n\ncut"))
	w.SetAttempt(1)
	time.Sleep(time.Millisecond)
	since := time.Now()
	w.Write(Stdout, []byte("again\nprom"))
	w.Write(Stdout, []byte("pt"))

	first := []string{"0 stdout one", "0 stderr oops", "0 stdout two", "0 stdout ", "0 stdout cut..."}
	second := []string{"1 stdout again", "1 stdout prompt..."}
	everything := slices.Concat(first, second)
	assertLines(t, root, ReadOptions{}, everything...)
	assertLines(t, root, ReadOptions{Attempt: new(0)}, first...)
	assertLines(t, root, ReadOptions{Attempt: new(0), Tail: new(3)}, first[2:]...)
	assertLines(t, root, ReadOptions{Since: since}, second...)
	assertLines(t, root, ReadOptions{Since: since.Add(time.Hour)})
	assertLines(t, root, ReadOptions{Tail: new(0)})
	for n := 1; n <= len(everything)+1; n++ {
		assertLines(t, root, ReadOptions{Tail: &n}, everything[max(0, len(everything)-n):]...)
	}

	w.SetAttempt(2)
	if n, err := ReadLatestAttempt(root, webLog); n != 2 || err != nil {
		t.Errorf("latest attempt after a restart without output: expected 2, got %d, %v", n, err)
	}
}

// Arbitrary bytes in arbitrary chunks are read back unchanged, while writers and readers are repeatedly reopened.
func TestReader_RoundTripAcrossCursors(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		root := t.TempDir()
		var expected, got [streamCount][]byte
		var cursor Cursor
		appendLine := func(line Line) {
			got[line.Stream] = append(got[line.Stream], line.Text...)
			if !line.Partial {
				got[line.Stream] = append(got[line.Stream], '\n')
			}
		}
		w := newTestWriter(t, root, 8<<20)
		for range 80 {
			stream := Stream(random.IntN(2))
			chunk := make([]byte, random.IntN(1<<random.IntN(19)))
			for i := range chunk {
				chunk[i] = byte(random.Uint32())
				if chunk[i] == '\n' && len(chunk)%3 == 0 {
					chunk[i] = 0
				}
			}
			w.Write(stream, chunk)
			expected[stream] = append(expected[stream], chunk...)
			if random.IntN(10) == 0 {
				w = newTestWriter(t, root, 8<<20)
			}
			r := openTestReader(t, root, ReadOptions{From: cursor})
			for range random.IntN(100) {
				if line, err := r.Next(); err == nil {
					appendLine(line)
				}
			}
			cursor = r.Cursor()
			r.Close()
		}
		for _, line := range readAllLines(t, openTestReader(t, root, ReadOptions{From: cursor})) {
			appendLine(line)
		}
		for stream := range streamCount {
			if !bytes.Equal(got[stream], expected[stream]) {
				t.Fatalf("seed %d, %v: content differs: expected %d bytes, got %d", seed, stream, len(expected[stream]), len(got[stream]))
			}
		}
		lines := formatLines(readAllLines(t, openTestReader(t, root, ReadOptions{})))
		tailCount := 2 + random.IntN(2000)
		tail := formatLines(readAllLines(t, openTestReader(t, root, ReadOptions{Tail: &tailCount})))
		if len(tail) < min(tailCount, len(lines)) || tail[len(tail)-1] != lines[len(lines)-1] {
			t.Fatalf("seed %d: Tail %d returned %d of %d lines", seed, tailCount, len(tail), len(lines))
		}
	}
}

func TestWriter_ReopensCorruptLog(t *testing.T) {
	for name, corruption := range map[string]string{
		"torn":  "2027-01-01T00:00:00.000000000Z 3 stdout F hal",
		"zeros": strings.Repeat("\x00", 3*blockSize),
		"junk":  strings.Repeat("x", 3*blockSize) + "\nmore\n",
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			w := newTestWriter(t, root, 8<<20)
			w.SetAttempt(3)
			w.Write(Stdout, []byte("whole\nbeg"))
			_, err := w.file.WriteString(corruption)
			testutil.RequireNoError(t, err)
			assertLines(t, root, ReadOptions{}, "3 stdout whole", "3 stdout beg...")

			w = newTestWriter(t, root, 8<<20)
			w.SetAttempt(3)
			w.Write(Stdout, []byte("un\n"))
			assertLines(t, root, ReadOptions{}, "3 stdout whole", "3 stdout begun")
			assertLines(t, root, ReadOptions{Tail: new(1)}, "3 stdout begun")
		})
	}
}

func TestWriter_SizeLimitAcrossRestarts(t *testing.T) {
	const limit = 64 << 10
	root := t.TempDir()
	w := newTestWriter(t, root, limit)
	w.Write(Stdout, []byte("first\n"))
	slowReader := openTestReader(t, root, ReadOptions{})
	readAllLines(t, slowReader)
	for n := range 5000 {
		w.SetAttempt(n)
		w.Write(Stderr, []byte("crash\n"))
		if n%50 == 49 {
			if paths, size := statSegments(t, root); size > limit || len(paths) > segmentsPerLog+1 || (n > 1000 && size < limit*3/4) {
				t.Fatalf("restart %d: %d bytes in %d files", n, size, len(paths))
			}
		}
	}
	assertLines(t, root, ReadOptions{Attempt: new(4998)}, "4998 stderr crash")
	got := strings.Join(formatLines(readAllLines(t, slowReader)), "\n")
	if noticeCount := strings.Count(got, "rotated away"); noticeCount != 1 || !strings.HasSuffix(got, "4999 stderr crash") {
		t.Errorf("slow reader: expected one gap notice and then the last line, got %d notices", noticeCount)
	}
}

func TestReader_FollowsAcrossRotation(t *testing.T) {
	const linesPerStream = 30000
	root := t.TempDir()
	watcher, err := NewWatcher(root, "")
	testutil.RequireNoError(t, err)
	defer watcher.Close()
	w := newTestWriter(t, root, 4<<20)
	r := openTestReader(t, root, ReadOptions{})
	var writers sync.WaitGroup
	defer writers.Wait()
	for _, stream := range []Stream{Stdout, Stderr} {
		writers.Go(func() {
			for n := range linesPerStream {
				w.Write(stream, fmt.Appendf(nil, "%d\n", n))
			}
		})
	}
	var counts [streamCount]int
	for counts[Stdout]+counts[Stderr] < 2*linesPerStream {
		line, err := r.Next()
		if errors.Is(err, io.EOF) {
			_, err = watcher.Wait(t.Context())
			testutil.RequireNoError(t, err)
			continue
		}
		testutil.RequireNoError(t, err)
		if string(line.Text) != fmt.Sprint(counts[line.Stream]) {
			t.Fatalf("%v line %d is %q", line.Stream, counts[line.Stream], line.Text)
		}
		counts[line.Stream]++
	}
	if paths, _ := statSegments(t, root); len(paths) < 4 {
		t.Errorf("expected at least 4 segments, got %d", len(paths))
	}
}

func TestRetainRunsAndRemovePodLogs(t *testing.T) {
	root := t.TempDir()
	for _, run := range []pod.RunID{
		{Pod: "web", RunNumber: 1}, {Pod: "web", RunNumber: 10}, {Pod: "web", RunNumber: 2}, {Pod: "web.1", RunNumber: 2},
	} {
		NewWriter(root, run, webLog.Container, 0).Close()
	}
	r := openTestReader(t, root, ReadOptions{})
	readAllLines(t, r)
	cursor := r.Cursor()
	testutil.RequireNoError(t, RetainRuns(root, "web", []int{2, 10}))
	ids, err := ListLogs(root, "web")
	testutil.RequireNoError(t, err)
	if len(ids) != 2 || ids[0].Run.RunNumber != 2 || ids[1].Run.RunNumber != 10 || ids[0].Container != webLog.Container {
		t.Errorf("expected the logs of runs 2 and 10, got %v", ids)
	}
	if _, err := r.Next(); !errors.Is(err, ErrRemoved) {
		t.Errorf("reading a deleted log: %v", err)
	}
	testutil.RequireNoError(t, RemovePodLogs(root, "web"))
	if names, err := ListPods(root); err != nil || len(names) != 1 || names[0] != "web.1" {
		t.Errorf("expected only pod web.1, got %v, %v", names, err)
	}
	newTestWriter(t, root, 0).Write(Stdout, []byte("recreated\n"))
	if got := formatLines(readAllLines(t, openTestReader(t, root, ReadOptions{From: cursor}))); got[len(got)-1] != "0 stdout recreated" {
		t.Errorf("cursor from the deleted log: got %q", got)
	}
}

func FuzzCorruptFile(f *testing.F) {
	f.Add([]byte("2027-01-01T00:00:00.000000000Z 0 stdout P a\n2027-01-01T00:00:00.000000000Z 1 notice F \n2027"))
	root := f.TempDir()
	testutil.RequireNoError(f, os.Mkdir(getPodDir(root, "web"), 0o700))
	f.Fuzz(func(t *testing.T, data []byte) {
		testutil.RequireNoError(t, os.WriteFile(segment{webLog, 1}.formatPath(root), data, 0o600))
		w := newTestWriter(t, root, 1<<30)
		w.SetAttempt(w.attempt ^ 1)
		w.Write(Stdout, []byte("last\n"))
		for _, opts := range []ReadOptions{{}, {Tail: new(1)}} {
			if lines := readAllLines(t, openTestReader(t, root, opts)); len(lines) == 0 || string(lines[len(lines)-1].Text) != "last" {
				t.Fatalf("read %q", formatLines(lines))
			}
		}
	})
}

func BenchmarkWrite(b *testing.B) {
	w := newTestWriter(b, b.TempDir(), 64<<20)
	chunk := bytes.Repeat([]byte(strings.Repeat("x", 79)+"\n"), 400)
	b.SetBytes(int64(len(chunk)))
	for b.Loop() {
		w.Write(Stdout, chunk)
	}
}
