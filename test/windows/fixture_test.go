//go:build windows && wine

// Package windows tests the built programs on Wine. The tests install services and kill processes by name, so they run
// sequentially, and only in the disposable Wine installation that the script run-in-wine creates.
package windows

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/windows"

	"berth/internal/api/control"
	"berth/internal/metadata/emulator"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
	"berth/test/testutil/archive"
)

const waitTimeout = 60 * time.Second

// Base names of the executables that the tests look for.
const (
	agentExe       = "core_plugin.exe"
	supervisorExe  = "berth-keeper.exe"
	handleOwnerExe = "hostname.exe"
	appExe         = "app.exe"
	logwriterExe   = "logwriter.exe"
)

func TestMain(m *testing.M) {
	if os.Getenv("WINEPREFIX") == "" || !testutil.InSandbox() {
		fmt.Fprintln(os.Stderr, "run these tests with `make test-windows`")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// elevate replaces the limited token with which Wine starts a process, through a Wine-specific information class.
// It returns the limited token.
var elevate = sync.OnceValues(func() (limited windows.Token, err error) {
	const grantAdminToken = 1002
	err = windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_ALL_ACCESS, &limited)
	return limited, errors.Join(err, windows.NtSetInformationProcess(windows.CurrentProcess(), grantAdminToken, nil, 0))
})

// fixture holds an installed copy of the agent, a metadata emulator and an artifact server.
type fixture struct {
	*testing.T
	metadata *emulator.Server
	// dir contains the agent and its config file. Its path has a space, like Program Files.
	dir      string
	stateDir string
	// artifact is the manifest's artifact field for a zip file with app, logwriter and the test's own files.
	artifact string
	// limitedToken is the token of a user who is not elevated.
	limitedToken windows.Token
	// agentToken, if not zero, is the token that startAgent uses.
	agentToken windows.Token
}

func newFixture(t *testing.T, files map[string]string) *fixture {
	server, err := emulator.Start("127.0.0.1:8169") // the address that run-in-wine sets for services in GCE_METADATA_HOST
	f := &fixture{T: t, metadata: server, dir: filepath.Join(t.TempDir(), "Program Files")}
	testutil.RequireNoError(f, err)
	f.limitedToken, err = elevate()
	testutil.RequireNoError(f, err)
	t.Setenv("GCE_METADATA_HOST", server.Addr())
	f.stateDir = filepath.Join(filepath.Dir(f.dir), "Program Data")
	f.writeFile(agentExe, f.readBinary(agentExe))
	f.writeFile("berth.cfg", "")

	entries := []archive.Entry{archive.File(appExe, f.readBinary(appExe)), archive.File("bin/"+logwriterExe, f.readBinary(logwriterExe))}
	for name, text := range files {
		entries = append(entries, archive.File(name, text))
	}
	archive := archive.Zip(entries...)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) }))
	f.artifact = fmt.Sprintf("{url: %s/app_1.zip, sha256: %q}", web.URL, fmt.Sprintf("%x", sha256.Sum256(archive)))

	t.Cleanup(func() {
		if t.Failed() {
			for _, path := range []string{filepath.Join(f.dir, "agent.log"), filepath.Join(f.getLayout().SupervisorDir(), "log")} {
				text, _ := os.ReadFile(path) // not every test creates both files
				t.Logf("%s:\n%s", path, text)
			}
		}
		f.killProcesses(agentExe, supervisorExe, handleOwnerExe)
		web.Close()
		testutil.RequireNoError(f, server.Close())
	})
	return f
}

func (f *fixture) waitUntil(check func() error) {
	f.Helper()
	testutil.WaitUntil(f, waitTimeout, func() error {
		err := check()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // checks are expensive on Wine
		}
		return err
	})
}

func getBinaryPath(name string) string {
	path, _ := filepath.Abs(filepath.Join("..", "..", "bin", "windows", name)) // a failure is reported when the path is opened
	return path
}

func (f *fixture) readBinary(name string) string {
	program, err := os.ReadFile(getBinaryPath(name))
	testutil.RequireNoError(f, err)
	return string(program)
}

func (f *fixture) writeFile(name, text string) string {
	f.Helper()
	path := filepath.Join(f.dir, name)
	testutil.RequireNoError(f, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)))
	return path
}

func (f *fixture) getLayout() layout.Layout {
	l, err := layout.New(f.stateDir)
	testutil.RequireNoError(f, err)
	return l
}

func (f *fixture) getAgentFlags() []string {
	return []string{"--config=" + filepath.Join(f.dir, "berth.cfg"), "--state-dir=" + f.stateDir}
}

