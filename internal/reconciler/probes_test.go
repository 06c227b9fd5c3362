package reconciler_test

import (
	"errors"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/internal/reconciler/prober"
	supervisorclient "berth/internal/supervisor/client"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

const secretValue = "correct-horse-battery"

func newProbedSpec() *pod.Spec {
	spec := newSpec("v1")
	container := &spec.Containers[0]
	container.StartupProbe = &pod.Probe{}
	container.ReadinessProbe = &pod.Probe{}
	container.LivenessProbe = &pod.Probe{}
	return spec
}

// setProbeState sets the state of the first attempt of container "app" in a run of pod "web".
func (f *fixture) setProbeState(runNumber int, state prober.State) {
	f.prober.states.setValue(prober.TargetKey{Run: newRunID("web", runNumber), Container: "app"}, state)
	f.reconcilePod("web")
}

func (f *fixture) getProbeTarget(name pod.Name) prober.Target {
	f.t.Helper()
	targets := f.prober.targets.getValue(name)
	if len(targets) != 1 {
		f.t.Fatalf("expected 1 probe target, got %+v", targets)
	}
	return targets[0]
}

func TestProbes_Targets(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		spec := newProbedSpec()
		spec.Containers = append(spec.Containers, pod.Container{Name: "unprobed", Image: "v1"})
		f.declarePod("web", spec)
		target := f.getProbeTarget("web")
		testutil.AssertEqual(t, "key", target.Key, prober.TargetKey{Run: newRunID("web", 1), Container: "app"})
		testutil.AssertEqual(t, "address", target.Address, "10.0.0.1")
		testutil.RequireNoError(t, target.Exec(t.Context(), []string{"true"}))
		f.expectCalls([]string{"Exec"}, "Exec web/1 app-0 [true]")

		hostSpec := newProbedSpec()
		hostSpec.HostNetwork = true
		f.declarePod("host", hostSpec)
		testutil.AssertEqual(t, "address on the host network", f.getProbeTarget("host").Address, "")
	})
}

func TestProbes_StartupAndReadiness(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.declarePod("web", newProbedSpec())
		f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady)
		f.expectCallCount("MarkStartupPassed", 0)
		f.setProbeState(1, prober.State{Started: true})
		f.expectCallCount("RouteTraffic web/1", 0)
		f.setProbeState(1, prober.State{Started: true, Ready: true})
		f.expectCalls([]string{"MarkStartupPassed"}, "MarkStartupPassed web/1 app-0")
		testutil.AssertEqual(t, "ready", f.getStatus("web").Ready, true)
		testutil.AssertEqual(t, "AlreadyReady", f.getProbeTarget("web").AlreadyReady, false)

		f.restartAgent()
		if target := f.getProbeTarget("web"); !target.AlreadyStarted || !target.AlreadyReady {
			t.Fatalf("expected the next agent to restore the probe state, got %+v", target)
		}
	})
}

func TestProbes_FailuresAreRedacted(t *testing.T) {
	runTest(t, func(t *testing.T, f *fixture) {
		f.secrets.setValue(newRunID("web", 1), resourcetest.NewSecretSet(t, secretValue))
		f.declarePod("web", newProbedSpec())
		testutil.AssertEqual(t, "secret version count", len(f.getStatus("web").SecretVersions), 1)
		f.setProbeState(1, prober.State{FailureMessage: "output " + secretValue})
		testutil.AssertEqual(t, "message", f.getStatus("web").Message, "container app: output "+resourcetest.Redacted)

		f.setProbeState(1, prober.State{Unhealthy: true, FailureMessage: "output " + secretValue})
		f.reconcilePod("web")
		f.expectCalls([]string{"TerminateUnhealthy"}, "TerminateUnhealthy web/1 app-0 output "+resourcetest.Redacted)
	})
}

func TestProbes_SupervisorErrors(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.declarePod("web", newProbedSpec())
		f.calls.setInterceptor("TerminateUnhealthy", failWith(supervisorclient.ErrNotRunning))
		f.setProbeState(1, prober.State{Unhealthy: true})
		f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady)

		f.calls.setInterceptor("TerminateUnhealthy", failWith(errors.New("disk full")))
		f.reconcilePod("web")
		f.expectUpdate("web", pod.UpdateRetrying, pod.ReasonReconcileFailed)
	})
}

func TestProbes_ReadyDeadlineRollsBack(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v0"))
		f.declarePod("web", newProbedSpec())
		f.advanceTime(pod.DefaultReadyDeadline - time.Second)
		f.expectUpdate("web", pod.UpdateProgressing, pod.ReasonNotReady)
		f.advanceTime(time.Second)
		f.expectUpdate("web", pod.UpdateRolledBack, pod.ReasonReadyDeadlineExceeded)
	})
}
