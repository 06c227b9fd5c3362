//go:build linux

// Package rollback deploys bad releases, and good releases under adverse conditions, behind nginx and under load. With -v,
// TestReleases prints the failed requests of each case.
package rollback

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil/lan"
	"berth/test/testutil/vm"
)

const (
	podName pod.Name = "web"
	// podAddress is the pod's published port, and podURL bypasses the proxy.
	podAddress = lan.HostIP + ":8000"
	podURL     = "http://" + podAddress + "/"

	// oldBody is the response of the release that serves before the update, and newBody that of the release under test.
	oldBody = "old"
	newBody = "new"

	defaultReadinessProbe = "readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, timeoutSeconds: 10}"
	// defaultMinReady is a value of release.minReady that omits the annotation.
	defaultMinReady = "default"
	recreateMode    = "berth/update: recreate"
)

func TestMain(m *testing.M) { vm.Main(m) }

// release describes a Pod that runs the app and publishes its port at podAddress.
type release struct {
	// image defaults to the app image, body to newBody, minReady to 2s and probes to defaultReadinessProbe.
	image, body, minReady string
	probes                []string
	flags                 []string
	// setupScript, if set, is a shell command that must succeed before the app starts.
	setupScript string
	// command, unless nil, replaces the app's command line. An empty list selects the image's entrypoint.
	command []string
	// hasDataVolume mounts a writable host path, the volume "data", at /data.
	hasDataVolume bool
	// annotations and container are additional entries for those mappings, in YAML flow style.
	annotations, container []string
}

// fixture is a VM whose pods can reach the test's servers at lan.HostIP.
type fixture struct{ *vm.VM }

func newFixture(t *testing.T) fixture {
	t.Helper()
	lan.New(t)
	f := fixture{vm.New(t)}
	f.RequireNoError(os.Mkdir(filepath.Join(f.Dir, "control"), 0o755))
	return f
}

// runWithAgent calls body in its own sandbox, with a running agent.
func runWithAgent(t *testing.T, body func(f fixture)) {
	t.Helper()
	vm.RunIsolated(t, func() {
		f := newFixture(t)
		f.StartAgent()
		body(f)
	})
}

func (r release) buildCommand() []string {
	if r.command != nil {
		return r.command
	}
	command := append([]string{"/app", "-body=" + cmp.Or(r.body, newBody)}, r.flags...)
	if r.setupScript != "" {
		return []string{"sh", "-c", r.setupScript + " && exec " + strings.Join(command, " ")}
	}
	return command
}

func (f fixture) buildManifest(r release) string {
	if r.image == "" {
		r.image = f.DefaultImage()
	}
	if r.probes == nil {
		r.probes = []string{defaultReadinessProbe}
	}
	if r.minReady != defaultMinReady {
		r.annotations = append([]string{"berth/min-ready: " + cmp.Or(r.minReady, "2s")}, r.annotations...)
	}
	mounts := "{name: control, mountPath: /control, readOnly: true}"
	volumes := fmt.Sprintf("{name: control, hostPath: {path: %q}}", filepath.Join(f.Dir, "control"))
	if r.hasDataVolume {
		mounts += ", {name: data, mountPath: /data}"
		volumes += fmt.Sprintf(", {name: data, hostPath: {path: %q}}", filepath.Join(f.Dir, "data"))
	}
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: web, annotations: {%s}}
spec: {
  containers: [{
    name: app, image: %q, command: %s, ports: [{containerPort: 8080, hostPort: 8000}], volumeMounts: [%s],
    %s
  }],
  volumes: [%s],
}
`, strings.Join(r.annotations, ", "), r.image, vm.ToJSON(r.buildCommand()), mounts,
		strings.Join(append(r.probes, r.container...), ", "), volumes)
}

// applyRelease sets the pod's manifest, and returns its hash.
func (f fixture) applyRelease(r release) pod.Hash {
	f.T.Helper()
	return f.SetManifest(podName, f.buildManifest(r))
}

// deployRelease applies r, and waits until it is proven and ready.
func (f fixture) deployRelease(r release) pod.Hash {
	f.T.Helper()
	revision := f.applyRelease(r)
	f.waitForOutcome(revision, pod.UpdateCurrent)
	return revision
}

// waitForOutcome waits until the pod is ready and reports the update state expected for intent. It stops the test as soon as
// the update has ended in another state.
func (f fixture) waitForOutcome(intent pod.Hash, expected pod.UpdateState) pod.Status {
	f.T.Helper()
	return f.WaitForStatus(podName, func(status pod.Status) bool {
		isPending := status.Update == pod.UpdateProgressing || status.Update == pod.UpdateRetrying
		if status.IntentHash != intent || isPending {
			return false
		}
		if status.Update != expected {
			f.T.Fatalf("expected the update state %s, got status %s", expected, vm.ToJSON(status))
		}
		return status.Ready
	})
}

// waitForLaunch waits until a process of revision is running.
func (f fixture) waitForLaunch(revision pod.Hash) {
	f.T.Helper()
	f.WaitForStatus(podName, func(status pod.Status) bool { return status.RevisionHash == revision && status.Containers[0].Running })
}

// waitForGateScript is a setupScript that blocks until openGate is called.
const waitForGateScript = "until [ -e /control/open ]; do usleep 100000; done"

func (f fixture) openGate() {
	f.T.Helper()
	f.RequireNoError(os.WriteFile(filepath.Join(f.Dir, "control", "open"), nil, 0o644))
}