// startAgent starts the agent as an ordinary process instead of a service.
func (f *fixture) startAgent() {
	f.Helper()
	log, err := os.OpenFile(filepath.Join(f.dir, "agent.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testutil.RequireNoError(f, err)
	defer log.Close()
	agent := exec.Command(filepath.Join(f.dir, agentExe), append([]string{"run"}, f.getAgentFlags()...)...)
	agent.Stdout = log
	agent.Stderr = log
	agent.SysProcAttr = &syscall.SysProcAttr{Token: syscall.Token(f.agentToken)}
	testutil.RequireNoError(f, agent.Start())
	testutil.RequireNoError(f, agent.Process.Release())
}

// formatManifest returns a Pod with one container that has the fixture's artifact and the YAML fields in containerFields.
func (f *fixture) formatManifest(containerFields string) string {
	return fmt.Sprintf("apiVersion: v1\r\nkind: Pod\r\nmetadata: {annotations: {berth/deletion-grace: 0s}}\r\n"+
		"spec: {containers: [{name: main, artifact: %s, %s}]}\r\n", f.artifact, containerFields)
}

func (f *fixture) formatServerManifest(args string) string {
	return f.formatManifest("command: [app], args: [-listen=127.0.0.1:8080, " + args + "], " +
		"readinessProbe: {httpGet: {host: 127.0.0.1, path: /healthz, port: 8080}, timeoutSeconds: 10}")
}

func (f *fixture) setManifest(name pod.Name, manifest string) pod.Hash {
	testutil.RequireNoError(f, f.metadata.SetInstanceAttribute(pod.KeyPodPrefix+string(name), manifest))
	return pod.ComputeHash(manifest)
}

func (f *fixture) listPods() ([]pod.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	report, err := control.NewClient(f.stateDir).GetReport(ctx)
	return report.Pods, err
}

func (f *fixture) waitForStatus(name pod.Name, predicate func(pod.Status) bool) (status pod.Status) {
	f.Helper()
	f.waitUntil(func() error {
		pods, err := f.listPods()
		for _, status = range pods {
			if status.Name == name && predicate(status) {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("pod %s is not in the expected state: %+v", name, pods))
	})
	return status
}

func (f *fixture) waitForReady(name pod.Name, revision pod.Hash) pod.Status {
	f.Helper()
	return f.waitForStatus(name, func(s pod.Status) bool { return s.RevisionHash == revision && s.Ready })
}

func (f *fixture) waitForUpdate(name pod.Name, intent pod.Hash, update pod.UpdateState) pod.Status {
	f.Helper()
	return f.waitForStatus(name, func(s pod.Status) bool { return s.IntentHash == intent && s.Update == update })
}

// removeAllPods deletes every manifest key, waits until no pod is reported, and checks that no pod process remains.
func (f *fixture) removeAllPods() {
	f.Helper()
	testutil.RequireNoError(f, f.metadata.ReplaceInstanceAttributes(nil))
	f.waitUntil(func() error {
		pods, err := f.listPods()
		if len(pods) > 0 {
			return fmt.Errorf("expected no pods, got %+v", pods)
		}
		return err
	})
	for _, name := range []string{appExe, logwriterExe, handleOwnerExe} {
		if remainingPIDs := findPIDs(name); len(remainingPIDs) > 0 {
			f.Errorf("%s: expected no processes, got %v", name, remainingPIDs)
		}
	}
}

func (f *fixture) runProgram(program string, args ...string) (output string, code int) {
	f.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	text, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		f.Fatal(err)
	}
	return string(text), cmd.ProcessState.ExitCode()
}

func (f *fixture) mustRunProgram(program string, args ...string) string {
	f.Helper()
	output, code := f.runProgram(program, args...)
	if code != 0 {
		f.Fatalf("%s %q: exit code %d: %s", program, args, code, output)
	}
	return output
}

func (f *fixture) runCLI(subcommand string, args ...string) string {
	f.Helper()
	return f.mustRunProgram(getBinaryPath("berth.exe"), append([]string{subcommand, "--state-dir=" + f.stateDir}, args...)...)
}

func (f *fixture) waitForLog(text string, args ...string) (output string) {
	f.Helper()
	f.waitUntil(func() error {
		output = f.runCLI("logs", args...)
		if !strings.Contains(output, text) {
			return fmt.Errorf("expected %q in the log:\n%s", text, output)
		}
		return nil
	})
	return output
}

func httpGet(url string) (string, error) {
	client := http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://127.0.0.1" + url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (f *fixture) waitForResponse(expected string) {
	f.Helper()
	f.waitUntil(func() error {
		body, err := httpGet(":8080/")
		if err == nil && body != expected {
			err = fmt.Errorf("expected the response body %q, got %q", expected, body)
		}
		return err
	})
}
