//go:build linux

// Package workloads runs konlet declarations and Kubernetes workloads through the built binaries, and inspects the result
// from inside the containers.
package workloads

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/systemd"
	"berth/test/testutil/vm"
)

func TestMain(f *testing.M) {
	systemd.PrepareImage()
	vm.Main(f)
}

const guestAttributesKey = "enable-guest-attributes"

// idleCommand sleeps, and exits immediately on SIGTERM.
const idleCommand = `[sh, -c, 'trap exit TERM; sleep 600 & wait']`

// fixture is a VM with a private /mnt and the image box:1 in its registry.
type fixture struct{ *vm.VM }

func newFixture(v *vm.VM) fixture {
	f := fixture{v}
	f.runOnHost("mount -t tmpfs mnt /mnt")
	f.Metadata.DeleteInstanceAttribute(guestAttributesKey) // their write rate limit would delay berth wait
	f.pushImage("box:1", registry.Busybox{})
	return f
}

func runWithFixture(t *testing.T, body func(f fixture)) {
	t.Helper()
	vm.Run(t, func(v *vm.VM) { body(newFixture(v)) })
}

func runWithEachRuntime(t *testing.T, body func(f fixture)) {
	t.Helper()
	vm.RunWithEachRuntime(t, func(v *vm.VM) { body(newFixture(v)) })
}

func (f fixture) pushImage(name string, image registry.Busybox) (digest string) {
	return f.Registry().PushBusybox(f.T, name, image)
}

// expandManifest replaces the placeholders REGISTRY, DIR and IDLE in manifest.
func (f fixture) expandManifest(manifest string) string {
	return strings.NewReplacer("REGISTRY", f.Registry().Host, "DIR/", f.Dir+"/", "IDLE", idleCommand).Replace(manifest)
}

func (f fixture) declarePod(name pod.Name, manifest string) pod.Hash {
	f.T.Helper()
	return f.SetManifest(name, f.expandManifest(manifest))
}

// deployPod sets the pod's manifest and waits until that revision is ready. It stops the test if the update fails.
func (f fixture) deployPod(name pod.Name, manifest string) pod.Status {
	f.T.Helper()
	hash := f.declarePod(name, manifest)
	f.WaitForStatus(name, func(s pod.Status) bool {
		if s.IntentHash == hash && s.Update != pod.UpdateProgressing && s.Update != pod.UpdateCurrent {
			f.T.Fatalf("pod %s is %s: %s", name, s.Update, s.Message)
		}
		return s.RevisionHash == hash && s.Ready
	})
	return f.WaitForReady(name, hash)
}

// waitForMessage waits until the pod's status message contains text.
func (f fixture) waitForMessage(name pod.Name, text string) pod.Status {
	f.T.Helper()
	return f.WaitForStatus(name, func(s pod.Status) bool { return strings.Contains(s.Message, text) })
}

// runOnHost runs script in the VM's Dir, and returns its output with white space normalized.
func (f fixture) runOnHost(script string) string {
	f.T.Helper()
	return testutil.RunShell(f.T, f.Dir, script)
}

func (f fixture) writeFile(name, text string) {
	f.T.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(f.Dir, name)
	}
	f.RequireNoError(os.MkdirAll(filepath.Dir(name), 0o755))
	f.RequireNoError(os.WriteFile(name, []byte(text), 0o644))
}

// expectedOutputs maps shell scripts to their expected output, with white space normalized. A value with the prefix ~ is
// matched as a substring.
type expectedOutputs map[string]string

// assertInContainer runs the scripts in container, in a single exec, and asserts their outputs.
func (f fixture) assertInContainer(name pod.Name, container string, expected expectedOutputs) {
	f.T.Helper()
	var scripts []string
	var all strings.Builder
	for script := range expected {
		scripts = append(scripts, script)
		all.WriteString("(" + script + ") 2>&1; echo @@\n")
	}
	outputs := strings.Split(f.RunBerth("exec", string(name), "-c", container, "--", "sh", "-c", all.String()), "@@")
	for i, script := range scripts {
		f.assertOutput(container+": "+script, outputs[i], expected[script])
	}
}

// assertOnHost runs the scripts on the host and asserts their outputs.
func (f fixture) assertOnHost(expected expectedOutputs) {
	f.T.Helper()
	for script, text := range expected {
		f.assertOutput(script, f.runOnHost(script), text)
	}
}

func (f fixture) assertOutput(description, got, expected string) {
	f.T.Helper()
	got = testutil.NormalizeSpace(got)
	substring, isSubstring := strings.CutPrefix(expected, "~")
	if isSubstring && !strings.Contains(got, substring) || !isSubstring && got != expected {
		f.T.Errorf("%s: got %q, expected %q", description, got, expected)
	}
}

// readProcStatus returns a script that prints the field name of /proc/1/status.
func readProcStatus(name string) string { return "sed -n 's/^" + name + "://p' /proc/1/status" }
