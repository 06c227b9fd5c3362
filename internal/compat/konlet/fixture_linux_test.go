package konlet

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"berth/internal/api/control"
	"berth/internal/platform/localsock"
	"berth/internal/pod"
	"berth/internal/resource/volume"
	"berth/test/testutil"
	"berth/test/testutil/systemd"
)

func TestMain(m *testing.M) { systemd.Main(m) }

func assertOutput(t *testing.T, script, expected string) {
	t.Helper()
	if got := testutil.RunShell(t, "", script); got != expected {
		t.Errorf("%s: got %q, expected %q", script, got, expected)
	}
}

// assertError checks that err contains expected or, if expected is empty, that err is nil.
func assertError(t *testing.T, err error, expected string) {
	t.Helper()
	if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
		t.Fatalf("got %v, expected %q", err, expected)
	}
}

// runContainer starts a container from the image "app" like konlet does, and removes it during test cleanup.
func runContainer(t *testing.T, name, flags string) {
	testutil.RunShell(t, "", "docker run --detach --network=host --stop-signal=KILL --name="+name+" "+flags+" app /busybox sleep 600")
	t.Cleanup(func() { _ = exec.Command("docker", "rm", "--force", "--volumes", name).Run() }) // The test may have removed it.
}

// fakeAgent serves the control API for one declaration. It prepares real volumes and calls CheckConflict, but starts no
// process: every launch results in the update state outcome.
type fakeAgent struct {
	control.Backend
	t        *testing.T
	stateDir string
	outcome  pod.UpdateState
	volumes  *volume.Manager
	// dataDir is the host directory of the pod's /data volume.
	dataDir string

	mu          sync.Mutex
	status      pod.Status
	changed     chan struct{}
	launchCount int
}

func startFakeAgent(t *testing.T, outcome pod.UpdateState, imageVolumes ...string) (*fakeAgent, Migration) {
	a := &fakeAgent{t: t, stateDir: t.TempDir(), outcome: outcome, changed: make(chan struct{})}
	a.volumes = volume.New(volume.Options{StateDir: a.stateDir, RunDir: t.TempDir()})
	binds, err := a.volumes.PrepareMounts(t.Context(), volume.MountRequest{
		Run: pod.RunID{Pod: pod.KonletPodName, RunNumber: 1}, Spec: &pod.Spec{}, Container: "app", ImageVolumes: imageVolumes,
		WithRootfs: func(use func(string) error) error { return use(t.TempDir()) },
	})
	testutil.RequireNoError(t, err)
	for _, bind := range binds {
		a.dataDir = bind.Source
	}
	a.launchPod(t.Context())
	listener, err := localsock.Listen(a.stateDir, control.SocketName)
	testutil.RequireNoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { _ = control.Serve(t.Context(), listener, a) }) // Serve returns when the test ends.
	t.Cleanup(serving.Wait)
	return a, Migration{StateDir: a.stateDir, ReportProgress: func(step string) { t.Log(step) }}
}

func (a *fakeAgent) setStatus(phase pod.Phase, update pod.UpdateState, message string) {
	a.publishStatus(pod.Status{Phase: phase, Update: update, Message: message})
}

// setBlocked publishes the status of a launch that failed with err.
func (a *fakeAgent) setBlocked(err error) {
	a.publishStatus(pod.Status{Phase: pod.PhasePending, Update: pod.UpdateRetrying, Message: err.Error(), Reason: pod.ReasonOf(err)})
}

func (a *fakeAgent) publishStatus(status pod.Status) {
	a.mu.Lock()
	defer a.mu.Unlock()
	status.Name = pod.KonletPodName
	status.Containers = []pod.ContainerStatus{{Name: "app"}}
	a.status = status
	if status.Phase == pod.PhaseRunning {
		a.launchCount++
	}
	close(a.changed)
	a.changed = make(chan struct{})
}

func (a *fakeAgent) Report() pod.Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	return pod.Report{Pods: []pod.Status{a.status}}
}

func (a *fakeAgent) Changed() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.changed
}

func (a *fakeAgent) Retry(ctx context.Context, _ pod.Name) (control.RetryResult, error) {
	a.launchPod(ctx)
	return control.RetryResult{Outcome: control.RetryStarted}, nil
}

func (a *fakeAgent) launchPod(ctx context.Context) {
	if err := CheckConflict(ctx, a.stateDir, true); err != nil {
		a.setBlocked(err)
		return
	}
	if out, _ := exec.Command("docker", "ps", "--quiet", "--filter=name=^klt-").Output(); len(out) > 0 {
		a.t.Error("the pod was launched while konlet's container is running")
	}
	a.setStatus(pod.PhaseRunning, a.outcome, "exit status 3")
}

// Start fails if the launch is blocked, like the reconciler's Start.
func (a *fakeAgent) Start(ctx context.Context, _ pod.Name) error {
	a.launchPod(ctx)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.status.Update == pod.UpdateRetrying {
		return errors.New(a.status.Message)
	}
	return nil
}

func (a *fakeAgent) Stop(context.Context, pod.Name) error {
	a.setStatus(pod.PhaseStopped, a.outcome, "")
	return a.volumes.Release(pod.RunID{Pod: pod.KonletPodName, RunNumber: 1})
}

func (a *fakeAgent) assertStatus(phase pod.Phase, launches int) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.status.Phase != phase || a.launchCount != launches {
		a.t.Errorf("got phase %s after %d launches, expected %s after %d", a.status.Phase, a.launchCount, phase, launches)
	}
}
