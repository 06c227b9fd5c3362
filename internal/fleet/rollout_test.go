package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/pod"
)

var oldValue, newValue = Value{"old", true}, Value{"new", true}

func generateFleet(random *rand.Rand) *model {
	m := &model{nodes: map[string]*modelNode{}}
	// The new revision succeeds everywhere, fails everywhere, or fails on some nodes.
	const failsEverywhere, failsOnSomeNodes = 1, 2
	scenario := random.IntN(3)
	for i := range 1 + random.IntN(20) {
		n := &modelNode{name: fmt.Sprintf("n%d", i), value: oldValue, resultDelay: time.Duration(10+random.IntN(30)) * time.Second}
		n.reportLag = time.Duration(random.Int64N(int64(n.resultDelay)))
		n.vmStopped = random.IntN(10) == 0
		n.podStopped = random.IntN(10) == 0
		n.unready = random.IntN(4) == 0
		if !n.podStopped && random.IntN(8) == 0 {
			n.value = Value{}
		}
		if scenario == failsEverywhere {
			n.behavior = behaviorRollBack
		} else if scenario == failsOnSomeNodes && random.IntN(5) == 0 {
			n.behavior = behavior(random.IntN(int(behaviorDeletedAfterWrite) + 1))
		}
		m.nodes[n.name] = n
	}
	return m
}

func TestRollout_InvariantsOnRandomFleets(t *testing.T) {
	var halted, finished, undone, resumed int
	for seed := range uint64(1500) {
		synctest.Test(t, func(t *testing.T) {
			fail := func(format string, args ...any) { t.Errorf("seed %d: %s", seed, fmt.Sprintf(format, args...)) }
			random := rand.New(rand.NewPCG(seed, 1))
			m := generateFleet(random)
			original := map[string]Value{}
			for name, n := range m.nodes {
				original[name] = n.value
			}
			var firstFailure time.Time
			options := Options{MaxUnavailable: 1 + random.IntN(5), Timeout: time.Minute, Undo: random.IntN(2) == 0}
			options.OnProgress = func(event ProgressEvent) {
				m.mu.Lock()
				defer m.mu.Unlock()
				n := m.nodes[event.Node]
				succeeded := !n.isInProgress() && n.value == newValue && n.behavior != behaviorRollBack
				if event.Outcome == OutcomeFailed && firstFailure.IsZero() {
					firstFailure = time.Now()
				} else if event.Outcome == OutcomeDone && !event.Undo && !succeeded {
					fail("%s was reported done before it succeeded", event.Node)
				}
			}
			isUpdatable := func(n *modelNode) bool {
				return !n.vmStopped && !n.podStopped && n.behavior != behaviorDeletedBeforeWrite
			}
			isUpdated := func(n *modelNode) bool { return isUpdatable(n) && n.value == newValue }
			isProven := func(n *modelNode) bool { return isUpdated(n) && n.behavior == behaviorSucceed && !n.isInProgress() }
			m.onWrite = func(n *modelNode, edit Edit) {
				if edit.To != newValue {
					return
				}
				inProgressCount := m.countNodes((*modelNode).isInProgress)
				switch {
				case !firstFailure.IsZero() && time.Now().After(firstFailure):
					fail("%s was written after a failure", n.name)
				case !n.writtenAt.IsZero():
					fail("%s was written twice", n.name)
				case inProgressCount >= options.MaxUnavailable:
					fail("%s was written with %d nodes in progress", n.name, inProgressCount)
				case m.countNodes(isProven) == 0 && m.countNodes(isUpdated) > 0:
					fail("%s was written before the canary was proven", n.name)
				case !isUpdatable(n) && m.countNodes(isUpdated) < m.countNodes(isUpdatable):
					fail("stopped node %s was written before the running nodes", n.name)
				}
			}

			interrupted := random.IntN(3) == 0
			if interrupted {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(90_000))*time.Millisecond+time.Microsecond)
				defer cancel()
				first := options
				first.Undo = false
				if _, err := m.runRollout(ctx, first); !errors.Is(err, context.DeadlineExceeded) || !firstFailure.IsZero() {
					return
				}
				resumed++
			}
			result, err := m.runRollout(t.Context(), options)
			if err != nil {
				fail("%v", err)
			}

			if len(result.Failures) == 0 {
				finished++
				outdatedCount := m.countNodes(func(n *modelNode) bool { return !n.deleted && (n.value != newValue || n.isInProgress()) })
				if outdatedCount > 0 || m.groupValue != newValue {
					fail("success with %d outdated nodes and group value %v", outdatedCount, m.groupValue)
				}
				if m.countNodes(func(n *modelNode) bool { return isUpdatable(n) && n.behavior == behaviorRollBack }) > 0 {
					fail("success although a node rolled back")
				}
				return
			}
			halted++
			if m.groupValue.IsSet {
				fail("group metadata was set after a failed rollout")
			}
			if options.Undo && !interrupted {
				undone += result.Undone
				if left := m.countNodes(func(n *modelNode) bool { return !n.deleted && n.value != original[n.name] }); left > 0 {
					fail("undo left %d nodes changed: %+v", left, result)
				}
			}
		})
	}
	if min(halted, finished, undone, resumed) < 100 {
		t.Errorf("expected at least 100 of each case, got %d halted, %d finished, %d undone, %d resumed", halted, finished, undone, resumed)
	}
}

func newHealthyFleet(names ...string) (*model, Options) {
	m := &model{nodes: map[string]*modelNode{}, onWrite: func(*modelNode, Edit) {}}
	for _, name := range names {
		m.nodes[name] = &modelNode{name: name, value: oldValue, resultDelay: 10 * time.Second}
	}
	return m, Options{MaxUnavailable: 1, Timeout: time.Minute, OnProgress: func(ProgressEvent) {}}
}

