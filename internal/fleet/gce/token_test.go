package gce

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/fleet"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

// addGuests adds count VMs that run "v1". After a change, they report their previous state for longer than firstPollDelay.
func (f *fixture) addGuests(count int, isReleased bool) []*fakecompute.SimulatedGuest {
	var guests []*fakecompute.SimulatedGuest
	for i := range count {
		guest := &fakecompute.SimulatedGuest{ResultDelay: 10 * time.Second, ReportDelay: 5 * time.Second, IsReleased: isReleased}
		instance := newWebInstance(i, "v1")
		instance.Guest = guest
		testutil.RequireNoError(f.t, f.AddInstance(instance))
		guests = append(guests, guest)
	}
	return guests
}

// assertResult runs a rollout of target, and checks its done count and that its only failure, if any, contains expectedFailure.
func (f *fixture) assertResult(target fleet.Target, expectedDone int, expectedFailure string) {
	f.t.Helper()
	result := f.runRollout(selectWebRole(), target, 2)
	hasExpectedFailure := len(result.Failures) == 1 && strings.Contains(result.Failures[0].Reason, expectedFailure)
	if result.Done != expectedDone || hasExpectedFailure != (expectedFailure != "") || len(result.Failures) > 1 {
		f.t.Fatalf("%s: expected %d done and the failure %q, got %+v", target, expectedDone, expectedFailure, result)
	}
}

func newDeployTarget(manifest, retryToken string) fleet.Target {
	return fleet.NewDeployTarget(podKey, manifest).WithRetryToken(retryToken)
}

func TestRollout_RetriesRolledBackManifest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		guests := f.addGuests(3, false)
		guests[0].SetOutage(true)
		f.assertResult(newDeployTarget("v2", "1"), 0, "code 3")
		f.assertResult(newDeployTarget("v2", "2"), 0, "code 3")
		guests[0].SetOutage(false)
		f.assertResult(newDeployTarget("v2", "3"), 3, "")
		for i, expected := range []string{"3", "", ""} {
			testutil.AssertDeepEqual(t, f.GetMetadata(zone, fmt.Sprintf("web-%d", i))["berth-retry-web"], expected)
		}
	})
}

func TestRollout_RollbackRetryAndDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		f.addGuests(3, false)
		f.assertResult(fleet.NewRollbackTarget("web", "1", 0), 0, "not in the history")
		f.assertResult(newDeployTarget("v2", "2"), 3, "")
		f.assertResult(newDeployTarget("v3", "3"), 3, "")
		f.assertResult(fleet.NewRetryTarget("web", "4"), 0, "")
		f.assertResult(fleet.NewRollbackTarget("web", "5", 0), 3, "")
		f.assertResult(fleet.NewRollbackTarget("web", "6", 0), 0, "")
		f.assertResult(fleet.NewRollbackTarget("web", "7", 1), 3, "")
		f.assertResult(fleet.NewRetryTarget("web", "8"), 3, "")
		f.assertResult(fleet.NewRestartTarget("web", "9"), 3, "")
		testutil.AssertDeepEqual(t, f.GetMetadata(zone, "web-2"), map[string]string{
			podKey: "v3", "ssh-keys": "kept", "berth-rollback-web": "7:to=1", "berth-retry-web": "8", "berth-restart-web": "9",
		})

		f.assertResult(fleet.NewDeleteTarget(podKey), 3, "")
		testutil.AssertDeepEqual(t, f.GetMetadata(zone, "web-2"), map[string]string{"ssh-keys": "kept"})
		testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-2", "berth-rollback-web", "orphaned"))
		f.assertResult(fleet.NewDeleteTarget(podKey), 1, "")
		testutil.AssertDeepEqual(t, f.GetMetadata(zone, "web-2"), map[string]string{"ssh-keys": "kept"})
	})
}

func TestRollout_RepeatedRollbackWaitsForEarlierToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		guests := f.addGuests(2, false)
		f.assertResult(newDeployTarget("v2", "1"), 2, "")
		testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-1", "berth-rollback-web", "2"))
		time.Sleep(guests[1].ReportDelay)
		f.assertResult(fleet.NewRollbackTarget("web", "3", 0), 2, "")
		testutil.AssertDeepEqual(t, f.GetMetadata(zone, "web-1")["berth-rollback-web"], "2")
	})
}

