//go:build install && linux

package install

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"go.yaml.in/yaml/v4"

	"berth/internal/metadata/emulator"
	"berth/packaging"
	"berth/test/testutil"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/systemd"
)

// serveBucket serves the packages as gs://releases to requests that carry the VM's token. It returns the download counter.
func serveBucket(t *testing.T, m *systemd.Machine) *atomic.Int32 {
	var downloads atomic.Int32
	files := http.StripPrefix("/releases/", http.FileServer(http.Dir(getPackageDir())))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+emulator.DefaultMachine().Token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		downloads.Add(1)
		files.ServeHTTP(w, r)
	})
	certFile := fakegoogle.Serve(t, map[string]http.Handler{"storage.googleapis.com": handler})
	m.CopyFile(certFile, "/etc/ssl/certs/ca-certificates.crt")
	m.CopyFile("/etc/hosts", "/etc/hosts")
	m.WriteFile("/etc/apt/sources.list", "", 0o644)
	return &downloads
}

func TestInstall_StartupScript(t *testing.T) {
	m := newContainer(t)
	downloads := serveBucket(t, m)
	m.WriteFile("/cloud/keys/startup-script", testutil.MustGet(packaging.Linux.ComposeScript("echo >>/run/user-script")), 0o644)
	writePackageKey := func(version string) {
		m.WriteFile("/cloud/keys/berth-package", "gs://releases/berth_"+version+"_amd64.deb\r\n", 0o644)
	}
	writePackageKey(oldVersion)
	f := bootContainer(t, m)
	pids := f.waitForTickers()
	f.runScript("systemctl start google-startup-scripts")
	setPackageVersion := func(version string) {
		writePackageKey(version)
		f.waitForScript("curl -sH Metadata-Flavor:Google 127.0.0.1:8169/computeMetadata/v1/instance/attributes/berth-package | grep " + version)
	}
	setPackageVersion(newVersion)
	f.upgradeWithScript("systemctl start google-startup-scripts")
	f.assertTickersUninterrupted(pids)
	if downloads.Load() != 2 {
		t.Errorf("expected 2 downloads, one per version, got %d", downloads.Load())
	}

	setPackageVersion("9.9.9")
	f.requireOutputContains("! bash /cloud/keys/startup-script", "cannot download gs://releases/berth_9.9.9_amd64.deb")
	f.assertOutput("wc -l </run/user-script", "4")

	f.logStep("a denied upgrade does not delay the end of the script")
	m.WriteFile("/cloud/keys/berth-package", "https://storage.googleapis.com/releases/berth_denied.deb", 0o644)
	f.waitForScript("curl -sH Metadata-Flavor:Google 127.0.0.1:8169/computeMetadata/v1/instance/attributes/berth-package | grep denied")
	f.runScript("systemctl start google-startup-scripts")
	f.waitForScript("journalctl -t berth-package | grep 'Retrying: .*HTTP 401'")
	setPackageVersion(newVersion)
	f.waitForScript("journalctl -t berth-package | grep Installed")
	f.assertTickersUninterrupted(pids)
}

// The test simulates Container-Optimized OS: it sets ID=cos in os-release, and deletes the service unit before the reboot.
func TestInstall_CloudInit(t *testing.T) {
	var config struct {
		Files    []struct{ Path, Content string } `yaml:"write_files"`
		Commands []string                         `yaml:"runcmd"`
	}
	text, err := os.ReadFile("../../packaging/linux/cloud-init.yaml")
	testutil.RequireNoError(t, err)
	placeholders := strings.NewReplacer("BUCKET", "releases", "VERSION", newVersion)
	testutil.RequireNoError(t, yaml.Unmarshal([]byte(placeholders.Replace(string(text))), &config))

	m := newContainer(t)
	downloads := serveBucket(t, m)
	m.WriteFile("/usr/lib/os-release", "ID=cos\n", 0o644)
	m.WriteFile(config.Files[0].Path, config.Files[0].Content, 0o644)
	m.WriteFile("/cloud/startup-script", strings.Join(config.Commands, "\n"), 0o644)
	m.CopyFile("testdata/root/cloud/pods/artifact", "/cloud/keys/berth-pod-artifact")
	f := bootMachine(t, m, containerTimeout)
	f.runScript("ln -s /var/lib/google/bin/berth /usr/bin")
	f.waitForPods(isRunning, "artifact")
	f.runScript("test -d /var/lib/google/berth/pods; rm /etc/systemd/system/berth.service /etc/systemd/system/*/berth.service")
	f.Reboot()
	f.waitForPods(isRunning, "artifact")
	if downloads.Load() != 1 {
		t.Errorf("expected 1 download, got %d", downloads.Load())
	}
}
