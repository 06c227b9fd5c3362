package launcher_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/test/testutil"
)

func TestReleaseRun_KeepsInventoryUntilSuccess(t *testing.T) {
	for _, call := range []string{"supervisor.RemoveRun", "step.ReleaseRun"} {
		t.Run(call, func(t *testing.T) {
			f := newFixture(t, launcher.HostCommands{})
			var dirs []string
			f.addStep("step").onProvision = func(run *launcher.Run) {
				dirs = []string{run.BundleDir, run.ScratchDir}
				testutil.RequireNoError(t, os.MkdirAll(run.ScratchDir, 0o700))
			}
			testutil.RequireNoError(t, f.provisionRun(pod.Spec{}))
			failure := errors.New("device busy")
			f.failCall(call, failure)
			expectErrorIs(t, f.launcher.ReleaseRun(t.Context(), f.runID), failure)
			testutil.AssertEqual(t, "last call", f.calls[len(f.calls)-1], call)
			testutil.AssertDeepEqual(t, f.launcher.ListRuns("web"), []int{1})
			testutil.AssertDeepEqual(t, f.launcher.ListDigests(), []string{"sha256:app", "sha256:transferred"})

			clear(f.callbacks)
			testutil.RequireNoError(t, f.launcher.ReleaseRun(t.Context(), f.runID), f.launcher.ReleaseRun(t.Context(), f.runID))
			testutil.AssertDeepEqual(t, f.launcher.ListDigests(), []string{"sha256:transferred"})
			testutil.AssertEqual(t, "pod count", len(testutil.MustGet(f.launcher.Rescan())), 0)
			for _, dir := range dirs {
				_, err := os.Stat(dir)
				expectErrorIs(t, err, fs.ErrNotExist)
			}
		})
	}
}

func TestRescan_MergesAllSources(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	testutil.RequireNoError(t,
		os.MkdirAll(launcher.GetBundleDir(f.paths, pod.RunID{Pod: "bundle", RunNumber: 2}), 0o700),
		os.MkdirAll(filepath.Join(f.paths.ScratchDir(), pod.RunID{Pod: "web", RunNumber: 3}.String()), 0o700))
	f.addStep("failing")
	f.addStep("network").hostRuns = []pod.RunID{{Pod: "web", RunNumber: 3}, {Pod: "web", RunNumber: 4}}
	failure := errors.New("permission denied")
	f.failCall("failing.ListRuns", failure)

	names, err := f.launcher.Rescan()
	expectErrorIs(t, err, failure)
	testutil.AssertDeepEqual(t, slices.Sorted(slices.Values(names)), []pod.Name{"bundle", "web"})
	testutil.AssertDeepEqual(t, slices.Sorted(slices.Values(f.launcher.ListRuns("web"))), []int{3, 4})
}

func TestRescan_KeepsRevisionOfKnownRun(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	step := f.addStep("step")
	step.inapplicable = true
	testutil.RequireNoError(t, f.provisionRun(pod.Spec{}))
	testutil.MustGet(f.launcher.Rescan())
	testutil.RequireNoError(t, f.launcher.ReleaseRun(t.Context(), f.runID))
	testutil.AssertEqual(t, "tracked calls", len(step.trackedResults), 0)
}
