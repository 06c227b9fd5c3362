package fleet

import (
	"strings"
	"testing"

	"berth/internal/pod"
)

func TestPlanStep_RetryAndRollback(t *testing.T) {
	hash, oldHash := pod.ComputeHash("new"), pod.ComputeHash("old")
	current := pod.Status{IntentHash: hash, RevisionHash: hash, RevisionNumber: 3, Update: pod.UpdateCurrent, Ready: true}
	rolledBack := pod.Status{IntentHash: hash, RevisionHash: oldHash, RevisionNumber: 2, Update: pod.UpdateRolledBack}
	rollingBack := pod.Status{IntentHash: hash, RevisionHash: oldHash, Update: pod.UpdateProgressing, Reason: pod.ReasonRollingBack}
	rejected := pod.Status{IntentHash: hash, Update: pod.UpdateRejected, Reason: pod.ReasonUntrusted}
	released := pod.Status{IntentHash: hash, RevisionHash: oldHash, Update: pod.UpdateRolledBack}
	stopped := pod.Status{IntentHash: hash, RevisionNumber: 2, Update: pod.UpdateRolledBack, Phase: pod.PhaseStopped}
	deploy, retry := NewDeployTarget(podKey, "new").WithRetryToken("7"), NewRetryTarget("web", "7")
	for name, test := range map[string]struct {
		target          Target
		status          pod.Status
		expectedAction  Action
		expectedRetries bool
		expectedState   string
	}{
		"deploy, current":          {deploy, current, ActionNone, false, "is proven"},
		"deploy, rolled back":      {deploy, rolledBack, ActionUpdate, true, ""},
		"deploy, rolling back":     {deploy, rollingBack, ActionUpdate, true, ""},
		"deploy, rejected":         {deploy, rejected, ActionUpdate, true, ""},
		"deploy, released agent":   {deploy, released, ActionWait, false, "too old to retry"},
		"other text, rolled back":  {NewDeployTarget(podKey, "new\n").WithRetryToken("7"), rolledBack, ActionUpdate, true, ""},
		"other text, current":      {NewDeployTarget(podKey, "new\n").WithRetryToken("7"), current, ActionUpdate, false, ""},
		"retry, current":           {retry, current, ActionNone, false, "nothing to retry: Current"},
		"retry, rolled back":       {retry, rolledBack, ActionUpdate, false, ""},
		"retry, stopped":           {retry, stopped, ActionNone, false, "berth stop"},
		"retry, released agent":    {retry, released, ActionUpdate, false, "too old"},
		"rollback, current":        {NewRollbackTarget("web", "7", 0), current, ActionUpdate, false, "ready"},
		"rollback, rolled back":    {NewRollbackTarget("web", "7", 0), rolledBack, ActionNone, false, "already rolled back"},
		"rollback, no revision":    {NewRollbackTarget("web", "7", 0), rejected, ActionNone, false, "no revision is deployed"},
		"rollback to older number": {NewRollbackTarget("web", "7", 1), rolledBack, ActionUpdate, false, ""},
		"rollback to deployed one": {NewRollbackTarget("web", "7", 2), rolledBack, ActionNone, false, "number 2 of its history"},
	} {
		test.status.Name = "web"
		node := &Node{Keys: map[string]string{podKey: "new"}, Report: Report{Pods: []pod.Status{test.status}}}
		step := planStep(test.target, pod.SourceInstance, node)
		if step.Action != test.expectedAction || step.Retries != test.expectedRetries || !strings.Contains(step.State, test.expectedState) {
			t.Errorf("%s: expected action %s, retries %t and state %q, got %+v", name, test.expectedAction, test.expectedRetries,
				test.expectedState, step)
		}
	}
}

func TestPlanStep_RetriesOnNodeWithoutReport(t *testing.T) {
	node := &Node{Keys: map[string]string{podKey: "new"}, Report: Report{UnavailableReason: "the agent is down"}}
	if step := planStep(NewDeployTarget(podKey, "new").WithRetryToken("7"), pod.SourceInstance, node); !step.Retries {
		t.Errorf("expected a retry, got %+v", step)
	}
}

func TestEvaluateNode_Reasons(t *testing.T) {
	hash := pod.ComputeHash("new")
	before := pod.Status{Name: "web", Update: pod.UpdateCurrent, RevisionNumber: 3}
	deploy, restart := NewDeployTarget(podKey, "new"), NewRestartTarget("web", "7")
	retry, rollback := NewRetryTarget("web", "7"), NewRollbackTarget("web", "7", 2)
	proven := "revision " + hash.Short() + " is proven"
	for _, test := range []struct {
		target   Target
		status   pod.Status
		expected NodeResult
	}{
		// These statuses have no RevisionHash, like those of a minimal report.
		{deploy, pod.Status{RevisionNumber: 4, Update: pod.UpdateCurrent}, NodeResult{OutcomeDone, proven}},
		{
			deploy, pod.Status{RevisionNumber: 3, Update: pod.UpdateCurrent},
			NodeResult{OutcomeDone, proven + "; the pod was not restarted, because its spec and images are unchanged"},
		},
		{restart, pod.Status{RevisionNumber: 3, RestartToken: "7"}, NodeResult{OutcomeDone, "restarted; the images are unchanged"}},
		{restart, pod.Status{RevisionNumber: 4, RestartToken: "7"}, NodeResult{OutcomeDone, "restarted"}},
		{retry, pod.Status{RevisionNumber: 3, RetryToken: "6", Update: pod.UpdateFailed}, NodeResult{OutcomeWaiting, reasonRetryPending}},
		{retry, pod.Status{RevisionNumber: 3, RetryToken: "7", Update: pod.UpdateFailed}, NodeResult{OutcomeFailed, "Failed"}},
		{retry, pod.Status{RevisionNumber: 4, RetryToken: "7", Update: pod.UpdateCurrent}, NodeResult{OutcomeDone, proven}},
		{
			retry, pod.Status{RevisionNumber: 3, Source: pod.SourceConsul},
			NodeResult{OutcomeFailed, "the pod's source is Consul; select the node with --node"},
		},
		{
			rollback, pod.Status{RevisionNumber: 3, RollbackToken: "6", RollbackError: "old error"},
			NodeResult{OutcomeWaiting, "the rollback has not completed"},
		},
		{rollback, pod.Status{RevisionNumber: 3, RollbackToken: "7:to=2", RollbackError: "no"}, NodeResult{OutcomeFailed, "no"}},
		{rollback, pod.Status{Reason: pod.ReasonPreparing, RollbackToken: "7:to=2"}, NodeResult{OutcomeFailed, "no revision is deployed"}},
	} {
		status := test.status
		status.Name = "web"
		status.IntentHash = hash
		status.Ready = true
		node := &Node{Report: Report{Pods: []pod.Status{before}}}
		if actual := test.target.EvaluateNode(pod.SourceInstance, node, Report{Pods: []pod.Status{status}}); actual != test.expected {
			t.Errorf("%s with %+v: expected %+v, got %+v", test.target, test.status, test.expected, actual)
		}
	}
}
