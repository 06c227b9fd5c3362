package reconciler_test

import (
	"errors"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

func newPortSpec(image string, hostPort uint16) *pod.Spec {
	spec := newSpec(image)
	spec.Containers[0].Ports = []pod.Port{{ContainerPort: 80, HostPort: hostPort}}
	return spec
}

func newDataSpec(image, hostPath string) *pod.Spec {
	spec := newSpec(image)
	spec.Volumes = []pod.Volume{{Name: "data", HostPath: &pod.HostPath{Path: hostPath}}}
	spec.Containers[0].Mounts = []pod.Mount{{Volume: "data"}}
	return spec
}

// setIntentSilently changes the intent of a pod without queuing it, as happens for a moment when one write changes several pods.
func (f *fixture) setIntentSilently(name pod.Name, spec *pod.Spec) {
	f.intents.setValue(name, lifecycle.Intent{Presence: lifecycle.PresencePresent, Source: pod.SourceInstance, Hash: spec.Hash(), Spec: spec})
}

func TestClaims_RenamedKeyWaitsForTheOldPod(t *testing.T) {
	for name, spec := range map[string]*pod.Spec{"data": newDataSpec("v1", "/srv/db"), "port": newPortSpec("v1", 80)} {
		t.Run(name, func(t *testing.T) {
			runTest(t, func(_ *testing.T, f *fixture) {
				f.supervisor.deferStops.Store(true)
				f.deployPod("old", spec)
				f.calls.resetCalls()
				f.intents.deleteValue("old") // The new pod is reconciled first.
				f.declarePod("new", spec)
				f.expectUpdate("new", pod.UpdateProgressing, pod.ReasonWaitingForPod)
				f.restartAgent()
				f.advanceTime(pod.DefaultDeletionGracePeriod)
				f.expectCallCount("ProvisionRun", 0)
				f.supervisor.completeStop(newRunID("old", 1))
				f.expectCalls([]string{"StartRun"}, "StartRun new/1")
			})
		})
	}
}

func TestClaims_PodsThatStayShareData(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("first", newDataSpec("v1", "/srv"))
		f.deployPod("second", newDataSpec("v1", "/srv/logs"))
	})
}

func TestClaims_WaitEndsIfTheKeyReturns(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		spec := newDataSpec("v1", "/srv")
		f.deployPod("old", spec)
		f.deleteIntent("old")
		f.declarePod("new", spec)
		f.calls.resetCalls()
		f.declarePod("old", spec)
		f.expectCalls([]string{"StartRun", "StopRun"}, "StartRun new/1")
	})
}

func TestClaims_MovedPortWaitsWithoutStoppingThePod(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("a", newPortSpec("v1", 80))
		f.deployPod("b", newPortSpec("v1", 81))
		f.calls.resetCalls()
		f.calls.setInterceptor("PrepareRevision a", failWith(errors.New("registry is down")))
		f.setIntentSilently("a", newPortSpec("v2", 82))
		f.declarePod("b", newPortSpec("v2", 80))
		f.advanceTime(time.Hour)
		f.expectUpdate("b", pod.UpdateProgressing, pod.ReasonWaitingForPod)
		f.expectCalls([]string{"StopRun", "ProvisionRun"})
	})
}

func TestClaims_PodsRotatePortsOrData(t *testing.T) {
	specs := map[string]func(image string, index int) *pod.Spec{
		"ports": func(image string, index int) *pod.Spec { return newPortSpec(image, uint16(80+index)) },
		"data":  func(image string, index int) *pod.Spec { return newDataSpec(image, []string{"/a", "/b", "/c"}[index]) },
	}
	names := []pod.Name{"a", "b", "c"}
	for kind, buildSpec := range specs {
		t.Run(kind, func(t *testing.T) {
			runTest(t, func(_ *testing.T, f *fixture) {
				f.supervisor.deferStops.Store(true)
				for index, name := range names {
					f.deployPod(name, buildSpec("v1", index))
				}
				f.calls.resetCalls()
				for index, name := range names {
					f.setIntentSilently(name, buildSpec("v2", (index+1)%len(names)))
				}
				f.reconcilePod("a")
				f.expectCallCount("StopRun", len(names))
				f.expectCallCount("ProvisionRun", 0)
				for _, name := range names {
					f.supervisor.completeStop(newRunID(name, 1))
				}
				f.expectCallCount("StartRun", len(names))
				f.advanceTime(proveDuration)
				for _, name := range names {
					f.expectUpdate(name, pod.UpdateCurrent, "")
				}
			})
		})
	}
}

func TestClaims_FailingSwapStopsThePodsOnce(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.supervisor.deferStops.Store(true)
		f.deployPod("a", newPortSpec("v1", 80))
		f.deployPod("b", newPortSpec("v1", 81))
		f.calls.setInterceptor("ProvisionRun a/2", failWith(errors.New("secret is unavailable")))
		f.calls.setInterceptor("ProvisionRun b/2", failWith(errors.New("secret is unavailable")))
		f.setIntentSilently("a", newPortSpec("v2", 81))
		f.declarePod("b", newPortSpec("v2", 80))
		f.supervisor.completeStop(newRunID("a", 1))
		f.supervisor.completeStop(newRunID("b", 1))
		f.calls.resetCalls()
		f.advanceTime(time.Hour)
		f.expectCallCount("StopRun", 0)
	})
}