func TestRollout_WritesNoNewTokenToReleasedAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		guests := f.addGuests(1, true)
		f.assertResult(newDeployTarget("v2", "1"), 1, "")
		f.assertResult(fleet.NewRollbackTarget("web", "2", 0), 0, "too old")
		guests[0].SetOutage(true)
		f.assertResult(newDeployTarget("v3", "3"), 0, "code 3")
		f.assertResult(newDeployTarget("v3", "4"), 0, "too old to retry")
		f.assertResult(fleet.NewRetryTarget("web", "5"), 0, "too old")
		testutil.AssertDeepEqual(t, f.GetMetadata(zone, "web-0"), map[string]string{podKey: "v3", "ssh-keys": "kept"})
		f.assertResult(fleet.NewRestartTarget("web", "6"), 1, "")
	})
}

func TestScale_HaltsAfterLateRollback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		guests := f.addGuests(*scaleNodes, false)
		backend, plan, _, err := f.buildPlan(selectWebRole(), newDeployTarget("v2", "1"))
		testutil.RequireNoError(t, err)
		const doneCountAtFailure, maxUnavailable = 300, 50
		doneCount := 0
		options := fleet.Options{MaxUnavailable: maxUnavailable, Timeout: 10 * time.Minute, OnProgress: func(event fleet.ProgressEvent) {
			if event.Outcome != fleet.OutcomeDone {
				return
			}
			if doneCount++; doneCount == doneCountAtFailure {
				guests[0].FailProvenRevision("web")
			}
		}}
		result, err := fleet.RunRollout(t.Context(), backend, plan, options)
		testutil.RequireNoError(t, err)
		testutil.AssertDeepEqual(t, result.Failures, []fleet.Failure{
			{Node: "web-0", Pod: "web", Reason: "was done, and is now RolledBack: container app failed 3 times"},
		})
		if calls := f.CallCounts(); result.Done > doneCountAtFailure+2*maxUnavailable || calls[fakecompute.CallsThrottled] > 0 {
			t.Errorf("expected a halt within two batches and no throttling, got %d done and the calls %v", result.Done, calls)
		}
	})
}

func TestCheckPlan_StatesManifestOfNewMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		selector := Selector{Group: "web", Zone: zone}
		f.AddGroup(fakecompute.Group{Name: "web", Location: zone, Template: map[string]string{podKey: "v1"}})
		testutil.RequireNoError(t, f.CreateGroupMember("web", newWebInstance(0, "v1")))
		assertWarning := func(target fleet.Target, manifest string) {
			t.Helper()
			_, _, warnings, err := f.buildPlan(selector, target)
			testutil.RequireNoError(t, err)
			testutil.AssertContains(t, fmt.Sprint(warnings), "recreated VM of group web runs revision "+pod.ComputeHash(manifest).Short())
		}

		f.runRollout(selector, newDeployTarget(fakecompute.CrashMarker, "1"), 1)
		assertWarning(fleet.NewRetryTarget("web", "2"), "v1")
		f.runRollout(selector, newDeployTarget("v2", "3"), 1)
		assertWarning(fleet.NewRollbackTarget("web", "4", 0), "v2")
		f.runRollout(selector, fleet.NewRollbackTarget("web", "4", 0), 1)

		testutil.RequireNoError(t, f.CreateGroupMember("web", newWebInstance(1, "")))
		if keys := f.GetMetadata(zone, "web-1"); keys[podKey] != "v2" || keys["berth-rollback-web"] != "" {
			t.Errorf("expected a new member with v2 and no token, got %v", keys)
		}
		if _, _, warnings, err := f.buildPlan(selector, fleet.NewRetryTarget("web", "5")); err != nil || warnings != nil {
			t.Errorf("retry of the group's manifest: expected no warning, got %q, %v", warnings, err)
		}
	})
}
