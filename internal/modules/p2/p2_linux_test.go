package p2_test

import (
	"context"
	"os"
	"os/user"
	"path/filepath"
	"testing"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/manager"
	"berth/internal/modules/p2"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/artifact"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

// fixture has a p2 pod "web" with one launchable, "app". It is the module's ContentFetcher.
type fixture struct {
	module   *p2.Module
	t        *testing.T
	homeDir  string
	store    resourcetest.ArtifactStore
	revision *lifecycle.Revision
}

func newFixture(t *testing.T, launchable pod.Launchable, fileNames ...string) *fixture {
	homesDir := t.TempDir()
	f := &fixture{t: t, homeDir: filepath.Join(homesDir, "web"), store: resourcetest.NewArtifactStore(t)}
	f.module = p2.New(manager.New(manager.Options{}), homesDir, f)
	f.revision = &lifecycle.Revision{Digests: map[string]string{"app": "sha256:app"}, Spec: pod.Spec{
		Home:       &pod.Home{ID: "web-id", RunAs: testutil.MustGet(user.Current()).Username},
		Containers: []pod.Container{{Name: "app", Artifact: resourcetest.WriteArtifact(t, fileNames...), Launchable: &launchable}},
	}}
	return f
}

func (f *fixture) FetchContents(ctx context.Context, name pod.Name, revision *lifecycle.Revision) (launcher.Contents, error) {
	installation, err := f.store.Install(ctx, artifact.InstallRequest{Pod: name, Artifact: *revision.Spec.Containers[0].Artifact})
	return launcher.Contents{Artifacts: map[string]artifact.Installation{"app": installation}}, err
}

func (f *fixture) buildRun(isRecovery bool) *launcher.Run {
	ctx := f.t.Context()
	run := &launcher.Run{
		ID: pod.RunID{Pod: "web", RunNumber: 1}, Revision: f.revision, IsRecovery: isRecovery,
		Contents: testutil.MustGet(f.FetchContents(ctx, "web", f.revision)),
		Containers: []*launcher.Container{
			{Spec: &f.revision.Spec.Containers[0], BaseTask: supervisorapi.TaskSpec{Container: "app", Kind: supervisorapi.KindMain}},
		},
	}
	defer run.Contents.Release()
	testutil.RequireNoError(f.t, f.module.ProvisionRun(ctx, run), f.module.BuildTasks(ctx, run))
	return run
}

func mapKindsByName(tasks []supervisorapi.TaskSpec) map[string]supervisorapi.TaskKind {
	kinds := map[string]supervisorapi.TaskKind{}
	for _, task := range tasks {
		kinds[task.Name] = task.Kind
	}
	return kinds
}

func TestBuildTasks_HoistLaunchable(t *testing.T) {
	f := newFixture(t, pod.Launchable{RestartTimeout: time.Minute}, "bin/launch", "bin/post-activate", "bin/enable", "bin/disable")
	run := f.buildRun(false)
	container := run.Containers[0]
	testutil.AssertEqual(t, "pod ID", run.PodID, "web-id")
	testutil.AssertEqual(t, "ExportsEnv", container.ExportsEnv, true)
	testutil.AssertDeepEqual(t, mapKindsByName(run.SetupTasks),
		map[string]supervisorapi.TaskKind{"app.0.post-activate": supervisorapi.KindScript})
	main := container.Tasks[0]
	testutil.AssertContains(t, main.Name, "app.1.")
	testutil.AssertDeepEqual(t, mapKindsByName(container.Tasks), map[string]supervisorapi.TaskKind{
		main.Name: supervisorapi.KindMain, "app.2.enable": supervisorapi.KindScript, "app.3.disable": supervisorapi.KindStopScript,
	})
	testutil.AssertEqual(t, "grace period", *main.StopGracePeriod, time.Minute)
	testutil.AssertEqual(t, "transfer policy", main.TransferPolicy, nil)
	testutil.AssertEqual(t, "stop signal of a script", container.Tasks[1].StopSignal, "SIGKILL")
}

func TestBuildTasks_NoHaltOnUpdate(t *testing.T) {
	f := newFixture(t, pod.Launchable{NoHaltOnUpdate: true}, "bin/launch")
	task := f.buildRun(false).Containers[0].Tasks[0]
	testutil.AssertEqual(t, "a zero restart_timeout disables the kill", *task.StopGracePeriod > 365*24*time.Hour, true)
	// Running processes are matched by Key, so its format must not change between releases.
	testutil.AssertEqual(t, "key", task.TransferPolicy.Key, `"app" "bin/launch" ""`)
	testutil.AssertEqual(t, "digest", task.TransferPolicy.Digest, "sha256:app")
	testutil.AssertEqual(t, "RejectTransfer for an update", task.TransferPolicy.RejectTransfer, false)
	testutil.AssertEqual(t, "RejectTransfer for a recovery", f.buildRun(true).Containers[0].Tasks[0].TransferPolicy.RejectTransfer, true)

	f.revision.Spec.Job = true
	testutil.AssertEqual(t, "transfer policy of a job", f.buildRun(false).Containers[0].Tasks[0].TransferPolicy, nil)
}

func TestBuildTasks_WithoutEntryPoint(t *testing.T) {
	f := newFixture(t, pod.Launchable{}, "README")
	container := f.buildRun(false).Containers[0]
	testutil.AssertEqual(t, "HasTasks", container.HasTasks, true)
	testutil.AssertEqual(t, "task count", len(container.Tasks), 0)

	state := &lifecycle.RunState{Ready: true, Containers: []pod.ContainerStatus{{Name: "app"}}}
	testutil.AssertEqual(t, "warning count without a process", len(f.module.InspectRun(state)), 1)
	state.Containers[0].StartedAt = new(time.Now())
	testutil.AssertEqual(t, "warning count with a process", len(f.module.InspectRun(state)), 0)
}

func TestFinalizePod_RetainsOwnFiles(t *testing.T) {
	f := newFixture(t, pod.Launchable{}, "bin/launch")
	run := f.buildRun(false)
	testutil.RequireNoError(t, f.module.ActivateRun(t.Context(), run.ID, f.revision))
	testutil.AssertEqual(t, "released installations", f.store.CountReleased(), 1)
	testutil.MustGet(os.Stat(filepath.Join(f.homeDir, "app", "current", "bin", "launch")))

	dataPath := filepath.Join(f.homeDir, "data")
	testutil.RequireNoError(t, os.WriteFile(dataPath, []byte("rows"), 0o600), f.module.FinalizePod(t.Context(), "web", f.revision, nil))
	testutil.MustGet(os.Stat(dataPath))
	testutil.RequireNoError(t, f.module.VisitUnusedData(func(owner pod.Name, item control.PruneItem, remove func() error) {
		testutil.AssertEqual(t, "owner", owner, "web")
		testutil.AssertEqual(t, "kind", item.Kind, "home")
		testutil.RequireNoError(t, remove())
	}))
	_, err := os.Stat(f.homeDir)
	testutil.AssertEqual(t, "the home has been deleted", os.IsNotExist(err), true)
}
