package gce

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/fleet"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

func selectWebGroup() Selector { return Selector{Group: "web", Zone: zone} }

// addWebGroup creates group with two members.
func (f *fixture) addWebGroup(group fakecompute.Group) {
	group.Name = "web"
	group.Location = zone
	f.AddGroup(group)
	for i := range 2 {
		testutil.RequireNoError(f.t, f.CreateGroupMember("web", newWebInstance(i, "")))
	}
}

func TestCheckPlan_GroupObstacles(t *testing.T) {
	proactive := fakecompute.Group{UpdateType: "PROACTIVE", MinimalAction: "REFRESH"}
	instanceConfigs := func(key string) map[string]map[string]string {
		return map[string]map[string]string{"web-0": {"shard": "0"}, "web-1": {key: "1"}}
	}
	for name, test := range map[string]struct {
		group                          fakecompute.Group
		deniedPermission, memberKey    string
		skipsPermissionCheck           bool
		expectedError, expectedWarning string
	}{
		"no permission to create VMs":   {deniedPermission: "compute.instances.create", expectedError: "needs compute.instances.create on"},
		"no permission to update":       {deniedPermission: "compute.instanceGroupManagers.update", expectedError: "Managers.update"},
		"the permission check is off":   {deniedPermission: "compute.instances.create", skipsPermissionCheck: true},
		"a per-instance key":            {group: fakecompute.Group{InstanceConfigs: instanceConfigs(podKey)}, expectedError: "--instance web-1"},
		"an unrelated per-instance key": {group: fakecompute.Group{InstanceConfigs: instanceConfigs("shard")}},
		"a member's own key":            {memberKey: "ssh-keys", expectedWarning: "web-1 differs from the group in the metadata keys ssh-keys"},
		"a member's own key, proactive": {group: proactive, memberKey: "startup-script", expectedError: "instance web-1: startup-script"},
		"a member's token":              {group: proactive, memberKey: "berth-restart-web"},
		"a member's own manifest":       {group: proactive, memberKey: podKey},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, fakecompute.Options{PageSize: 1, DeniedPermissions: []string{test.deniedPermission}})
			f.addWebGroup(test.group)
			if test.memberKey != "" {
				testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-1", test.memberKey, "own"))
			}
			selector := selectWebGroup()
			selector.SkipsPermissionCheck = test.skipsPermissionCheck
			_, _, warnings, err := f.buildPlan(selector, fleet.NewDeployTarget(podKey, "v1"))
			assertErrorContains(t, err, test.expectedError)
			testutil.AssertEqual(t, "has a warning", len(warnings) > 0, test.expectedWarning != "")
			testutil.AssertContains(t, strings.Join(warnings, "\n"), test.expectedWarning)
		})
	}
}

func TestCheckPlan_ResourceManagerIsOptional(t *testing.T) {
	f := newFixture(t, fakecompute.Options{})
	f.addWebGroup(fakecompute.Group{})
	f.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		isDisabled := r.URL.Host == "cloudresourcemanager.googleapis.com"
		if isDisabled {
			w.WriteHeader(http.StatusForbidden)
		}
		return isDisabled
	}
	_, _, warnings, err := f.buildPlan(selectWebGroup(), fleet.NewDeployTarget(podKey, "v1"))
	testutil.RequireNoError(t, err)
	testutil.AssertContains(t, strings.Join(warnings, "\n"), "cannot check the permissions")
}

func TestRollout_GroupKeepsMembersOwnKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		f.addWebGroup(fakecompute.Group{})
		time.AfterFunc(5*time.Second, func() { testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-1", "berth-pod-debug", "own")) })
		testutil.AssertEqual(t, "done", f.runRollout(selectWebGroup(), fleet.NewDeployTarget(podKey, "v1"), 1).Done, 2)
		testutil.AssertEqual(t, "the member's own key", f.GetMetadata(zone, "web-1")["berth-pod-debug"], "own")
		testutil.RequireNoError(t, f.RepairGroupMember("web", zone, "web-0"))
		testutil.AssertEqual(t, "the refreshed member's manifest", f.getManifest(0), "v1")
	})
}

func TestRollout_UpdatePolicyChangesBeforePatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		f.addWebGroup(fakecompute.Group{})
		backend, plan, _, err := f.buildPlan(selectWebGroup(), fleet.NewDeployTarget(podKey, "v1"))
		testutil.RequireNoError(t, err)
		f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodPatch {
				f.SetGroupUpdatePolicy("web", "PROACTIVE", "REPLACE")
			}
			return false
		}
		options := fleet.Options{MaxUnavailable: 1, Timeout: time.Minute, OnProgress: func(fleet.ProgressEvent) {}}
		_, err = fleet.RunRollout(t.Context(), backend, plan, options)
		assertErrorContains(t, err, "would restart or replace every VM")
		testutil.AssertEqual(t, "all-instances keys", len(f.GetGroupMetadata("web")), 0)
	})
}
