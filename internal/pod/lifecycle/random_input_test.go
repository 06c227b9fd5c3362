package lifecycle

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"berth/internal/pod"
)

// No input may cause an invalid transition, because a plan with an error would block the pod indefinitely.
func TestComputePlan_RandomInputs(t *testing.T) {
	for seed := range *historyCount / 4 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { runRandomInputs(seed, newCheckedPlanFunc(t)) })
	}
}

// newCheckedPlanFunc returns ComputePlan with assertions of the properties that hold for all inputs.
func newCheckedPlanFunc(t *testing.T) planFunc {
	return func(record Record, desired Intent, observed Observation) Plan {
		before := encodeRecord(t, record)
		plan := ComputePlan(record, desired, observed)
		if plan.Err != nil {
			t.Fatalf("%v\nrecord: %s", plan.Err, before)
		}
		if encodeRecord(t, record) != before {
			t.Fatalf("ComputePlan modified its argument\nrecord: %s", before)
		}
		if status := BuildStatus(&plan.Record, observed); status.Message != "" && status.Reason == "" {
			t.Fatalf("status message %q has no reason", status.Message)
		}
		return plan
	}
}

// inputGenerator produces the inputs of ComputePlan. Unlike simulator it also produces implausible ones, and it covers
// hook failures, drains, restart tokens, keyring changes, source precedence and disks that move to another VM.
type inputGenerator struct {
	rng       *rand.Rand
	manifests []manifest
	desired   Intent
	observed  Observation
}

// runRandomInputs calls computePlan 200 times, each time with the record from the preceding plan.
func runRandomInputs(seed uint64, computePlan planFunc) {
	g := &inputGenerator{rng: rand.New(rand.NewPCG(seed, 1))}
	for id := range 4 {
		generated := manifest{
			id: id, isJob: g.withProbability(20), hasPersistentData: g.withProbability(25), hasPodNetwork: g.withProbability(70),
			rollbackTrue: g.withProbability(15), rollbackFalse: g.withProbability(15), deferUpdates: g.withProbability(15),
			sharesVolume: g.withProbability(15), hasHealthCheck: g.withProbability(15),
		}
		equivalent := generated
		equivalent.comment++
		g.manifests = append(g.manifests, generated, equivalent)
	}
	g.desired = g.manifests[0].buildIntent()
	g.observed = Observation{Now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), BootID: "boot", Runs: map[int]RunState{}}
	plan := Plan{Record: Record{Name: "web"}}
	for range 200 {
		g.mutateIntent()
		g.mutateHost()
		g.mutateRuns(&plan.Record)
		g.generateOperationStatuses(plan.Operations)
		plan = computePlan(g.applyRandomCommand(plan.Record), g.desired, g.observed)
	}
}

func (g *inputGenerator) withProbability(percent int) bool { return g.rng.IntN(100) < percent }

func (g *inputGenerator) mutateIntent() {
	switch roll := g.rng.IntN(100); {
	case roll < 8, roll < 40 && g.desired.Spec == nil:
		previous := g.desired
		g.desired = pickRandom(g.rng, g.manifests...).buildIntent()
		g.desired.RestartToken = previous.RestartToken
	case roll < 10:
		g.desired = Intent{Presence: pickRandom(g.rng, PresenceAbsent, PresenceUnknown)}
	case roll < 12:
		g.desired.Spec = nil
		g.desired.RejectionMessage = "signature is missing"
		g.desired.Reason = pod.ReasonUntrusted
	case roll < 14:
		g.desired.RestartToken = pickRandom(g.rng, "", "a", "b")
	case roll < 16:
		g.desired.TrustGeneration = pickRandom(g.rng, "a", "b")
		g.desired.Warnings = []string{"warning"}
	case roll < 18:
		g.desired.RetryToken = pickRandom(g.rng, "", "a", "b")
		g.desired.RollbackToken = pickRandom(g.rng, "", "a", "b")
	case roll < 19:
		g.desired.Source = pickRandom(g.rng, pod.SourceInstance, pod.SourceConsul, pod.SourceProject)
	}
}

func (g *inputGenerator) mutateHost() {
	observed := &g.observed
	observed.Now = observed.Now.Add(pickRandom(g.rng, 0, 0, time.Second, time.Second, 3*time.Second, 7*time.Second, 30*time.Second))
	observed.SourceTimeoutElapsed = g.withProbability(70)
	observed.FreeMemoryBytes = pickRandom[int64](g.rng, 0, 1, 1, 1)
	observed.HostFault = ""
	if g.withProbability(5) {
		observed.HostFault = "disk is full"
	}
	observed.DrainDuration = pickRandom(g.rng, 0, 15*time.Second)
	switch roll := g.rng.IntN(100); {
	case roll < 1:
		observed.BootID = fmt.Sprint("boot", g.rng.Int())
		observed.Runs = map[int]RunState{}
	case roll < 3:
		observed.Machine = MachineIdentity{InstanceID: pickRandom(g.rng, "", "a", "a", "b"), FirmwareUUID: pickRandom(g.rng, "", "a")}
	case roll < 6:
		observed.ProbingSince = observed.Now
	}
}

