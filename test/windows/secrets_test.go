//go:build windows && wine

package windows

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestSecrets_ReachTheEnvironmentAndNoFile(t *testing.T) {
	const password = "correct-horse-battery"
	f := newFixture(t, nil)
	t.Setenv(metadata.DevEnv, "1")
	t.Setenv(metadata.DevSecretsEnv, f.writeFile("secrets.env", "db="+password+"\r\n"))
	f.startAgent()
	f.waitForReady("web", f.setManifest("web", f.formatManifest("command: [app, -listen=127.0.0.1:8080], "+
		"env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: latest}}}]")))
	waitForPassword := func() {
		f.waitUntil(func() error {
			body, err := httpGet(":8080/env/PASSWORD")
			if err == nil && body != password {
				t.Fatalf("expected PASSWORD=%s, got %q", password, body)
			}
			return err
		})
	}
	waitForPassword()

	// The next supervisor restarts the container from the stored spec alone.
	f.killProcesses(agentExe, supervisorExe)
	f.writeFile("secrets.env", "")
	f.startAgent()
	_, _ = httpGet(":8080/exit/4") // the app exits without a response
	f.waitForStatus("web", func(s pod.Status) bool { return s.Ready && s.Containers[0].RestartCount == 1 })
	waitForPassword()

	specCount := 0
	testutil.RequireNoError(f, filepath.WalkDir(f.stateDir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // a directory, a lock or a temporary file cannot be read
		if strings.Contains(string(content), password) {
			t.Errorf("%s contains the secret", path)
		}
		if filepath.Base(path) == "spec.json" && len(content) > 0 {
			specCount++
		}
		return nil
	}))
	if specCount != 1 {
		t.Errorf("expected to read 1 stored spec, got %d", specCount)
	}
	f.removeAllPods()
}

// Wine's netsh does nothing, so the test reads the record of the rules.
func TestFirewall_FollowsDeclaredPorts(t *testing.T) {
	f := newFixture(t, nil)
	f.startAgent()
	f.setManifest("web", f.formatManifest("command: [app, -listen=127.0.0.1:8080], "+
		"ports: [{containerPort: 8080}, {containerPort: 53, protocol: UDP}, {containerPort: 9090, hostPort: 9090, hostIP: 127.0.0.1}]"))
	recordPath := filepath.Join(f.stateDir, "firewall.json")
	f.waitForFileContent(recordPath, `[{"protocol":"tcp","port":8080},{"protocol":"udp","port":53}]`)
	f.removeAllPods()
	f.waitForFileContent(recordPath, "[]")
}
