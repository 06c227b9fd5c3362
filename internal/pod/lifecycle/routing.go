package lifecycle

import (
	"slices"
	"time"

	"berth/internal/pod"
)

// ConnectionDrainDelay is the minimum time between a run's last new connection and its stop signal. On that signal a
// server drops the connections in its accept queue, and many servers also drop the ones that they are serving.
const ConnectionDrainDelay = 2 * time.Second

// updateRouting routes new connections to the newest ready run. If there is none, the routed run is kept while it is alive.
func (p *planner) updateRouting() {
	record := p.record
	previousRoutedRun := record.RoutedRun
	switch {
	case record.Current.isActive() && p.observed.Runs[record.Current.RunNumber].Ready:
		record.RoutedRun = record.Current.RunNumber
	case record.Standby != nil:
		record.RoutedRun = record.Standby.RunNumber
	case p.canTakeBackRoute():
		record.RoutedRun = record.Current.RunNumber
	case !p.observed.Runs[record.RoutedRun].Phase.IsAlive():
		record.RoutedRun = 0
	}
	p.updateDrainingRuns(previousRoutedRun)
}

// canTakeBackRoute reports whether the route must move to Current although that is not ready now. A standby run gets the route on
// the same terms, so it does not matter whether its probe passes just when a rollback makes it Current.
func (p *planner) canTakeBackRoute() bool {
	record, current := p.record, p.record.Current
	return current.isActive() && current.HasBeenReady && record.RoutedRun > current.RunNumber &&
		p.observed.Runs[current.RunNumber].Phase == pod.RunStarted
}

// updateDrainingRuns adds previousRoutedRun to DrainingRuns if the route has changed, and removes the expired entries.
// All entries expire early if the routed run is itself being stopped, so that they never prolong an outage.
func (p *planner) updateDrainingRuns(previousRoutedRun int) {
	record := p.record
	candidates := record.DrainingRuns
	record.DrainingRuns = nil
	if !record.FindInstance(record.RoutedRun).isActive() {
		return
	}
	if previousRoutedRun != record.RoutedRun {
		candidates = append(candidates, DrainingRun{RunNumber: previousRoutedRun, Since: p.observed.Now})
	}
	for _, candidate := range candidates {
		if candidate.RunNumber == record.RoutedRun || p.observed.Runs[candidate.RunNumber].Phase != pod.RunStarted {
			continue
		}
		// An earlier agent may have been killed after it stored the record and before it changed the route.
		drainingSince := findLatest(candidate.Since, p.observed.ProbingSince)
		if !p.checkDeadline(drainingSince.Add(ConnectionDrainDelay)) {
			record.DrainingRuns = append(record.DrainingRuns, candidate)
		}
	}
}

// startLoadBalancerDrain delays the stop of a ready run that no other run takes over from, so that a load balancer can
// remove the VM first.
func (p *planner) startLoadBalancerDrain(instance *Instance) {
	observed := &p.observed
	if observed.DrainDuration > 0 && instance.isActive() && !instance.Spec.Job && observed.Runs[instance.RunNumber].Ready {
		p.record.LoadBalancerDrain = &LoadBalancerDrain{RunNumber: instance.RunNumber, Deadline: observed.Now.Add(observed.DrainDuration)}
	}
}

func (p *planner) expireLoadBalancerDrain() {
	drain := p.record.LoadBalancerDrain
	if drain != nil && (!p.observed.Runs[drain.RunNumber].Phase.IsAlive() || p.checkDeadline(drain.Deadline)) {
		p.record.LoadBalancerDrain = nil
	}
}

// isRunDraining reports whether either kind of drain delays the stop of run runNumber.
func (r *Record) isRunDraining(runNumber int) bool {
	if r.LoadBalancerDrain != nil && r.LoadBalancerDrain.RunNumber == runNumber {
		return true
	}
	return slices.ContainsFunc(r.DrainingRuns, func(draining DrainingRun) bool { return draining.RunNumber == runNumber })
}
