package launcher_test

import (
	"context"
	"errors"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/artifact"
	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

// addInstaller adds a step that installs one artifact in the returned store. The returned spec has its container.
func (f *fixture) addInstaller(name string) (resourcetest.ArtifactStore, pod.Spec) {
	store := resourcetest.NewArtifactStore(f.t)
	source := resourcetest.WriteArtifact(f.t, "bin/app")
	f.addBuilder(name).onFetch = func(ctx context.Context, request *launcher.Request) error {
		installation, err := store.Install(context.WithoutCancel(ctx), artifact.InstallRequest{Pod: request.Pod, Artifact: *source})
		if err == nil {
			request.Contents.Artifacts = map[string]artifact.Installation{"app": installation}
		}
		return err
	}
	return store, pod.Spec{Containers: []pod.Container{{Name: "app", Artifact: source}}}
}

func TestPrepareRevision_HoldsContentsUntilRelease(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	store, spec := f.addInstaller("installer")
	prepared, err := f.prepareRevision(spec)
	testutil.RequireNoError(t, err)
	testutil.AssertEqual(t, "intent hash", prepared.Revision.IntentHash, "intent")
	testutil.AssertContains(t, prepared.Revision.Digests["app"], "sha256:")
	testutil.AssertEqual(t, "released installations", store.CountReleased(), 0)
	prepared.Release()
	testutil.AssertEqual(t, "released installations", store.CountReleased(), 1)
}

func TestPrepareRevision_ReleasesContentsAfterError(t *testing.T) {
	for _, call := range []string{"installer.FetchContents", "other.FetchContents", "other.PrepareRevision"} {
		t.Run(call, func(t *testing.T) {
			f := newFixture(t, launcher.HostCommands{})
			store, spec := f.addInstaller("installer")
			f.addStep("other")
			failure := errors.New("injected failure")
			f.failCall(call, failure)
			_, err := f.prepareRevision(spec)
			expectErrorIs(t, err, failure)
			testutil.AssertEqual(t, "released installations", store.CountReleased(), 1)
		})
	}
}

func TestProvisionRun_AlwaysReleasesContents(t *testing.T) {
	for _, call := range []string{
		"other.FetchContents", "boot.Wait ", "other.ProvisionRun", "other.BuildTasks", "supervisor.WaitUntilConnected",
		"other.ValidateRun", "supervisor.CreateRun", "none",
	} {
		t.Run(call, func(t *testing.T) {
			f := newFixture(t, launcher.HostCommands{})
			store, spec := f.addInstaller("installer")
			spec.Compat.WaitForBoot = true
			f.addStep("other")
			failure := errors.New("injected failure")
			f.failCall(call, failure)
			if err := f.provisionRun(spec); call == "none" {
				testutil.RequireNoError(t, err)
			} else {
				expectErrorIs(t, err, failure)
				testutil.AssertDeepEqual(t, f.launcher.ListRuns("web"), []int{1})
			}
			testutil.AssertEqual(t, "released installations", store.CountReleased(), 1)
		})
	}
}

func TestPrepareRevision_FailedBeforeFetch(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	f.addStep("step")
	failure := errors.New("hook failed")
	f.failCall("step.BeforeFetch", failure)
	_, err := f.prepareRevision(pod.Spec{})
	expectErrorIs(t, err, failure)
	f.expectCalls("step.BeforeFetch")
}

func TestPrepareRevision_FailedFetcherCancelsOthers(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	slow := f.addStep("slow")
	slow.onFetch = func(ctx context.Context, _ *launcher.Request) error {
		<-ctx.Done()
		return errors.New("download interrupted")
	}
	failing := f.addStep("failing")
	failure := errors.New("HTTP 404")
	f.failCall("failing.FetchContents", failure)
	_, err := f.prepareRevision(pod.Spec{})
	expectErrorIs(t, err, failure)
	expectErrorIs(t, failing.trackedResults[1], failure)
	expectErrorIs(t, slow.trackedResults[1], context.Canceled)
	f.expectCalls("slow.BeforeFetch", "failing.BeforeFetch", "failing.FetchContents",
		"slow.OnFetchError HTTP 404", "failing.OnFetchError HTTP 404")
}

func TestPrepareRevision_ImageVolumes(t *testing.T) {
	for mountPath, expected := range map[string]bool{"/data": false, "/other": true} {
		f := newFixture(t, launcher.HostCommands{})
		f.addStep("step").onFetch = func(_ context.Context, request *launcher.Request) error {
			config := v1.Config{Volumes: map[string]struct{}{"/data": {}}}
			request.Contents.Images = map[string]*image.Image{"app": {Digest: "sha256:image", Config: config}}
			request.Warnings = []string{"stale tag"}
			return nil
		}
		prepared, err := f.prepareRevision(pod.Spec{Containers: []pod.Container{{Name: "app", Mounts: []pod.Mount{{Path: mountPath}}}}})
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "HasImageVolumes with a mount at "+mountPath, prepared.Revision.HasImageVolumes, expected)
		testutil.AssertDeepEqual(t, prepared.Revision.Digests, map[string]string{"app": "sha256:image"})
		testutil.AssertDeepEqual(t, prepared.Warnings, []string{"stale tag"})
	}
}

func TestFetchEach_ReturnsPartialResults(t *testing.T) {
	spec := &pod.Spec{Containers: []pod.Container{{Name: "slow"}, {Name: "failing"}, {Name: "artifact", Artifact: &pod.Artifact{}}}}
	failure := errors.New("HTTP 404")
	results, err := launcher.FetchEach(t.Context(), spec, launcher.HasImage, func(ctx context.Context, container *pod.Container) (int, error) {
		if container.Name == "failing" {
			return 0, failure
		}
		<-ctx.Done()
		return 1, nil
	})
	expectErrorIs(t, err, failure)
	testutil.AssertDeepEqual(t, results, map[string]int{"slow": 1})
}
