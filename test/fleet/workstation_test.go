//go:build linux

// Package fleet tests the built command line against fleets that are managed through the Compute API or Consul.
package fleet

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecloud"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakestorage"
	"berth/test/testutil/vm"
)

func TestMain(m *testing.M) {
	// The tests mostly wait for the rate limit of guest attributes, so more of them run at once than in other suites.
	os.Args = slices.Insert(os.Args, 1, "-test.parallel=12")
	vm.Main(m)
}

const (
	webPodKey = pod.KeyPodPrefix + "web"
	zone      = fakecloud.Zone
)

func getNodeName(i int) string { return fmt.Sprintf("node-%d", i) }

func newPodManifest(image, script string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: %s
      command: [sh, -c, %q]
`, image, script)
}

// workstation runs berth with an isolated environment.
type workstation struct {
	t   *testing.T
	env []string
}

func newWorkstation(t *testing.T, env ...string) *workstation {
	return &workstation{t, append(env, "HOME="+t.TempDir(), "GCE_METADATA_HOST=127.0.0.1:1")}
}

func (w *workstation) writeFile(content string) string {
	path := filepath.Join(w.t.TempDir(), "file")
	testutil.RequireNoError(w.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

type command struct {
	t                          *testing.T
	cmd                        *exec.Cmd
	stdout, stderr             string
	stdoutBuffer, stderrBuffer syncBuffer
}

// syncBuffer is a buffer that a test can read while a process writes to it.
type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func (w *workstation) startBerth(args ...string) *command {
	w.t.Helper()
	c := &command{t: w.t, cmd: exec.CommandContext(w.t.Context(), vm.BinaryPath("berth"), args...)}
	c.cmd.Env = w.env
	c.cmd.Stdout = &c.stdoutBuffer
	c.cmd.Stderr = &c.stderrBuffer
	testutil.RequireNoError(w.t, c.cmd.Start())
	return c
}

func (w *workstation) runBerth(code int, args ...string) *command {
	w.t.Helper()
	return w.startBerth(args...).waitForExit(code)
}

func (c *command) waitForExit(code int) *command {
	c.t.Helper()
	err := c.cmd.Wait()
	c.stdout = c.stdoutBuffer.String()
	c.stderr = c.stderrBuffer.String()
	c.t.Logf("$ berth %s\n%s%s", strings.Join(c.cmd.Args[1:], " "), c.stderr, c.stdout)
	if c.cmd.ProcessState.ExitCode() != code {
		c.t.Fatalf("berth exited with error %v, expected exit code %d", err, code)
	}
	return c
}

func (c *command) assertOutput(texts ...string) {
	c.t.Helper()
	for _, text := range texts {
		if !strings.Contains(c.stdout+c.stderr, text) {
			c.t.Fatalf("substring %q not found in the output", text)
		}
	}
}

type cloud struct {
	*fakecompute.Server
	storage *fakestorage.Server
}

// newCloud serves the fake APIs with guest attributes enabled, and returns them with a workstation whose gcloud configuration
// selects them.
func newCloud(t *testing.T, options fakecompute.Options) (*cloud, *workstation) {
	options.ProjectMetadata = map[string]string{"enable-guest-attributes": "TRUE"}
	fakes := fakecloud.New(t, options)
	return &cloud{fakes.Compute, fakes.Storage}, newWorkstation(t, fakes.Env...)
}

func (c *cloud) getManifest(i int) string { return c.GetMetadata(zone, getNodeName(i))[webPodKey] }
