package reconciler_test

import (
	"context"
	"sync/atomic"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
)

// fakeLauncher creates, starts and removes runs in a fakeSupervisor. The digest of an image is "digest-of-" and its name.
type fakeLauncher struct {
	calls      *callLog
	supervisor *fakeSupervisor
	// inventory is the set of runs that ListRuns reports. Rescan adds hostRuns to it.
	inventory, hostRuns lockedMap[pod.RunID, bool]
	// progress has the argument of each pod's last PrepareRevision.
	progress lockedMap[pod.Name, launcher.Progress]
	// unreleasedCount is the number of prepared revisions whose Release has not been called.
	unreleasedCount atomic.Int32
	// healthChecks, unless nil, are the HealthChecks of each prepared revision.
	healthChecks atomic.Pointer[map[string]pod.Probe]
	// inspected has the last argument of InspectRun, by the image of the revision's first container.
	inspected lockedMap[string, lifecycle.RunState]
}

func (l *fakeLauncher) PrepareRevision(
	ctx context.Context, name pod.Name, desired lifecycle.Intent, _ *lifecycle.Revision, progress launcher.Progress,
) (launcher.PreparedRevision, error) {
	l.progress.setValue(name, progress)
	if err := l.calls.recordCall(ctx, "PrepareRevision", name, desired.Spec.Containers[0].Image); err != nil {
		return launcher.PreparedRevision{}, err
	}
	revision := &lifecycle.Revision{
		Declaration: desired.Declaration, IntentHash: desired.Hash, Spec: *desired.Spec, Digests: map[string]string{},
	}
	for _, container := range desired.Spec.Containers {
		revision.Digests[container.Name] = "digest-of-" + container.Image
	}
	if healthChecks := l.healthChecks.Load(); healthChecks != nil {
		revision.HealthChecks = *healthChecks
	}
	l.unreleasedCount.Add(1)
	return launcher.PreparedRevision{Revision: revision, Release: func() { l.unreleasedCount.Add(-1) }}, nil
}

func (l *fakeLauncher) ProvisionRun(ctx context.Context, id pod.RunID, instance *lifecycle.Instance, _ launcher.Progress) error {
	l.inventory.setValue(id, true)
	if err := l.supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	if err := l.calls.recordCall(ctx, "ProvisionRun", id); err != nil {
		return err
	}
	l.supervisor.createRun(id, &instance.Spec)
	return nil
}

func (l *fakeLauncher) StartRun(ctx context.Context, id pod.RunID, _ *lifecycle.Revision) error {
	if err := l.calls.recordCall(ctx, "StartRun", id); err != nil {
		return err
	}
	l.supervisor.startRun(id)
	return nil
}

func (l *fakeLauncher) RunPostLaunchSteps(ctx context.Context, name pod.Name, _ *lifecycle.Revision) error {
	return l.calls.recordCall(ctx, "RunPostLaunchSteps", name)
}

func (l *fakeLauncher) InspectRun(revision *lifecycle.Revision, state *lifecycle.RunState) []string {
	l.inspected.setValue(revision.Spec.Containers[0].Image, *state)
	return nil
}

func (l *fakeLauncher) ReleaseRun(ctx context.Context, id pod.RunID) error {
	if err := l.calls.recordCall(ctx, "ReleaseRun", id); err != nil {
		return err
	}
	l.hostRuns.deleteValue(id)
	l.inventory.deleteValue(id)
	l.supervisor.removeRun(id)
	return nil
}

func (l *fakeLauncher) FinalizePod(ctx context.Context, name pod.Name, _ *lifecycle.Revision, _ launcher.Progress) error {
	return l.calls.recordCall(ctx, "FinalizePod", name)
}

func (l *fakeLauncher) ListRuns(name pod.Name) []int {
	var runNumbers []int
	for _, id := range l.inventory.listKeys() {
		if id.Pod == name {
			runNumbers = append(runNumbers, id.RunNumber)
		}
	}
	return runNumbers
}

func (l *fakeLauncher) ListDigests() []string { return []string{"digest-from-launcher"} }

func (l *fakeLauncher) Rescan() ([]pod.Name, error) {
	for _, id := range l.hostRuns.listKeys() {
		l.inventory.setValue(id, true)
	}
	var names []pod.Name
	for _, id := range l.inventory.listKeys() {
		names = append(names, id.Pod)
	}
	return names, l.calls.recordCall(context.Background(), "Rescan")
}
