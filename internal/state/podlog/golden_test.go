package podlog

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

// The files in testdata/logs have the released format.
func TestGolden_ReadReleasedLog(t *testing.T) {
	const root = "testdata/logs"
	id := ID{Run: pod.RunID{Pod: "web", RunNumber: 7}, Container: "app.v2"}
	ids, err := ListLogs(root, "web")
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, ids, []ID{id})

	reader, err := OpenReader(root, id, ReadOptions{})
	testutil.RequireNoError(t, err)
	defer reader.Close()
	var actual []string
	for _, line := range readAllLines(t, reader) {
		actual = append(actual, fmt.Sprintf("%s %d %d %s", line.Time.Format(time.RFC3339Nano), line.Attempt, line.Stream, line.Text))
	}
	testutil.AssertDeepEqual(t, actual, []string{
		"2027-01-02T03:04:05.000000006Z 1 0 one",
		"2027-01-02T03:04:07Z 1 1 failure",
		"2027-01-02T03:04:06Z 1 0 two",
		"2027-01-02T03:04:10Z 2 2 3 lines of output were dropped",
	})
	testutil.AssertDeepEqual(t, reader.Cursor(), Cursor{1301, 1301, 1301})
}

func TestGolden_WriteReleasedLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := t.TempDir()
		writer := NewWriter(root, pod.RunID{Pod: "web", RunNumber: 7}, "app.v2", 1<<20)
		writer.Write(Stdout, []byte("one\ntw"))
		writer.SetAttempt(1)
		writer.Write(Stderr, []byte("failure\n"))
		writer.Close()

		// The synctest clock starts at 2000-01-01, which is the first file's position in nanoseconds.
		actual, err := os.ReadFile(filepath.Join(root, "web", "7.app.v2.946684800000000000.log"))
		testutil.RequireNoError(t, err)
		testutil.AssertDeepEqual(t, string(actual), ""+
			"2000-01-01T00:00:00.000000000Z 0 stdout F one\n"+
			"2000-01-01T00:00:00.000000000Z 0 stdout P tw\n"+
			"2000-01-01T00:00:00.000000000Z 1 notice F \n"+
			"2000-01-01T00:00:00.000000000Z 1 stderr F failure\n"+
			"2000-01-01T00:00:00.000000000Z 1 notice F \n")
	})
}
