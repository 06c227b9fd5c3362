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

func TestListNodes_ZonesAndDefaults(t *testing.T) {
	const siblingZone, farZone = region + "-b", "local-east1-a"
	labels := selectWebRole().Labels
	for name, test := range map[string]struct {
		selector                                      Selector
		unreachableZone, deniedPermission             string
		expectedNodes, expectedError, expectedWarning string
	}{
		"another region is down": {
			selector: Selector{Labels: labels}, unreachableZone: "local-north1-a",
			expectedNodes: "local-east1-a/web-0 local-west1-a/web-0 web-1", expectedWarning: "zone local-north1-a is unreachable",
		},
		"excluded zone is down":   {selector: Selector{Labels: labels, Zone: zone}, unreachableZone: siblingZone, expectedNodes: "web-0 web-1"},
		"excluded region is down": {selector: Selector{Labels: labels, Region: region}, unreachableZone: farZone, expectedNodes: "web-0 web-1"},
		"a zone of the fleet's region is down": {
			selector: Selector{Labels: labels}, unreachableZone: siblingZone, expectedError: "zone local-west1-b is unreachable",
		},
		"the selected zone is down": {selector: Selector{Labels: labels, Zone: zone}, unreachableZone: zone, expectedError: "is unreachable"},
		"gcloud's zone does not narrow labels": {
			selector: Selector{Labels: labels, DefaultZone: farZone}, expectedNodes: "local-east1-a/web-0 local-west1-a/web-0 web-1",
		},
		"a name outside gcloud's zone":  {selector: Selector{Instances: []string{"web-1"}, DefaultZone: farZone}, expectedNodes: "web-1"},
		"gcloud's zone resolves a name": {selector: Selector{Instances: []string{"web-0"}, DefaultZone: zone}, expectedNodes: "web-0"},
		"a name while a zone is down":   {selector: Selector{Instances: []string{"web-1"}}, unreachableZone: siblingZone, expectedNodes: "web-1"},
		"a name in a zone that is down": {selector: Selector{Instances: []string{"web-1"}}, unreachableZone: zone, expectedError: "unreachable"},
		"a namesake while gcloud's zone is down": {
			selector: Selector{Instances: []string{"web-0"}, DefaultZone: zone}, unreachableZone: zone, expectedError: "set --zone",
		},
		"no permission to list": {
			selector: Selector{Instances: []string{"web-1"}, DefaultZone: zone}, deniedPermission: "compute.instances.list", expectedNodes: "web-1",
		},
		"a group in gcloud's zone":       {selector: Selector{Group: "zonal", DefaultZone: zone}},
		"a group in that zone's region":  {selector: Selector{Group: "regional", DefaultZone: zone}},
		"a group in gcloud's region":     {selector: Selector{Group: "regional", DefaultZone: farZone, DefaultRegion: region}},
		"a group outside gcloud's zones": {selector: Selector{Group: "zonal", DefaultZone: farZone}, expectedError: "set --zone or --region"},
	} {
		t.Run(name, func(t *testing.T) {
			options := fakecompute.Options{PageSize: 2, DeniedPermissions: []string{test.deniedPermission}}
			if test.unreachableZone != "" {
				options.UnreachableZones = []string{test.unreachableZone}
			}
			f := newFixture(t, options)
			f.addWebInstances(2, "v1")
			namesake := newWebInstance(0, "v1")
			namesake.Zone = farZone
			testutil.RequireNoError(t, f.AddInstance(namesake))
			f.AddGroup(fakecompute.Group{Name: "zonal", Location: zone})
			f.AddGroup(fakecompute.Group{Name: "regional", Location: region})

			backend := f.client.NewBackend(test.selector)
			nodes, err := backend.ListNodes(t.Context())
			assertErrorContains(t, err, test.expectedError)
			var names []string
			for _, node := range nodes {
				names = append(names, node.Name)
			}
			testutil.AssertEqual(t, "nodes", strings.Join(names, " "), test.expectedNodes)
			warnings := strings.Join(backend.GetListWarnings(), "\n")
			testutil.AssertEqual(t, "has a warning", warnings != "", test.expectedWarning != "")
			testutil.AssertContains(t, warnings, test.expectedWarning)
		})
	}
}

// Each VM costs at least 6 reads, so 600 VMs of one region would need 170 s for the reads beyond the burst.
func TestRollout_QuotaIsPerRegion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{OperationDuration: time.Second})
		for i := range 600 {
			instance := newWebInstance(i, "v1")
			instance.Zone = []string{zone, "local-east1-a", "local-north1-a", "local-south1-a"}[i%4]
			testutil.RequireNoError(t, f.AddInstance(instance))
		}
		start := time.Now()
		result := f.runRollout(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"), 600)
		if elapsed := time.Since(start); result.Done != 600 || elapsed > 2*time.Minute || f.CallCounts()[fakecompute.CallsThrottled] > 0 {
			t.Errorf("expected 600 VMs in 2 simulated minutes without throttling, got %+v in %v after %v", result, elapsed, f.CallCounts())
		}
	})
}
