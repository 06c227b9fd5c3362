package fleet

import (
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

const (
	shopKey   = pod.KeyApplicationPrefix + "shop"
	shopValue = "services:\n  db: {image: db}\n  api: {image: api, depends_on: [db]}\n"
)

// newMemberStatus returns the status of a pod of shopValue that is proven, after applying each of edits.
func newMemberStatus(name pod.Name, edits ...func(*pod.Status)) pod.Status {
	hash := pod.ComputeHash(shopValue)
	status := pod.Status{
		Name: name, Application: "shop", Source: pod.SourceInstance, Phase: pod.PhaseRunning, Ready: true, Update: pod.UpdateCurrent,
		IntentHash: hash, RevisionHash: hash, RevisionNumber: 2, Strategy: &pod.UpdateStrategy{},
	}
	for _, edit := range edits {
		edit(&status)
	}
	return status
}

func withUpdate(update pod.UpdateState, reason pod.Reason) func(*pod.Status) {
	return func(status *pod.Status) {
		status.Update = update
		status.Reason = reason
	}
}

func newShopNode(statuses ...pod.Status) Node {
	return Node{Name: "node-0", Keys: map[string]string{shopKey: shopValue}, Report: Report{Pods: statuses}}
}

func TestEvaluateNode_Application(t *testing.T) {
	db := newMemberStatus("shop-db")
	api := newMemberStatus("shop-api")
	blockedAPI := newMemberStatus("shop-api", withUpdate(pod.UpdateFailed, pod.ReasonDependencyFailed))
	rejected := withUpdate(pod.UpdateRejected, "")
	for description, test := range map[string]struct {
		statuses []pod.Status
		expected NodeResult
	}{
		"all pods are proven": {
			[]pod.Status{api, db, {Name: "shop-old", Application: "shop", Phase: pod.PhaseTerminating}},
			NodeResult{OutcomeDone, "revision " + db.IntentHash.Short() + " is proven in every pod"},
		},
		"a pod is not reported yet": {[]pod.Status{db}, NodeResult{OutcomeWaiting, "pod shop-api: the node has not reported the pod"}},
		"the cause precedes the pod that it blocks": {
			[]pod.Status{blockedAPI, newMemberStatus("shop-db", withUpdate(pod.UpdateRolledBack, ""))},
			NodeResult{OutcomeFailed, "pod shop-db: RolledBack"},
		},
		"a blocked pod has not failed while the cause is retried": {
			[]pod.Status{blockedAPI, newMemberStatus("shop-db", withUpdate(pod.UpdateProgressing, ""))},
			NodeResult{OutcomeWaiting, "pod shop-db: Progressing"},
		},
		"the first value is rejected": {[]pod.Status{newMemberStatus("shop", rejected)}, NodeResult{OutcomeFailed, "Rejected"}},
		"a value that renames all pods is rejected": {
			[]pod.Status{newMemberStatus("shop-old", rejected)}, NodeResult{OutcomeFailed, "pod shop-old: Rejected"},
		},
		"a project's pod has the name": {
			[]pod.Status{{Name: "shop", Source: pod.SourceProject}},
			NodeResult{OutcomeFailed, "the node has a pod named shop; delete it, or give the application another name"},
		},
	} {
		node := newShopNode(test.statuses...)
		result := NewDeployTarget(shopKey, shopValue).EvaluateNode(pod.SourceInstance, &node, node.Report)
		testutil.AssertEqual(t, description, result, test.expected)
	}
}

func TestEvaluateNode_PodOfApplicationHasNoKey(t *testing.T) {
	node := newShopNode(newMemberStatus("shop-db"))
	for _, target := range []Target{NewDeployTarget("berth-pod-shop-db", "manifest"), NewDeleteTarget("berth-pod-shop-db")} {
		result := target.EvaluateNode(pod.SourceInstance, &node, node.Report)
		testutil.AssertEqual(t, "outcome", result.Outcome, OutcomeFailed)
		testutil.AssertContains(t, result.Reason, "belongs to application shop")
	}
}

func TestNewPlan_ApplicationRollback(t *testing.T) {
	unchangedDB := newMemberStatus("shop-db", func(status *pod.Status) { status.LaterManifestCount = 1 })
	job := newMemberStatus("shop-migrate", func(status *pod.Status) {
		status.Phase = pod.PhaseSucceeded
		status.Ready = false
		status.Strategy = nil
	})
	target := NewRollbackTarget("shop", "7", 0).ForApplication()
	plan := NewPlan(target, pod.SourceInstance, []Node{newShopNode(newMemberStatus("shop-api"), unchangedDB, job)})
	token := Value{Text: "7", IsSet: true}
	testutil.AssertDeepEqual(t, plan.BuildEdit(plan.Steps[0]).GetValues(),
		map[string]Value{"berth-rollback-shop": token, "berth-rollback-shop-api": token})

	// A repeated command must not go back a second step, neither during the rollback nor after it.
	for update, expected := range map[pod.UpdateState]Action{pod.UpdateProgressing: ActionWait, pod.UpdateRolledBack: ActionNone} {
		node := newShopNode(unchangedDB, job, newMemberStatus("shop-api", withUpdate(update, ""), func(status *pod.Status) {
			status.RevisionHash = "earlier"
		}))
		node.Keys["berth-rollback-shop"] = "6"
		node.Keys["berth-rollback-shop-api"] = "6"
		testutil.AssertEqual(t, "action for "+string(update), NewPlan(target, pod.SourceInstance, []Node{node}).Steps[0].Action, expected)
	}
}

func TestNewPlan_ApplicationRetryAndDelete(t *testing.T) {
	node := newShopNode(newMemberStatus("shop-api"), newMemberStatus("shop-db", withUpdate(pod.UpdateRolledBack, "")))
	plan := NewPlan(NewDeployTarget(shopKey, shopValue).WithRetryToken("7"), pod.SourceInstance, []Node{node})
	testutil.AssertDeepEqual(t, plan.BuildEdit(plan.Steps[0]).Tokens, map[string]Value{"berth-retry-shop": {Text: "7", IsSet: true}})

	node.Keys["berth-rollback-shop-db"] = "6"
	node.Keys["berth-restart-shop-other"] = "5"
	plan = NewPlan(NewDeleteTarget(shopKey), pod.SourceInstance, []Node{node})
	for key := range plan.BuildEdit(plan.Steps[0]).GetValues() {
		delete(node.Keys, key)
	}
	testutil.AssertDeepEqual(t, node.Keys, map[string]string{"berth-restart-shop-other": "5"})
}

func TestNewPlan_ApplicationRollbackSkipsAnEarlierUpdateOfADatabase(t *testing.T) {
	target := NewRollbackTarget("shop", "7", 0).ForApplication()
	for _, allowsRollback := range []bool{false, true} {
		// The latest value has only removed a service.
		node := newShopNode(newMemberStatus("shop-db", func(status *pod.Status) {
			status.LaterManifestCount = 1
			status.Strategy = &pod.UpdateStrategy{Rollback: allowsRollback}
		}))
		action := NewPlan(target, pod.SourceInstance, []Node{node}).Steps[0].Action
		testutil.AssertEqual(t, "whether the pod is rolled back", action != ActionNone, allowsRollback)
	}
}
