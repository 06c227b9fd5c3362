package fakecompute

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/internal/metadata"
	"berth/internal/pod"
)

// CrashMarker makes a SimulatedGuest roll back a manifest that contains it.
const CrashMarker = "# crashes"

// SimulatedGuest is a Guest that publishes the status that an agent would, without running anything. It uses no goroutine,
// so a test can create thousands.
type SimulatedGuest struct {
	// ResultDelay is the time from a metadata change until the update's result is reported.
	ResultDelay time.Duration
	// ReportDelay is the first part of ResultDelay, in which the guest reports the state before the change with a new time.
	ReportDelay time.Duration
	// IsReleased simulates the first release, which reads no retry or rollback token and reports no reason or history number.
	IsReleased bool

	mu        sync.Mutex
	attrs     map[string]string
	changedAt time.Time
	// pods is the state after the last change, and previousPods is the state before it.
	pods, previousPods map[pod.Name]simulatedPod
	hasOutage          bool
}

type simulatedPod struct {
	// status is the result of the last change.
	status pod.Status
	// history has the proven manifests. The first has the number 1.
	history []pod.Hash
}

// SetOutage sets whether every attempt to deploy a manifest fails from now on, as it does while a dependency is down.
func (g *SimulatedGuest) SetOutage(hasOutage bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hasOutage = hasOutage
}

// FailProvenRevision rolls back the deployed revision of the pod name, as a crash loop within the rollback window does.
func (g *SimulatedGuest) FailProvenRevision(name pod.Name) {
	g.mu.Lock()
	defer g.mu.Unlock()
	state := g.pods[name]
	state.setRevision(state.status.RevisionNumber - 1)
	state.setUpdate(pod.UpdateRolledBack, pod.ReasonCrashLoop, "container app failed 3 times")
	g.pods[name] = state
}

// ReplaceInstanceAttributes implements Guest. The manifests of the first call are proven immediately.
func (g *SimulatedGuest) ReplaceInstanceAttributes(attrs map[string]string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	pods := map[pod.Name]simulatedPod{}
	for key, value := range attrs {
		if name, isPod := pod.NameFromKey(key); isPod {
			pods[name] = g.computePodState(name, value, attrs)
		}
		if strings.HasPrefix(key, "berth-") && g.attrs != nil && g.attrs[key] != value {
			g.changedAt = time.Now()
			g.previousPods = g.pods
		}
	}
	g.pods = pods
	g.attrs = maps.Clone(attrs)
	return nil
}

// computePodState returns the state of the pod name after it has handled manifest and its tokens in attrs.
func (g *SimulatedGuest) computePodState(name pod.Name, manifest string, attrs map[string]string) simulatedPod {
	state := g.pods[name]
	status := &state.status
	status.Name = name
	status.RestartToken = attrs[pod.KeyRestartPrefix+string(name)]
	needsAttempt := status.IntentHash != pod.ComputeHash(manifest)
	status.IntentHash = pod.ComputeHash(manifest)
	if token := attrs[pod.KeyRetryPrefix+string(name)]; token != status.RetryToken && !g.IsReleased {
		status.RetryToken = token
		needsAttempt = needsAttempt || token != "" && status.Update != pod.UpdateCurrent
	}
	if needsAttempt {
		state.deployIntent(g.hasOutage || strings.Contains(manifest, CrashMarker))
	}
	if token := attrs[pod.KeyRollbackPrefix+string(name)]; token != status.RollbackToken && !g.IsReleased {
		state.applyRollbackToken(token)
	}
	return state
}

func (p *simulatedPod) deployIntent(crashes bool) {
	if crashes {
		p.setUpdate(pod.UpdateRolledBack, pod.ReasonContainerFailed, "container app exited with code 3")
		return
	}
	if p.status.RevisionHash != p.status.IntentHash {
		p.history = append(slices.Clone(p.history), p.status.IntentHash)
		p.setRevision(len(p.history))
	}
	p.setUpdate(pod.UpdateCurrent, "", "")
}

func (p *simulatedPod) applyRollbackToken(token string) {
	p.status.RollbackToken = token
	p.status.RollbackError = ""
	number, err := pod.ParseRollbackToken(token)
	if number == 0 {
		number = p.status.RevisionNumber - 1
	}
	switch {
	case token == "":
	case err != nil || number < 1 || number > len(p.history):
		p.status.RollbackError = "the revision is not in the history"
	default:
		p.setRevision(number)
		p.setUpdate(pod.UpdateRolledBack, pod.ReasonRollbackRequested, "rolled back on request")
	}
}

func (p *simulatedPod) setRevision(number int) {
	p.status.RevisionNumber = number
	p.status.RevisionHash = p.history[number-1]
}

func (p *simulatedPod) setUpdate(update pod.UpdateState, reason pod.Reason, message string) {
	p.status.Update = update
	p.status.Reason = reason
	p.status.Message = message
}

// GetGuestAttribute implements Guest.
func (g *SimulatedGuest) GetGuestAttribute(path string) (string, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	report := pod.Report{Time: time.Now()}
	for name := range g.pods {
		report.Pods = append(report.Pods, g.buildStatus(name))
	}
	data, err := json.Marshal(report)
	return string(data), err == nil && path == metadata.StatusAttribute
}

func (g *SimulatedGuest) buildStatus(name pod.Name) pod.Status {
	status := g.pods[name].status
	previous, existed := g.previousPods[name]
	switch elapsed := time.Since(g.changedAt); {
	case elapsed < g.ReportDelay && existed:
		status = previous.status
	case elapsed < g.ResultDelay:
		status.Update = pod.UpdateProgressing
		status.Reason = pod.ReasonPreparing
		status.Message = ""
		status.RestartToken = previous.status.RestartToken
		status.RollbackToken = previous.status.RollbackToken
	}
	status.Source = pod.SourceInstance
	status.Phase = pod.PhaseRunning
	status.Ready = true
	if g.IsReleased {
		status.Reason = ""
		status.RevisionNumber = 0
	}
	return status
}