func TestRollout_NodeOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, options := newHealthyFleet("a-stopped", "b-healthy", "c-unready", "d-done", "e-healthy")
		m.nodes["a-stopped"].vmStopped = true
		m.nodes["c-unready"].unready = true
		m.nodes["d-done"].value = newValue
		m.onSetGroupMetadata = func() { m.nodes["late"] = &modelNode{name: "late", value: oldValue} }
		var order []string
		m.onWrite = func(n *modelNode, _ Edit) { order = append(order, n.name) }
		result, err := m.runRollout(t.Context(), options)
		expected := []string{"c-unready", "b-healthy", "e-healthy", "a-stopped", "late"}
		if !slices.Equal(order, expected) || err != nil || m.refreshedCount != 6 {
			t.Errorf("wrote %v, expected %v; refreshed %d; %+v, %v", order, expected, m.refreshedCount, result, err)
		}
	})
}

func TestRollout_IgnoresReportFromBeforeWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, options := newHealthyFleet("a")
		n := m.nodes["a"]
		n.value = newValue
		n.staleReport = n.buildReport()
		n.value = oldValue
		n.behavior = behaviorRollBack
		n.reportLag = 8 * time.Second
		node := Node{Name: "a", Keys: map[string]string{podKey: "old"}, Report: n.staleReport}
		result, err := RunRollout(t.Context(), m, NewPlan(NewDeployTarget(podKey, "new"), m.Source(), []Node{node}), options)
		if err != nil || len(result.Failures) != 1 {
			t.Errorf("expected one failure, got %+v, %v", result, err)
		}
	})
}

func TestWaitForPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, options := newHealthyFleet("good", "bad", "off", "slow")
		m.nodes["bad"].behavior = behaviorRollBack
		m.nodes["slow"].behavior = behaviorHang
		m.nodes["off"].vmStopped = true
		for _, n := range m.nodes {
			n.value = newValue
			n.writtenAt = time.Now()
		}
		nodes, _ := m.ListNodes(t.Context())
		result, err := WaitForPods(t.Context(), m, nodes, "", options)
		slices.SortFunc(result.Failures, func(a, b Failure) int { return len(a.Node) - len(b.Node) })
		expected := []Failure{
			{Node: "bad", Pod: "web", Reason: "RolledBack: exit code 3"},
			{Node: "slow", Pod: "web", Reason: "no result in 1m0s: Progressing", TimedOut: true},
		}
		if err != nil || result.Done != 1 || !slices.Equal(result.Failures, expected) {
			t.Errorf("expected one done node and failures %+v, got %+v, %v", expected, result, err)
		}
		if _, err := WaitForPods(t.Context(), m, nodes, "typo", options); !errors.Is(err, ErrNoPods) {
			t.Errorf("unknown pod: expected ErrNoPods, got %v", err)
		}
	})
}

func TestEvaluateNode(t *testing.T) {
	hash, other := pod.ComputeHash("new"), pod.ComputeHash("old")
	deploy := NewDeployTarget(podKey, "new")
	remove := NewDeleteTarget(podKey)
	restart := NewRestartTarget("web", "7")
	newStatus := func(update pod.UpdateState, phase pod.Phase, ready bool) pod.Status {
		return pod.Status{IntentHash: hash, RevisionHash: hash, Update: update, Phase: phase, Ready: ready}
	}
	retrying := pod.Status{IntentHash: hash, RevisionHash: other, Update: pod.UpdateRetrying, Ready: true}
	for name, test := range map[string]struct {
		target   Target
		status   pod.Status
		expected Outcome
	}{
		"result of old manifest":  {deploy, pod.Status{IntentHash: other, Update: pod.UpdateRolledBack}, OutcomeWaiting},
		"ready but not proven":    {deploy, newStatus(pod.UpdateProgressing, "", true), OutcomeWaiting},
		"retrying":                {deploy, retrying, OutcomeWaiting},
		"proven, then crashing":   {deploy, newStatus(pod.UpdateCurrent, "", false), OutcomeWaiting},
		"job succeeded":           {deploy, newStatus(pod.UpdateCurrent, pod.PhaseSucceeded, false), OutcomeDone},
		"job failed":              {deploy, newStatus(pod.UpdateCurrent, pod.PhaseFailed, false), OutcomeFailed},
		"rejected":                {deploy, pod.Status{IntentHash: hash, Update: pod.UpdateRejected}, OutcomeFailed},
		"failed without rollback": {deploy, newStatus(pod.UpdateFailed, "", false), OutcomeFailed},
		"overridden":              {deploy, pod.Status{IntentHash: other, Source: pod.SourceInstance}, OutcomeFailed},
		"terminating":             {remove, pod.Status{Phase: pod.PhaseTerminating, Source: pod.SourceConsul}, OutcomeWaiting},
		"declared by project":     {remove, pod.Status{Source: pod.SourceProject}, OutcomeDone},
		"error of old restart":    {restart, pod.Status{RestartToken: "6", RestartError: "no"}, OutcomeWaiting},
		"restart failed":          {restart, pod.Status{RestartToken: "7", RestartError: "no"}, OutcomeFailed},
		"restart succeeded":       {restart, pod.Status{RestartToken: "7"}, OutcomeDone},
	} {
		test.status.Name = "web"
		actual := test.target.EvaluateNode(pod.SourceConsul, &Node{}, Report{Pods: []pod.Status{test.status}})
		if actual.Outcome != test.expected {
			t.Errorf("%s: expected %s, got %+v", name, test.expected, actual)
		}
	}
}
