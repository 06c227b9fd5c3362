package supervisor

import (
	"context"
	"sync"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
)

// podShutdown is the stop of one pod in a shutdown.
type podShutdown struct {
	pod.StopStep
	runs []*run
	// orderCutoff ends the wait for the pod's dependents.
	orderCutoff cutoff
	// stopped is closed when the runs of the pod and of its dependents have exited.
	stopped chan struct{}
}

// orderedShutdown stops each pod after its dependents. It includes pods without runs, through which others depend on each other.
type orderedShutdown map[pod.Name]*podShutdown

func newOrderedShutdown(order pod.StopOrder, runs []*run) orderedShutdown {
	shutdown := orderedShutdown{}
	addPod := func(name pod.Name, step pod.StopStep) {
		shutdown[name] = &podShutdown{StopStep: step, orderCutoff: newCutoff(), stopped: make(chan struct{})}
	}
	for name, step := range order.ComputeSteps() {
		addPod(name, step)
	}
	for _, current := range runs {
		name := current.spec.RunID.Pod
		if shutdown[name] == nil {
			addPod(name, pod.StopStep{})
		}
		shutdown[name].runs = append(shutdown[name].runs, current)
	}
	return shutdown
}

// stopPods returns when all runs have exited. ctx ends the waits for their exits.
func (o orderedShutdown) stopPods(ctx context.Context) {
	var group sync.WaitGroup
	for _, current := range o {
		group.Go(func() {
			defer close(current.stopped)
			o.waitForDependents(current.orderCutoff, current)
			current.stopRuns(ctx)
			o.waitForDependents(ctx, current)
		})
	}
	group.Wait()
}

func (o orderedShutdown) waitForDependents(ctx context.Context, dependency *podShutdown) {
	for _, dependent := range dependency.Dependents {
		select {
		case <-o[dependent].stopped:
		case <-ctx.Done():
		}
	}
}

func (p *podShutdown) stopRuns(ctx context.Context) {
	var group sync.WaitGroup
	for _, current := range p.runs {
		group.Go(func() {
			current.requestStop()
			current.state.waitUntil(ctx, func(status *supervisorapi.RunStatus) bool { return !status.Phase.IsAlive() })
		})
	}
	group.Wait()
}

// cancelDue ends the waits that are due at elapsed, in a shutdown that may take limit. The levels of a chain share the first half of
// the time until containers are killed, so a slow dependent leaves a database at least the second half. A limit of 0 ends none.
func (o orderedShutdown) cancelDue(elapsed, limit time.Duration) {
	orderedPeriod := (limit - computeShutdownReserve(limit)) / 2
	for _, current := range o {
		levelCount := max(current.LevelsBefore+current.LevelsAfter, 1)
		if limit > 0 && elapsed >= orderedPeriod*time.Duration(current.LevelsBefore)/time.Duration(levelCount) {
			current.orderCutoff.cancel()
		}
	}
}
