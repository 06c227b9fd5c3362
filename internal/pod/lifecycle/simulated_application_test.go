package lifecycle

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"berth/internal/pod"
)

// simulatedApplication models the pods of one key. They share a clock, and are reconciled in a seeded random order.
type simulatedApplication struct {
	t       *testing.T
	rng     *rand.Rand
	now     time.Time
	members []*simulatedMember
	// editCount is the number of writes to the key.
	editCount int
}

// simulatedMember is one pod of a simulatedApplication, and implements Peers for it.
type simulatedMember struct {
	*simulator
	application *simulatedApplication
	// service is the pod's part of the next value of the key.
	service   manifest
	dependsOn []pod.Dependency
	// peer is the published state, and readEditCount the application's editCount when it was computed.
	peer          Peer
	readEditCount int
	// launchIntents has the pod's latest manifest at each launch.
	launchIntents []pod.Hash
}

// newSimulatedApplication returns 3 to 6 pods with random acyclic dependencies. Every job is a one-shot.
func newSimulatedApplication(t *testing.T, seed uint64) *simulatedApplication {
	a := &simulatedApplication{t: t, rng: rand.New(rand.NewPCG(seed, 1))}
	for index := range 3 + a.rng.IntN(4) {
		member := &simulatedMember{simulator: newSimulator(t, seed), application: a}
		member.peers = member
		member.record.Name = pod.Name(fmt.Sprint("pod", index))
		member.stopDuration = pickRandom(a.rng, 0, 3*time.Second)
		member.service = manifest{
			isJob: a.rng.IntN(4) == 0, hasPodNetwork: a.rng.IntN(2) == 0, startDelay: pickRandom(a.rng, 0, 2*time.Second, 40*time.Second),
		}
		for _, other := range a.members {
			if a.rng.IntN(2) == 0 {
				member.dependsOn = append(member.dependsOn, pod.Dependency{Pod: other.record.Name})
			}
		}
		a.members = append(a.members, member)
		a.now = member.now
	}
	return a
}

// GetPeer implements Peers.
func (m *simulatedMember) GetPeer(name pod.Name) Peer {
	other := m.application.findMember(name)
	peer := other.peer
	peer.IsOutdated = other.readEditCount < m.application.editCount
	return peer
}

// ListDependents implements Peers.
func (m *simulatedMember) ListDependents() (dependents []Peer) {
	for _, other := range m.application.members {
		if hasDependency(other.peer.TargetDependencies, m.record.Name) || slices.Contains(other.peer.RunDependencies, m.record.Name) {
			dependents = append(dependents, m.GetPeer(other.record.Name))
		}
	}
	return dependents
}

func (a *simulatedApplication) findMember(name pod.Name) *simulatedMember {
	return a.members[slices.IndexFunc(a.members, func(member *simulatedMember) bool { return member.record.Name == name })]
}

// listAllDependencies returns the direct and indirect dependencies. It may contain duplicates.
func (m *simulatedMember) listAllDependencies() (dependencies []*simulatedMember) {
	for _, dependency := range m.dependsOn {
		other := m.application.findMember(dependency.Pod)
		dependencies = append(append(dependencies, other), other.listAllDependencies()...)
	}
	return dependencies
}

// writeKey declares the service of every member in one snapshot.
func (a *simulatedApplication) writeKey() {
	a.editCount++
	for _, member := range a.members {
		member.declareManifest(member.service)
		member.intent.Key = pod.KeyApplicationPrefix + "shop"
		member.intent.Hash = pod.ComputeHash(fmt.Sprint(a.editCount))
		member.intent.Spec.OneShot = member.service.isJob
		member.intent.Spec.Policy.DependsOn = member.dependsOn
		member.manifests[member.intent.Hash] = member.service
	}
}

func (a *simulatedApplication) deleteKey() {
	a.editCount++
	for _, member := range a.members {
		member.declared = nil
	}
}

// restartAgent calls restart for each member, and discards the published states.
func (a *simulatedApplication) restartAgent(restart func(*simulator)) {
	for _, member := range a.members {
		restart(member.simulator)
		member.hasSnapshot = true
		member.readEditCount = 0
	}
}

// runStep applies the host's changes, reconciles the pod and attempts its operations. It reports whether anything changed.
func (m *simulatedMember) runStep() bool {
	changed := m.applyHostChanges()
	clear(m.oracle.startedJobs) // checkOrder counts the runs of a one-shot
	previous := m.record
	changed = m.reconcilePod(false) || changed
	m.checkOrder(&previous)

	status := m.buildStatus()
	peer := BuildPeer(&m.record, m.buildIntent(), m.buildObservation(), &status)
	changed = changed || m.readEditCount < m.application.editCount || !reflect.DeepEqual(peer, m.peer)
	m.peer = peer
	m.readEditCount = m.application.editCount

	for _, operation := range m.listOperations() {
		changed = m.runOperation(operation, false) || changed
		if revision := m.operations[operation].Revision; revision != nil && operation.PrepareKey.IntentHash == m.intent.Hash {
			revision.Declaration = m.intent.Declaration
			revision.IntentHash = m.intent.Hash
			revision.Spec = *m.intent.Spec
		}
	}
	return changed
}

// runFor advances the clock by duration. Any pod can be several steps ahead of another.
func (a *simulatedApplication) runFor(duration time.Duration) {
	const maxRoundsPerInstant = 200
	end := a.now.Add(duration)
	for roundCount := 0; ; roundCount++ {
		changed := false
		for _, index := range a.rng.Perm(len(a.members)) {
			for range 1 + a.rng.IntN(4) {
				if !a.members[index].runStep() {
					break
				}
				changed = true
			}
		}
		switch {
		case roundCount > maxRoundsPerInstant:
			a.t.Fatalf("the pods are reconciled more than %d times at one instant", maxRoundsPerInstant)
		case changed:
		case a.now.Before(end):
			a.advanceToNextChange(end)
			roundCount = 0
		default:
			return
		}
	}
}

func (a *simulatedApplication) advanceToNextChange(end time.Time) {
	a.now = end
	for _, member := range a.members {
		a.now = findEarliest(a.now, member.requeueAt, member.getNextHostChange())
	}
	for _, member := range a.members {
		member.now = a.now
	}
}
