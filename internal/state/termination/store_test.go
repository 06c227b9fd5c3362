package termination

import (
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

func newRunID(runNumber int) pod.RunID { return pod.RunID{Pod: "web", RunNumber: runNumber} }

func newReport(runNumber int) pod.Report {
	containers := []pod.ContainerStatus{{Name: "app", FinishedAt: &time.Time{}}}
	return pod.Report{Pods: []pod.Status{{Name: "web", RunNumber: runNumber, Containers: containers}}}
}

func readMessage(store Store, runNumber int) string {
	return store.AddMessages(newReport(runNumber)).Pods[0].Containers[0].TerminationMessage
}

func TestSaveMessage(t *testing.T) {
	store := NewStore(layout.Layout{RunDir: t.TempDir()})
	for message, expected := range map[string]string{
		"done":   "done",
		"":       "",
		"a\xffb": "ab",
		"é" + strings.Repeat("x", MaxMessageBytes-1): strings.Repeat("x", MaxMessageBytes-1),
	} {
		testutil.RequireNoError(t, store.SaveMessage(newRunID(1), "app", "earlier"), store.SaveMessage(newRunID(1), "app", message))
		testutil.AssertEqual(t, "message", readMessage(store, 1), expected)
		testutil.AssertEqual(t, "message of another run", readMessage(store, 2), "")
	}
}

// The statuses in a report are shared with the modules that publish them.
func TestAddMessages_DoesNotModifyReport(t *testing.T) {
	store := NewStore(layout.Layout{RunDir: t.TempDir()})
	testutil.RequireNoError(t, store.SaveMessage(newRunID(1), "app", "private"))
	report := newReport(1)
	store.AddMessages(report)
	testutil.AssertDeepEqual(t, report, newReport(1))
}

func TestRemoval(t *testing.T) {
	store := NewStore(layout.Layout{RunDir: t.TempDir()})
	for _, runNumber := range []int{1, 2, 3, 4} {
		testutil.RequireNoError(t, store.SaveMessage(newRunID(runNumber), "app", "x"))
	}
	assertMessages := func(description, expected string) {
		t.Helper()
		messages := []string{readMessage(store, 1), readMessage(store, 2), readMessage(store, 3), readMessage(store, 4)}
		testutil.AssertEqual(t, description, strings.Join(messages, ","), expected)
	}
	isReleased := func(runID pod.RunID) bool { return runID.RunNumber != 1 }
	testutil.RequireNoError(t, store.RemoveEarlierRuns(newRunID(5), isReleased))
	assertMessages("after a run without a message", "x,x,x,x")
	testutil.RequireNoError(t, store.RemoveEarlierRuns(newRunID(3), isReleased))
	assertMessages("after run 3", "x,,x,x")
	testutil.RequireNoError(t, store.RemovePod("web"))
	assertMessages("after the pod", ",,,")
}
