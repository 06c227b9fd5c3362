//go:build linux

package fleet

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"berth/internal/metadata/emulator"
	"berth/internal/pod"
	"berth/packaging"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/vm"
)

// test/install boots the real packages. These tests cover the command, so their packages are placeholders.

const tarballName = "berth_1.0.0+2.gabc_linux_amd64.tar.gz"

// writePackages returns a directory with two packages, whose content is their name.
func writePackages(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{tarballName, "berth_1.0.0+2.gabc_amd64.deb"} {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
	return dir
}

// assertVMCanDownload follows packageURL as the installer does, with the token of the default service account.
func (c *cloud) assertVMCanDownload(t *testing.T, packageURL string) {
	t.Helper()
	downloadObject := func(url string) string {
		request := httptest.NewRequest(http.MethodGet, "/"+strings.ReplaceAll(strings.TrimPrefix(url, "gs://"), "+", "%2B"), nil)
		request.Header.Set("Authorization", "Bearer "+emulator.DefaultMachine().Token)
		response := httptest.NewRecorder()
		c.storage.ServeHTTP(response, request)
		testutil.AssertEqual(t, "status of "+url, response.Code, http.StatusOK)
		return string(testutil.MustGet(io.ReadAll(response.Body)))
	}
	indexURL, indexSum, _ := strings.Cut(packageURL, "#sha256=")
	index := downloadObject(indexURL)
	testutil.AssertEqual(t, "checksum of the index", fmt.Sprintf("%x", sha256.Sum256([]byte(index))), indexSum)
	tarball := downloadObject(strings.TrimSuffix(indexURL, packaging.IndexName) + tarballName)
	testutil.AssertContains(t, index, fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(tarball)), tarballName))
}

func TestBootstrap_ExistingVMs(t *testing.T) {
	vm.RunIsolated(t, func() {
		c, w := newCloud(t, fakecompute.Options{})
		guest := testutil.MustGet(fakemetadata.Start("127.0.0.1:0"))
		defer guest.Close()
		ownKeys := map[string]string{"startup-script": "#!/usr/bin/python3\nprint(1)\n", "user-data": "#cloud-config\n"}
		for name, instance := range map[string]fakecompute.Instance{
			"web":      {Metadata: ownKeys, Guest: guest, Machine: fakecompute.Machine{ImageProject: "cos-cloud"}},
			"stopped":  {Status: "TERMINATED"},
			"arm":      {Machine: fakecompute.Machine{IsARM: true}},
			"unscoped": {Machine: fakecompute.Machine{Scopes: []string{}}},
		} {
			instance.Name = name
			instance.Zone = zone
			if instance.Guest == nil {
				instance.Guest = &fakecompute.SimulatedGuest{}
			}
			testutil.RequireNoError(t, c.AddInstance(instance))
		}
		baseArgs := []string{"bootstrap", "--bucket", "gs://packages/", "--packages", writePackages(t)}
		runBootstrap := func(code int, args ...string) *command { return w.runBerth(code, slices.Concat(baseArgs, args)...) }

		runBootstrap(1, "--instance", "web").assertOutput("gcloud storage buckets create gs://packages")
		c.storage.AddBucket("packages")
		runBootstrap(1, "--instance", "web,arm").assertOutput("instance arm", "for linux arm64")
		runBootstrap(1, "--instance", "web,unscoped").assertOutput("set-service-account unscoped")
		runBootstrap(2, "--instance", "")
		runBootstrap(2, "--instance", "web", "--console")
		runBootstrap(0, "--instance", "web", "--grant", "--dry-run").assertOutput("Would grant", "would be set")
		testutil.AssertEqual(t, "objects after the checks", len(c.storage.ListObjects("packages")), 0)
		runBootstrap(1, "--instance", "web").assertOutput("no VM was changed", "--member serviceAccount:"+fakecompute.DefaultServiceAccount)
		testutil.AssertDeepEqual(t, c.GetMetadata(zone, "web"), ownKeys)

		runBootstrap(0, "--instance", "web,stopped", "--grant").
			assertOutput("A reboot is needed", "on 1 of the VMs", "gcloud compute ssh web --zone "+zone, "installs at its next boot")
		keys := c.GetMetadata(zone, "web")
		c.assertVMCanDownload(t, keys[pod.KeyPackage])
		testutil.AssertEqual(t, "script", keys["startup-script"], testutil.MustGet(packaging.Linux.ComposeScript(ownKeys["startup-script"])))
		testutil.AssertEqual(t, "user-data", keys["user-data"], ownKeys["user-data"])
		w.runBerth(0, "status", "--instance", "web").assertOutput("reboot the VM")

		status := vm.ToJSON(packaging.Status{State: packaging.StateInstalled, Package: packaging.StripPackageURL(keys[pod.KeyPackage])})
		testutil.RunShell(t, "", `curl -fsS -X PUT -H Metadata-Flavor:Google -d "$1" "$2"`,
			status, guest.Addr()+"/computeMetadata/v1/instance/guest-attributes/berth/install")
		runBootstrap(0, "--instance", "web").assertOutput("unchanged", "No reboot is needed")
		testutil.AssertEqual(t, "uploads", c.storage.CallCounts()["storage.objects.create"], 3)
	})
}

func TestBootstrap_NewVMAndGroup(t *testing.T) {
	vm.RunIsolated(t, func() {
		c, w := newCloud(t, fakecompute.Options{})
		c.storage.AddBucket("packages", fakecompute.DefaultServiceAccount)
		args := []string{"bootstrap", "--bucket", "packages", "--packages", writePackages(t)}
		expectedScript := testutil.MustGet(packaging.Linux.ComposeScript("echo own\n"))

		newVM := w.runBerth(0, append(args, "--startup-script", w.writeFile("echo own\n"))...)
		flags := strings.Fields(newVM.stdout)
		testutil.AssertEqual(t, "flag count", len(flags), 2)
		packageURL := strings.TrimSuffix(strings.TrimPrefix(flags[0], "--metadata=berth-package="), ",enable-guest-attributes=TRUE")
		c.assertVMCanDownload(t, packageURL)
		testutil.AssertContains(t, newVM.stderr, "Google Cloud console", packageURL)
		script := testutil.MustGet(os.ReadFile(strings.TrimPrefix(flags[1], "--metadata-from-file=startup-script=")))
		testutil.AssertEqual(t, "script", string(script), expectedScript)
		console := w.runBerth(0, append(args, "--startup-script", w.writeFile("echo own\n"), "--console")...)
		_, pastedScript, _ := strings.Cut(console.stdout, "\n\n")
		testutil.AssertEqual(t, "script for the console", pastedScript, expectedScript)
		w.runBerth(1, append(args, "--service-account", "other@example.com")...).assertOutput("other@example.com cannot read")
		w.runBerth(1, append(args, "--windows")...).assertOutput("no zip package")

		// The group is regional, and is found through gcloud's zone.
		c.AddGroup(fakecompute.Group{Name: "web", Location: "local-west1", Template: map[string]string{"startup-script": "echo own\n"}})
		w.runBerth(0, append(args, "--group", "web")...).assertOutput("at their first boot", "No reboot is needed")
		member := fakecompute.Instance{Name: "new", Zone: zone, Guest: &fakecompute.SimulatedGuest{}}
		testutil.RequireNoError(t, c.CreateGroupMember("web", member))
		testutil.AssertEqual(t, "a new member's script", c.GetMetadata(zone, "new")["startup-script"], expectedScript)
		testutil.AssertEqual(t, "a new member's package", c.GetMetadata(zone, "new")[pod.KeyPackage], packageURL)
	})
}
