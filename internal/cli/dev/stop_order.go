package dev

import (
	"context"
	"slices"
	"sync"

	"berth/internal/pod"
)

// stopPodsInOrder stops each of pods after those that depend on it, and others concurrently. The dependencies have no cycle.
func stopPodsInOrder(ctx context.Context, pods []pod.Status, stopPod func(pod.Name)) {
	stopped := map[pod.Name]chan struct{}{}
	for _, status := range pods {
		stopped[status.Name] = make(chan struct{})
	}
	var stops sync.WaitGroup
	for _, status := range pods {
		stops.Go(func() {
			defer close(stopped[status.Name])
			for _, other := range pods {
				if !slices.ContainsFunc(other.DependsOn, func(dependency pod.Dependency) bool { return dependency.Pod == status.Name }) {
					continue
				}
				select {
				case <-stopped[other.Name]:
				case <-ctx.Done():
					return
				}
			}
			stopPod(status.Name)
		})
	}
	stops.Wait()
}

// stopDependentPods stops the pods in the reverse of their dependency order, if they have one. It ignores errors, because the
// removal that follows stops every pod.
func (a *agentProcess) stopDependentPods(ctx context.Context, console *console) {
	report, _ := a.client.GetReport(ctx)
	var names []pod.Name
	for _, status := range report.Pods {
		if len(status.DependsOn) > 0 {
			names = append(names, status.Name)
		}
	}
	// The revisions of two pods can come from different manifests, and so form a cycle.
	_, cycle := pod.SortByDependencies(names, func(name pod.Name) []pod.Dependency {
		status, _ := report.FindPod(name)
		return status.DependsOn
	})
	if len(names) == 0 || cycle != nil {
		return
	}
	stopPodsInOrder(ctx, report.Pods, func(name pod.Name) {
		console.printNotice("pod %s: stopping", name)
		_ = a.client.Stop(ctx, name)
	})
}

// startStoppedPods starts the pods in the first report that an interrupted session has stopped and not removed.
func (a *agentProcess) startStoppedPods(ctx context.Context, report pod.Report, requests *sync.WaitGroup) {
	for _, status := range report.Pods {
		if status.Phase == pod.PhaseStopped {
			requests.Go(func() { _ = a.client.Start(ctx, status.Name) }) // the pod's status shows a failure
		}
	}
}
