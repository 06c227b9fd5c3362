package gce

import (
	"encoding/json"
	"testing"
	"testing/synctest"

	"berth/internal/fleet"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/packaging"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

func TestCheckPlan_GuestAttributes(t *testing.T) {
	const policy = "constraints/compute.disableGuestAttributesAccess"
	for name, test := range map[string]struct {
		project, zonal, instance string
		isForbidden              bool
		expectedError            string
	}{
		"the zone enables them":            {project: "FALSE", zonal: "TRUE"},
		"the zone disables them":           {project: "TRUE", zonal: "FALSE", expectedError: "add-metadata"},
		"the instance overrides its zone":  {zonal: "FALSE", instance: "TRUE"},
		"forbidden, and the key is set":    {instance: "TRUE", isForbidden: true, expectedError: policy},
		"forbidden, and the key isn't set": {isForbidden: true, expectedError: policy},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, fakecompute.Options{
				ProjectMetadata:        map[string]string{metadata.KeyGuestAttributes: test.project},
				ZonalMetadata:          map[string]map[string]string{zone: {metadata.KeyGuestAttributes: test.zonal}},
				ForbidsGuestAttributes: test.isForbidden,
			})
			f.addWebInstances(1, "v1")
			testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-0", metadata.KeyGuestAttributes, test.instance))
			_, _, _, err := f.buildPlan(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"))
			assertErrorContains(t, err, test.expectedError)
		})
	}
}

func TestApplyEdit_PolicyViolationIsFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{ForbidsGuestAttributes: true})
		f.addWebInstances(1, "v1")
		backend := f.client.NewBackend(selectWebRole())
		testutil.MustGet(backend.ListNodes(t.Context()))
		err := backend.ApplyEdit(t.Context(), "web-0", fleet.Edit{Key: metadata.KeyGuestAttributes, To: fleet.Value{Text: "TRUE", IsSet: true}})
		assertErrorContains(t, err, "disableGuestAttributesAccess")
		testutil.AssertEqual(t, "writes", f.CallCounts()["instances.setMetadata"], 2)
	})
}

// installerGuest is a guest on which only the installer reports. The zero value has not run it.
type installerGuest packaging.Status

func (installerGuest) ReplaceInstanceAttributes(map[string]string) error { return nil }

func (g installerGuest) GetGuestAttribute(path string) (string, bool) {
	return string(testutil.MustGet(json.Marshal(packaging.Status(g)))), path == "berth/install" && g.State != ""
}

func TestRollout_ReportsInstallerState(t *testing.T) {
	for expected, guest := range map[string]installerGuest{
		"reboot the VM":           {},
		"retrying: HTTP 403":      {State: packaging.StateRetrying, Message: "HTTP 403"},
		"boot: SHA-256 mismatch":  {State: packaging.StateFailed, Message: "SHA-256 mismatch"},
		"is Berth running there?": {State: packaging.StateInstalled},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, fakecompute.Options{})
			instance := newWebInstance(0, "v1")
			instance.Metadata[pod.KeyPackage] = packageURL
			instance.Guest = guest
			testutil.RequireNoError(t, f.AddInstance(instance))
			result := f.runRollout(selectWebRole(), fleet.NewDeployTarget(podKey, "v2"), 1)
			testutil.AssertContains(t, result.Failures[0].Reason, expected)
			testutil.AssertEqual(t, "throttled requests", f.CallCounts()[fakecompute.CallsThrottled], 0)
		})
	}
}