func (g *inputGenerator) mutateRuns(record *Record) {
	runs := maps.Clone(g.observed.Runs)
	for _, runNumber := range slices.Sorted(maps.Keys(runs)) {
		if record.FindInstance(runNumber) == nil && g.withProbability(50) {
			delete(runs, runNumber)
		}
	}
	for _, instance := range record.ListInstances() {
		switch {
		case instance.RunNumber == 0 || g.withProbability(40):
		case g.withProbability(8):
			runs[instance.RunNumber] = g.generateRunState(pod.RunPhase(g.rng.IntN(int(pod.RunFinished) + 1)))
		case instance.Phase == PhaseProvisioning:
			runs[instance.RunNumber] = g.generateRunState(pod.RunCreated)
		case g.withProbability(10):
			runs[instance.RunNumber] = g.generateRunState(pod.RunFinished)
		default:
			runs[instance.RunNumber] = g.generateRunState(pod.RunStarted)
		}
	}
	g.observed.Runs = runs
}

func (g *inputGenerator) generateRunState(phase pod.RunPhase) RunState {
	run := RunState{
		Phase: phase, Ready: phase == pod.RunStarted && g.withProbability(60) || g.withProbability(2), NotReadyMessage: "probe failed",
		ProcessStarted: phase >= pod.RunStarted && g.withProbability(90), MemoryBytes: 1, NeedsRecreate: g.withProbability(2),
		LastStartedAt:  g.observed.Now.Add(-pickRandom(g.rng, 0, 0, pod.DefaultMinReady)),
		HasConnections: g.withProbability(50), HealthCheck: pickRandom(g.rng, HealthCheckUnknown, HealthCheckPassing, HealthCheckFailing),
	}
	run.ReadySince = run.LastStartedAt
	for range pickRandom(g.rng, 0, 0, 0, 0, 0, 0, 0, 1, 3) {
		finishedAt := g.observed.Now.Add(-pickRandom(g.rng, 0, time.Second, 5*time.Second))
		run.Failures = append(run.Failures, RunFailure{
			StartedAt: pickRandom(g.rng, time.Time{}, finishedAt, finishedAt.Add(-pod.DefaultMinReady)), FinishedAt: finishedAt,
			Message: "exit code 1", ExitedCleanly: g.withProbability(10), HostFault: pickRandom(g.rng, "", "", "", "disk is full"),
		})
	}
	if phase == pod.RunFinished {
		run.Result = &RunResult{ProcessStarted: run.ProcessStarted, ExitCode: 1, Message: "exit code 1"}
		if g.withProbability(50) {
			run.Result = &RunResult{ProcessStarted: run.ProcessStarted, Succeeded: true}
		}
	}
	return run
}

func (g *inputGenerator) generateOperationStatuses(operations []Operation) {
	g.observed.Operations = map[Operation]OperationStatus{}
	for _, operation := range operations {
		status := OperationStatus{Done: true}
		switch roll := g.rng.IntN(100); {
		case roll < 15:
			status = OperationStatus{Progress: pickRandom(g.rng, "", "waiting")}
		case roll < 25:
			status = OperationStatus{Error: "transient failure", Reason: pickRandom(g.rng, "", pod.ReasonVolumeFailed)}
		case roll < 30:
			status = OperationStatus{Error: "permanent failure", Rejected: true}
		case operation.Kind == OpPrepare:
			index := slices.IndexFunc(g.manifests, func(m manifest) bool { return m.computeHash() == operation.PrepareKey.IntentHash })
			status.Revision = g.manifests[index].buildRevision(pickRandom(g.rng, 0, 0, 0, 1))
		}
		g.observed.Operations[operation] = status
	}
}

func (g *inputGenerator) applyRandomCommand(record Record) Record {
	if record.NeedsRollbackToken(g.desired) {
		requested, err := g.requestRollback(record)
		return requested.AcceptRollbackToken(g.desired.RollbackToken, err)
	}
	switch roll := g.rng.IntN(100); {
	case roll < 1:
		return record.RequestStop()
	case roll < 4:
		return record.RequestRestart()
	case roll < 8:
		return record.RequestRetry()
	case roll < 30:
		return record.RequestStart()
	case roll < 34:
		return record.RequestRefresh()
	case roll < 38:
		record, _ = g.requestRollback(record)
	}
	return record
}

func (g *inputGenerator) requestRollback(record Record) (Record, error) {
	entry, err := record.SelectRollbackEntry(g.rng.IntN(4))
	if err != nil {
		return record, err
	}
	index := slices.IndexFunc(g.manifests, func(m manifest) bool { return m.computeHash() == entry.ManifestHash })
	target := g.manifests[index].buildRevision(0)
	target.Digests["app"] = entry.Images[0].Digest
	return record.RequestRollback(*target), nil
}
