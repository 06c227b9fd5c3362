package volumes

import (
	"context"
	"slices"
	"sync"

	"berth/internal/pod"
)

func (m *Module) startWatchLoop(context.Context, any) error {
	m.Go(m.watchRuns)
	return nil
}

// watchRuns calls volume.Manager.WatchRun for the current run of each pod, for as long as the pod has processes.
func (m *Module) watchRuns(ctx context.Context) error {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	cancelWatcher := map[pod.RunID]context.CancelFunc{}
	defer func() {
		for _, cancel := range cancelWatcher {
			cancel()
		}
	}()
	for {
		changed := m.deps.Pods.Changed()
		specs := m.listWatchedRuns()
		for run, cancel := range cancelWatcher {
			if specs[run] == nil {
				cancel()
				delete(cancelWatcher, run)
			}
		}
		for run, spec := range specs {
			if cancelWatcher[run] == nil {
				runCtx, cancel := context.WithCancel(ctx)
				cancelWatcher[run] = cancel
				watchers.Go(func() { m.watchRun(runCtx, run, spec) })
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *Module) watchRun(ctx context.Context, run pod.RunID, spec *pod.Spec) {
	if err := m.volumes.WatchRun(ctx, run, spec); err != nil {
		m.RecordFailure(err)
		m.Log().Warn("cannot watch the volumes of a pod", "pod", run.Pod, "error", err)
	}
}

// listWatchedRuns returns the spec of each current run that has a persistent volume, if its pod has processes.
func (m *Module) listWatchedRuns() map[pod.RunID]*pod.Spec {
	specs := map[pod.RunID]*pod.Spec{}
	for _, snapshot := range m.deps.Pods.List() {
		current := snapshot.Record.Current
		if current != nil && snapshot.HasProcesses && slices.ContainsFunc(current.Spec.Volumes, pod.Volume.IsPersistent) {
			specs[pod.RunID{Pod: snapshot.Record.Name, RunNumber: current.RunNumber}] = &current.Spec
		}
	}
	return specs
}
