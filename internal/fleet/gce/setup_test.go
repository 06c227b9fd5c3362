package gce

import (
	"net/http"
	"path"
	"strings"
	"testing"
	"testing/synctest"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/packaging"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
)

const (
	packageURL = "gs://bucket/berth/ab/SHA256SUMS#sha256=ab"
	scriptKey  = "startup-script"
)

func composeLinuxScript(userScript string) string {
	return testutil.MustGet(packaging.Linux.ComposeScript(userScript))
}

func (f *fixture) runSetup(selector Selector) *Setup {
	f.t.Helper()
	setup, err := f.client.PlanSetup(f.t.Context(), selector, packageURL)
	testutil.RequireNoError(f.t, err)
	testutil.RequireNoError(f.t, setup.Apply(f.t.Context()))
	return setup
}

func TestSetup_Instances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		for i, machine := range []fakecompute.Machine{{}, {ImageProject: "cos-cloud", IsARM: true}, {ImageProject: "windows-cloud"}} {
			instance := newWebInstance(i, "v1")
			instance.Machine = machine
			instance.Metadata["startup-script-url"] = "gs://own/script"
			instance.Guest = installerGuest{State: packaging.StateInstalled, Package: []string{"gs://old", "gs://bucket/berth/ab/SHA256SUMS", ""}[i]}
			testutil.RequireNoError(t, f.AddInstance(instance))
		}
		setup, err := f.client.PlanSetup(t.Context(), selectWebRole(), packageURL)
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-0", scriptKey, "echo set after the plan"))
		testutil.RequireNoError(t, setup.Apply(t.Context()))

		testutil.AssertDeepEqual(t, f.GetMetadata(zone, "web-0"), map[string]string{
			podKey: "v1", "ssh-keys": "kept", "startup-script-url": "gs://own/script", scriptKey: composeLinuxScript("echo set after the plan"),
			pod.KeyPackage: packageURL, metadata.KeyGuestAttributes: "TRUE",
		})
		windowsKeys := f.GetMetadata(zone, "web-2")
		testutil.AssertEqual(t, "Windows has its script", windowsKeys["windows-startup-script-ps1"] != "", true)
		testutil.AssertEqual(t, "the Linux script of Windows", windowsKeys[scriptKey], "")
		testutil.AssertEqual(t, "machine", setup.Instances[1].Machine, Machine{
			Platform: packaging.Linux, Arch: "arm64", IsCOS: true, ServiceAccount: fakecompute.DefaultServiceAccount, HasStorageScope: true,
		})
		testutil.AssertEqual(t, "state of an older package", setup.Instances[0].Install.State, "")
		testutil.AssertEqual(t, "state of the package", setup.Instances[1].Install.State, packaging.StateInstalled)

		testutil.AssertEqual(t, "a second run needs a write", f.runSetup(selectWebRole()).Instances[0].NeedsWrite, false)
		testutil.AssertEqual(t, "writes", f.CallCounts()["instances.setMetadata"], 3)
	})
}

func TestSetup_ScriptAtSizeLimit(t *testing.T) {
	f := newFixture(t, fakecompute.Options{})
	f.addWebInstances(2, "v1")
	testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-1", scriptKey, strings.Repeat("#", metadata.MaxValueBytes)))
	_, err := f.client.PlanSetup(t.Context(), selectWebRole(), packageURL)
	assertErrorContains(t, err, "instance web-1: metadata key startup-script")
}

func TestSetup_GuestAttributesAreForbidden(t *testing.T) {
	f := newFixture(t, fakecompute.Options{ForbidsGuestAttributes: true, ProjectMetadata: map[string]string{}})
	f.addWebInstances(1, "v1")
	testutil.AssertContains(t, strings.Join(f.runSetup(selectWebRole()).Warnings, "\n"), "disableGuestAttributesAccess")
	testutil.AssertEqual(t, "package", f.GetMetadata(zone, "web-0")[pod.KeyPackage], packageURL)
}

func TestSetup_Group(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, fakecompute.Options{})
		f.addWebGroup(fakecompute.Group{Template: map[string]string{scriptKey: "echo template"}})
		testutil.RequireNoError(t, f.SetMetadataKey(zone, "web-1", scriptKey, "echo member"))
		f.intercept = func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodPatch && path.Base(r.URL.Path) == "web" {
				testutil.RequireNoError(t, f.CreateGroupMember("web", newWebInstance(2, "")))
			}
			return false
		}
		setup := f.runSetup(selectWebGroup())
		testutil.AssertContains(t, strings.Join(setup.Warnings, "\n"), "overrides the template's", "instance web-1 differs")
		testutil.RequireNoError(t, f.RepairGroupMember("web", zone, "web-0"), f.CreateGroupMember("web", newWebInstance(3, "")))
		for name, userScript := range map[string]string{
			"web-0": "echo template", "web-1": "echo member", "web-2": "echo template", "web-3": "echo template",
		} {
			keys := f.GetMetadata(zone, name)
			testutil.AssertEqual(t, name+" has the installer and its script", keys[scriptKey] == composeLinuxScript(userScript), true)
			testutil.AssertEqual(t, name+"'s package", keys[pod.KeyPackage], packageURL)
		}
	})
}

func TestSetup_GroupTemplates(t *testing.T) {
	f := newFixture(t, fakecompute.Options{})
	f.addWebGroup(fakecompute.Group{Template: map[string]string{scriptKey: composeLinuxScript("echo a"), metadata.KeyGuestAttributes: "true"}})
	testutil.AssertEqual(t, "warnings", len(f.runSetup(selectWebGroup()).Warnings), 0)
	testutil.AssertDeepEqual(t, f.GetGroupMetadata("web"), map[string]string{pod.KeyPackage: packageURL})

	f.addWebGroup(fakecompute.Group{Template: map[string]string{scriptKey: "echo a"}, Canary: map[string]string{scriptKey: "echo b"}})
	_, err := f.client.PlanSetup(t.Context(), selectWebGroup(), packageURL)
	assertErrorContains(t, err, "would displace one of them")
}
