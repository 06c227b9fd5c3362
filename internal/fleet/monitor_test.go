package fleet

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"berth/test/testutil"
)

const regressionReason = "was done, and is now RolledBack: exit code 3"

func listNodeNames(count int) []string {
	var names []string
	for i := range count {
		names = append(names, fmt.Sprintf("n%02d", i))
	}
	return names
}

func isUpdated(n *modelNode) bool { return n.value == newValue }

// Each node takes 12 s, and the model allows 4 rechecks per 10 s.
func TestRollout_HaltsWhenDoneNodeRollsBack(t *testing.T) {
	for name, test := range map[string]struct {
		node            string
		regressionDelay time.Duration
		maxUpdatedCount int
	}{
		"canary":                  {"n00", 15 * time.Second, 3},
		"canary of a long run":    {"n00", 4 * time.Minute, 22},
		"later node":              {"n10", 15 * time.Second, 20},
		"just before the run end": {"n25", 49 * time.Second, 30},
	} {
		synctest.Test(t, func(t *testing.T) {
			m, options := newHealthyFleet(listNodeNames(30)...)
			m.nodes[test.node].regressionDelay = test.regressionDelay
			var failedNodes []string
			options.OnProgress = func(event ProgressEvent) {
				if event.Outcome == OutcomeFailed {
					failedNodes = append(failedNodes, event.Node)
				}
			}
			result, err := m.runRollout(t.Context(), options)
			testutil.RequireNoError(t, err)
			testutil.AssertDeepEqual(t, result.Failures, []Failure{{Node: test.node, Pod: "web", Reason: regressionReason}})
			testutil.AssertDeepEqual(t, failedNodes, []string{test.node})
			if count := m.countNodes(isUpdated); count > test.maxUpdatedCount || result.Done != count-1 || m.groupValue.IsSet {
				t.Errorf("%s: %d nodes were updated, the group has %v, and the result is %+v", name, count, m.groupValue, result)
			}
		})
	}
}

func TestRollout_UndoesAfterLateRollback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, options := newHealthyFleet(listNodeNames(6)...)
		m.nodes["n00"].regressionDelay = 15 * time.Second
		options.Undo = true
		result, err := m.runRollout(t.Context(), options)
		if err != nil || len(result.Failures) != 1 || result.Undone != 3 || m.countNodes(isUpdated) != 0 {
			t.Errorf("expected one failure and 3 nodes undone, got %+v, %v", result, err)
		}
	})
}

func TestRollout_ResumedRunRechecksEarlierNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, options := newHealthyFleet(listNodeNames(6)...)
		earlier := m.nodes["n05"]
		earlier.value = newValue
		earlier.writtenAt = time.Now().Add(-earlier.resultDelay)
		earlier.regressionDelay = 5 * time.Second
		result, err := m.runRollout(t.Context(), options)
		testutil.RequireNoError(t, err)
		expected := Result{Done: 1, Regressed: 1, Failures: []Failure{{Node: "n05", Pod: "web", Reason: regressionReason}}}
		testutil.AssertDeepEqual(t, result, expected)
	})
}

func TestRollout_IgnoresDoneNodeThatStopsReporting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, options := newHealthyFleet("a", "b", "c")
		m.onWrite = func(n *modelNode, _ Edit) { m.nodes["a"].vmStopped = n.name != "a" }
		if result, err := m.runRollout(t.Context(), options); err != nil || result.Done != 3 || m.nodes["a"].readCount == 0 {
			t.Errorf("expected 3 nodes done and a recheck of the first, got %+v, %v", result, err)
		}
	})
}

func TestRollout_FailsIfNodesCannotBeVerified(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, options := newHealthyFleet("a", "b")
		m.readErr = errors.New("permission denied")
		options.Undo = true
		result, err := m.runRollout(t.Context(), options)
		if !errors.Is(err, m.readErr) || result.Done != 2 || result.Undone != 0 || m.groupValue.IsSet {
			t.Errorf("expected the read error, no undo and no group value, got %+v, %v", result, err)
		}
	})
}
