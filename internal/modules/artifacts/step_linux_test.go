package artifacts_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/manager"
	"berth/internal/modules/artifacts"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/trust"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

type noopProgress struct{}

func (noopProgress) SetMessage(string)                  {}
func (noopProgress) SetDownloaded(string, int64, int64) {}

func startModule(t *testing.T) *artifacts.Module {
	modules := manager.New(manager.Options{})
	t.Cleanup(modules.Shutdown)
	module := artifacts.New(modules, artifacts.Config{Dir: t.TempDir(), BootID: "boot-1"}, artifacts.Dependencies{
		HTTPClients:    httpclient.NewFactory(httpclient.Options{}),
		GetTrustPolicy: func() *trust.Policy { return testutil.MustGet(trust.Load(trust.Options{})) },
	})
	testutil.RequireNoError(t, module.Describe().BlockSetup(t.Context(), nil))
	return module
}

func newRequest(container pod.Container) *launcher.Request {
	revision := &lifecycle.Revision{Spec: pod.Spec{Containers: []pod.Container{container, {Name: "image", Image: "localhost/app:1"}}}}
	return &launcher.Request{Pod: "web", Revision: revision, Progress: noopProgress{}}
}

func TestFetchContents_InstallPruneAndFinalize(t *testing.T) {
	module := startModule(t)
	source := resourcetest.WriteArtifact(t, "bin/app")
	request := newRequest(pod.Container{Name: "app", Artifact: source})
	testutil.RequireNoError(t, module.FetchContents(t.Context(), request))
	testutil.AssertEqual(t, "installation count", len(request.Contents.Artifacts), 1)
	installation := request.Contents.Artifacts["app"]
	request.Contents.Release()

	// A revision with a digest does not need the source.
	testutil.RequireNoError(t, os.Remove(strings.TrimPrefix(source.URL, "file://")))
	testutil.AssertEqual(t, "reason without a digest", pod.ReasonOf(module.FetchContents(t.Context(), request)), pod.ReasonArtifactFailed)
	request.Revision.Digests = map[string]string{"app": installation.Digest}
	testutil.RequireNoError(t, module.FetchContents(t.Context(), request))
	request.Contents.Release()

	countUnused := func(inUse ...string) int {
		return len(testutil.MustGet(module.PruneUnused(t.Context(), func() []string { return inUse }, true)))
	}
	testutil.AssertEqual(t, "unused while a record has the digest", countUnused(installation.Digest), 0)
	testutil.AssertEqual(t, "unused", countUnused(), 1)
	testutil.RequireNoError(t, module.FinalizePod(t.Context(), "web", nil, nil))
	testutil.AssertEqual(t, "unused after FinalizePod", countUnused(), 0)
}

func TestBuildTasks_Command(t *testing.T) {
	module := startModule(t)
	request := newRequest(pod.Container{
		Name: "app", Artifact: resourcetest.WriteArtifact(t, "bin/app"), Command: []string{"bin/app"}, Args: []string{"$(MODE)"},
		ExpandVariables: true, Env: []pod.EnvVar{{Name: "MODE", Value: "fast"}, {Name: "PATH", Value: "/custom"}},
		Security: pod.Security{NoNewPrivileges: true},
	})
	testutil.RequireNoError(t, module.FetchContents(t.Context(), request))
	defer request.Contents.Release()
	installDir := request.Contents.Artifacts["app"].Dir
	containers := request.Revision.Spec.Containers

	for workingDir, expectedDir := range map[string]string{"": installDir, "data": filepath.Join(installDir, "data"), "/srv": "/srv"} {
		containers[0].WorkingDir = workingDir
		run := &launcher.Run{
			Revision: request.Revision, Contents: request.Contents, Hostname: "node",
			Containers: []*launcher.Container{{Spec: &containers[0]}, {Spec: &containers[1]}},
		}
		testutil.RequireNoError(t, module.BuildTasks(t.Context(), run))
		testutil.AssertEqual(t, "the image container has tasks", run.Containers[1].HasTasks, false)
		command := run.Containers[0].Tasks[0].Process.Command
		testutil.AssertDeepEqual(t, command.Argv, []string{filepath.Join(installDir, "bin/app"), "fast"})
		testutil.AssertEqual(t, "working directory", command.Dir, expectedDir)
		testutil.AssertEqual(t, "NoNewPrivileges", command.NoNewPrivileges, true)
		testutil.AssertContains(t, strings.Join(command.Env, "\n"), "PATH=/custom\n", "HOSTNAME=node", "MODE=fast")
	}
}
