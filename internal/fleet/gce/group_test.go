package gce

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/fleet"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

func TestRollout_GroupKeepsLastCompletedRevision(t *testing.T) {
	for _, selector := range []Selector{{Group: "web", Zone: zone}, {Group: "web", Region: region}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, fakecompute.Options{PageSize: 2, OperationDuration: time.Second})
			f.AddGroup(fakecompute.Group{Name: "web", Location: selector.Zone + selector.Region})
			count := 0
			addMember := func() string {
				testutil.RequireNoError(t, f.CreateGroupMember("web", newWebInstance(count, "")))
				count++
				return f.getManifest(count - 1)
			}
			assertGroupManifest := func(expected string) {
				t.Helper()
				testutil.RequireNoError(t, f.RepairGroupMember("web", zone, "web-1"))
				if created := addMember(); created != expected || f.getManifest(1) != expected {
					t.Fatalf("expected %q, got %q on a new VM and %q on a repaired VM", expected, created, f.getManifest(1))
				}
			}

			f.runRollout(selector, fleet.NewDeployTarget(podKey+"2", "unrelated"), 1)
			f.runRollout(selector, fleet.NewDeployTarget(podKey, "v1"), 1)
			addMember()
			addMember()
			assertGroupManifest("v1")

			time.AfterFunc(5*time.Second, func() { testutil.RequireNoError(t, f.CreateGroupMember("web", newWebInstance(50, ""))) })
			result := f.runRollout(selector, fleet.NewDeployTarget(podKey, "v2"), 2)
			if result.Done != 4 || f.getManifest(50) != "v2" {
				t.Fatalf("got %+v; the VM created during the rollout has %s", result, f.getManifest(50))
			}
			assertGroupManifest("v2")

			result = f.runRollout(selector, fleet.NewDeployTarget(podKey, fakecompute.CrashMarker), 2)
			if len(result.Failures) != 1 || result.Done != 0 {
				t.Fatalf("expected only the canary's failure, got %+v", result)
			}
			assertGroupManifest("v2")

			f.runRollout(selector, fleet.NewRestartTarget("web", "7"), 5)
			f.runRollout(selector, fleet.NewDeleteTarget(podKey), 5)
			assertGroupManifest("")
			if got := f.GetMetadata(zone, "web-1"); got[podKey+"2"] != "unrelated" || got["berth-restart-web"] != "" {
				t.Errorf("unexpected metadata after a repair: %v", got)
			}
		})
	}
}

func TestCheckPlan_Groups(t *testing.T) {
	for _, test := range []struct {
		group    fakecompute.Group
		target   fleet.Target
		expected string
	}{
		{fakecompute.Group{UpdateType: "PROACTIVE"}, fleet.NewDeployTarget(podKey, "v1"), "--update-policy-minimal-action=refresh"},
		{fakecompute.Group{UpdateType: "PROACTIVE", MinimalAction: "REFRESH"}, fleet.NewDeployTarget(podKey, "v1"), ""},
		{fakecompute.Group{UpdateType: "PROACTIVE"}, fleet.NewRestartTarget("web", "7"), ""},
		{fakecompute.Group{Template: map[string]string{podKey: "v0"}}, fleet.NewDeleteTarget(podKey), "would recreate the pod"},
		{fakecompute.Group{Canary: map[string]string{podKey: "v0"}}, fleet.NewDeleteTarget(podKey), "template web-canary sets " + podKey},
		{fakecompute.Group{Canary: map[string]string{}}, fleet.NewDeleteTarget(podKey), ""},
	} {
		f := newFixture(t, fakecompute.Options{})
		test.group.Name = "web"
		test.group.Location = zone
		f.AddGroup(test.group)
		_, _, _, err := f.buildPlan(Selector{Group: "web", Zone: zone}, test.target)
		if (err == nil) != (test.expected == "") || err != nil && !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%+v: expected %q, got %v", test.group, test.expected, err)
		}
	}
}
