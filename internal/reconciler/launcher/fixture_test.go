package launcher_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

const secretValue = "correct-horse-battery"

// fixture is a Launcher with recording steps. It also implements the launcher's Supervisor, BootWaiter and Progress.
type fixture struct {
	launcher *launcher.Launcher
	t        *testing.T
	paths    layout.Layout
	runID    pod.RunID
	// callbacks has a function to run for a call such as "first.ProvisionRun". Its error is the call's result.
	callbacks   map[string]func() error
	createdSpec supervisorapi.RunSpec

	mu    sync.Mutex
	calls []string
}

func newFixture(t *testing.T, commands launcher.HostCommands) *fixture {
	f := &fixture{
		t: t, paths: layout.Layout{StateDir: t.TempDir(), RunDir: t.TempDir()}, runID: pod.RunID{Pod: "web", RunNumber: 1},
		callbacks: map[string]func() error{},
	}
	config := launcher.Config{Paths: f.paths, MaxLogBytes: 4096, Commands: commands}
	f.launcher = launcher.New(config, launcher.Dependencies{Supervisor: f, BootWaiter: f})
	return f
}

func (f *fixture) recordCall(call string) error {
	f.mu.Lock()
	f.calls = append(f.calls, call)
	f.mu.Unlock()
	if callback := f.callbacks[call]; callback != nil {
		return callback()
	}
	return nil
}

func (f *fixture) failCall(call string, err error) { f.callbacks[call] = func() error { return err } }

// expectCalls checks and clears the recorded calls. It sorts adjacent FetchContents calls, which are concurrent.
func (f *fixture) expectCalls(expected ...string) {
	f.t.Helper()
	isFetch := func(call string) bool { return strings.HasSuffix(call, ".FetchContents") }
	if start := slices.IndexFunc(f.calls, isFetch); start >= 0 {
		end := start
		for end < len(f.calls) && isFetch(f.calls[end]) {
			end++
		}
		slices.Sort(f.calls[start:end])
	}
	testutil.AssertDeepEqual(f.t, f.calls, expected)
	f.calls = nil
}

func (f *fixture) prepareRevision(spec pod.Spec) (launcher.PreparedRevision, error) {
	return f.launcher.PrepareRevision(f.t.Context(), f.runID.Pod, lifecycle.Intent{Hash: "intent", Spec: &spec}, nil, f)
}

func (f *fixture) provisionRun(spec pod.Spec) error {
	revision := lifecycle.Revision{Spec: spec, Digests: map[string]string{"app": "sha256:app"}}
	return f.launcher.ProvisionRun(f.t.Context(), f.runID, &lifecycle.Instance{Revision: revision}, f)
}

func (f *fixture) WaitUntilConnected(context.Context) error {
	return f.recordCall("supervisor.WaitUntilConnected")
}

func (f *fixture) CreateRun(spec supervisorapi.RunSpec) error {
	f.createdSpec = spec
	return f.recordCall("supervisor.CreateRun")
}

func (f *fixture) StartRun(context.Context, pod.RunID) error {
	return f.recordCall("supervisor.StartRun")
}

func (f *fixture) RemoveRun(context.Context, pod.RunID) error {
	return f.recordCall("supervisor.RemoveRun")
}

func (f *fixture) ListTransferredDigests() []string { return []string{"sha256:transferred"} }

func (f *fixture) Wait(_ context.Context, _ func(string), hostPaths ...string) error {
	return f.recordCall("boot.Wait " + strings.Join(hostPaths, ","))
}

func (f *fixture) SetMessage(string) {}

func (f *fixture) SetDownloaded(string, int64, int64) {}

// recordingStep implements every step interface. Its optional functions run before a call is recorded.
type recordingStep struct {
	fixture      *fixture
	name         string
	inapplicable bool
	onFetch      func(context.Context, *launcher.Request) error
	onProvision  func(*launcher.Run)
	onBuild      func(*launcher.Run)
	hostRuns     []pod.RunID
	// trackedResults has the result of each call of Track.
	trackedResults []error
}

func (f *fixture) addStep(name string) *recordingStep {
	step := &recordingStep{fixture: f, name: name}
	f.launcher.Register(step)
	return step
}

// addBuilder adds a step that gives each container its base task.
func (f *fixture) addBuilder(name string) *recordingStep {
	step := f.addStep(name)
	step.onBuild = func(run *launcher.Run) {
		for _, container := range run.Containers {
			if !container.HasTasks {
				container.SetTasks(container.BaseTask)
			}
		}
	}
	return step
}

func (s *recordingStep) recordCall(method string) error {
	return s.fixture.recordCall(s.name + "." + method)
}

func (s *recordingStep) AppliesTo(*lifecycle.Revision) bool { return !s.inapplicable }

func (s *recordingStep) Track(work func() error) error {
	err := work()
	s.trackedResults = append(s.trackedResults, err)
	return err
}

func (s *recordingStep) BeforeFetch(context.Context, *launcher.Request) error {
	return s.recordCall("BeforeFetch")
}

func (s *recordingStep) OnFetchError(_ context.Context, _ *launcher.Request, err error) {
	_ = s.recordCall("OnFetchError " + err.Error())
}

func (s *recordingStep) FetchContents(ctx context.Context, request *launcher.Request) error {
	if s.onFetch != nil {
		if err := s.onFetch(ctx, request); err != nil {
			return err
		}
	}
	return s.recordCall("FetchContents")
}

func (s *recordingStep) PrepareRevision(context.Context, *launcher.Request) error {
	return s.recordCall("PrepareRevision")
}

func (s *recordingStep) ProvisionRun(_ context.Context, run *launcher.Run) error {
	if s.onProvision != nil {
		s.onProvision(run)
	}
	return s.recordCall("ProvisionRun")
}

func (s *recordingStep) BuildTasks(_ context.Context, run *launcher.Run) error {
	if s.onBuild != nil {
		s.onBuild(run)
	}
	return s.recordCall("BuildTasks")
}

func (s *recordingStep) ValidateRun(context.Context, *launcher.Run) error {
	return s.recordCall("ValidateRun")
}

func (s *recordingStep) ActivateRun(context.Context, pod.RunID, *lifecycle.Revision) error {
	return s.recordCall("ActivateRun")
}

func (s *recordingStep) AfterLaunch(context.Context, pod.Name, *lifecycle.Revision) error {
	return s.recordCall("AfterLaunch")
}

func (s *recordingStep) InspectRun(*lifecycle.RunState) []string { return []string{s.name} }

func (s *recordingStep) ReleaseRun(pod.RunID) error { return s.recordCall("ReleaseRun") }

func (s *recordingStep) ListRuns() ([]pod.RunID, error) { return s.hostRuns, s.recordCall("ListRuns") }

func (s *recordingStep) FinalizePod(context.Context, pod.Name, *lifecycle.Revision, launcher.Progress) error {
	return s.recordCall("FinalizePod")
}

func expectErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("expected error %v, got %v", expected, err)
	}
}
