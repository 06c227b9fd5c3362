package lifecycle

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"berth/internal/pod"
)

// convergencePeriod is longer than a chain of six updates, of which each waits for a start, a ready deadline and a rollback.
const convergencePeriod = 20 * time.Minute

func TestModel_OrderHoldsInEveryHistory(t *testing.T) {
	for seed := range *historyCount / 10 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			newSimulatedApplication(t, seed).runHistory()
		})
	}
}

// runHistory deploys the application, disturbs it, and then checks an edit, a failing edit, a reboot and the removal.
func (a *simulatedApplication) runHistory() {
	a.writeKey()
	for range 8 {
		a.runFor(pickRandom(a.rng, 0, time.Second, 5*time.Second, 15*time.Second, time.Minute))
		switch a.rng.IntN(5) {
		case 0:
			a.restartAgent((*simulator).restartAgent)
		case 1:
			a.restartAgent((*simulator).rebootHost)
		default:
			a.editServices(healthy, healthy, healthy, crashesBeforeReady, neverReady)
		}
	}
	for _, member := range a.members {
		a.changeService(member, healthy)
	}
	a.writeKey()
	a.checkConvergence()

	a.checkLaunches(a.editServices(healthy))
	a.editServices(healthy, crashesBeforeReady)
	a.checkConvergence()
	a.checkReboot()

	a.deleteKey()
	a.runFor(convergencePeriod)
	for _, member := range a.members {
		if len(member.runs) > 0 || member.hasStoredRecord() {
			member.fatalf("pod %s was not removed", member.record.Name)
		}
	}
}

func (a *simulatedApplication) changeService(member *simulatedMember, newBehavior behavior) {
	member.service.id++
	member.service.behavior = newBehavior
}

// editServices gives about half of the members one of behaviors, writes the key, and returns those members.
func (a *simulatedApplication) editServices(behaviors ...behavior) (changed []*simulatedMember) {
	for _, member := range a.members {
		if a.rng.IntN(2) == 0 {
			a.changeService(member, pickRandom(a.rng, behaviors...))
			changed = append(changed, member)
		}
	}
	a.writeKey()
	return changed
}

// checkOrder compares the step from previous with the state of the other pods' processes.
func (m *simulatedMember) checkOrder(previous *Record) {
	current := m.record.Current
	if m.record.IsTerminating() && !previous.IsTerminating() {
		m.checkRemovalOrder()
	}
	if current == nil {
		return
	}
	if current.isLaunched() && !previous.FindInstance(current.RunNumber).isLaunched() {
		m.launchIntents = append(m.launchIntents, m.record.IntentHash)
	}
	isPromoted := previous.Next != nil && previous.Next.RunNumber == current.RunNumber && current.isActive()
	isResumed := current.Phase == PhaseProvisioning && previous.FindInstance(current.RunNumber) == nil
	for _, dependency := range m.listAllDependencies() {
		if (isPromoted || isResumed) && !dependency.service.isJob && !dependency.hasReadyRun() {
			m.fatalf("pod %s is launched while %s is not ready", m.record.Name, dependency.record.Name)
		}
		if isPromoted {
			m.checkUpdateOrder(dependency)
		}
	}
}

func (m *simulatedMember) hasReadyRun() bool {
	return slices.ContainsFunc(m.listRunNumbers(), func(runNumber int) bool { return m.runs[runNumber].Ready })
}

// checkUpdateOrder checks that dependency has finished its update, and that a one-shot has run for this edit.
func (m *simulatedMember) checkUpdateOrder(dependency *simulatedMember) {
	name, deployed := dependency.record.Name, dependency.record.Current
	switch {
	case deployed == nil || deployed.Spec.Hash() != dependency.intent.Spec.Hash():
		m.fatalf("pod %s is updated before %s", m.record.Name, name)
	case !deployed.IsProven() && len(dependency.record.Fallbacks) > 0:
		m.fatalf("pod %s is updated while %s can still be rolled back", m.record.Name, name)
	case !dependency.service.isJob:
	case deployed.Result == nil || !deployed.Result.Succeeded:
		m.fatalf("pod %s is updated although %s has not succeeded", m.record.Name, name)
	case m.record.Current.Trigger == TriggerRestart || !hasDependency(m.dependsOn, name):
	case !slices.Contains(dependency.launchIntents, m.intent.Hash):
		m.fatalf("pod %s is updated although %s has not run for this edit", m.record.Name, name)
	}
}

func (m *simulatedMember) checkRemovalOrder() {
	for _, other := range m.application.members {
		if slices.Contains(other.listAllDependencies(), m) && other.buildObservation().HasAliveRun() {
			m.fatalf("pod %s is stopped before its dependent %s", m.record.Name, other.record.Name)
		}
	}
}

// checkConvergence checks that each pod ends Current, or failed by itself, or held back by a dependency that has.
func (a *simulatedApplication) checkConvergence() {
	a.runFor(convergencePeriod)
	for _, member := range a.members {
		status := member.buildStatus()
		isBad := func(other *simulatedMember) bool { return other.service.behavior != healthy }
		switch {
		case slices.ContainsFunc(member.listAllDependencies(), isBad):
			if status.Reason != pod.ReasonDependencyFailed && (status.Update != pod.UpdateCurrent || isBad(member)) {
				member.fatalf("pod %s does not report the failure of its dependency", status.Name)
			}
		case isBad(member):
			if status.Update != pod.UpdateRolledBack && status.Reason != pod.ReasonRunFailed {
				member.fatalf("pod %s does not report its failure", status.Name)
			}
		case status.Update != pod.UpdateCurrent || status.RevisionHash != member.intent.Hash:
			member.fatalf("pod %s is not Current", status.Name)
		}
		if status.Ready == member.service.isJob {
			member.fatalf("pod %s: expected ready to be %v", status.Name, !member.service.isJob)
		}
	}
}

// checkLaunches checks that an edit launches each pod in changed once, each of their one-shots once, and nothing else.
func (a *simulatedApplication) checkLaunches(changed []*simulatedMember) {
	for _, member := range a.members {
		member.launchIntents = nil
	}
	a.checkConvergence()
	for _, member := range a.members {
		needsLaunch := slices.ContainsFunc(changed, func(other *simulatedMember) bool {
			return other == member || member.service.isJob && hasDependency(other.dependsOn, member.record.Name)
		})
		if launchCount := len(member.launchIntents); launchCount > 1 || (launchCount == 1) != needsLaunch {
			member.fatalf("pod %s was launched %d times; a launch is expected: %v", member.record.Name, launchCount, needsLaunch)
		}
	}
}

// checkReboot checks that a boot restores every service, whatever has failed, and runs no completed one-shot.
func (a *simulatedApplication) checkReboot() {
	for _, member := range a.members {
		member.launchIntents = nil
	}
	a.restartAgent((*simulator).rebootHost)
	a.checkConvergence()
	for _, member := range a.members {
		if member.service.isJob && len(member.launchIntents) > 0 {
			member.fatalf("the one-shot %s ran at a boot", member.record.Name)
		}
	}
}
