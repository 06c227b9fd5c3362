package eventlog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"berth/internal/pod"
)

// The first release wrote testdata/v1. Never regenerate it.
func TestLog_ReleasedFormat(t *testing.T) {
	now := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	expected := []pod.Event{
		{Time: now, Pod: "web", Container: "app", Kind: pod.EventCrashed, RevisionHash: "revision-hash", ExitCode: new(3), Message: "two\nlines"},
		{Time: now.Add(time.Second), Pod: "web", Kind: pod.EventReady},
	}
	if diff := cmp.Diff(expected, listEvents(t, "testdata/v1", Filter{})); diff != "" {
		t.Errorf("decoded events (-expected +actual):\n%s", diff)
	}

	dir := t.TempDir()
	for _, entry := range expected {
		Open(dir).Append(entry)
	}
	if diff := cmp.Diff(readStoredLines(t, "testdata/v1"), readStoredLines(t, dir)); diff != "" {
		t.Errorf("encoded events (-expected +actual):\n%s", diff)
	}
}

// readStoredLines returns the lines of the event file of pod "web" in dir, without their write timestamps.
func readStoredLines(t *testing.T, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "web", "0.events.*.log"))
	if err != nil || len(paths) != 1 {
		t.Fatalf("expected one event file in %s, got %q, %v", dir, paths, err)
	}
	content, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for line := range strings.Lines(string(content)) {
		_, rest, _ := strings.Cut(line, " ")
		lines = append(lines, rest)
	}
	return lines
}
