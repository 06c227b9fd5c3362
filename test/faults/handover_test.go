//go:build linux

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

func TestHandover_RenamedKeyAndSwappedPorts(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.StartAgent()
		// The writer takes a while to stop, and logs both ends of its life.
		script := "trap 'usleep 300000; echo end >>/host/writers; exit' TERM; echo begin >>/host/writers; while true; do usleep 20000; done"
		writer := v.ScriptManifest(vm.ScriptPod{Script: script, MountHostDir: true})
		writer = strings.Replace(writer, "deletion-grace: 0s", "deletion-grace: 1s", 1)
		waitForWriters := func(expected string) {
			v.WaitUntil(func() error {
				if text, _ := os.ReadFile(filepath.Join(v.Dir, "writers")); string(text) != expected {
					return fmt.Errorf("expected the writers' log %q, got %q", expected, text)
				}
				return nil
			})
		}
		buildServer := func(name string, hostPort int) string {
			return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {containers: [{
  name: app, image: %q, command: [/app, -body=%[1]s], ports: [{containerPort: 8080, hostPort: %[3]d}],
  readinessProbe: {httpGet: {path: /healthz, port: 8080}, timeoutSeconds: 10}}]}}`, name, v.DefaultImage(), hostPort)
		}
		v.SetManifest("old-name", writer)
		v.SetManifest("first", buildServer("first", 8081))
		v.SetManifest("second", buildServer("second", 8082))
		v.WaitForResponse(":8081/", "first")
		v.WaitForResponse(":8082/", "second")
		waitForWriters("begin\n")

		v.DeleteManifest("old-name")
		v.SetManifest("new-name", writer)
		v.SetManifest("first", buildServer("first", 8082))
		v.SetManifest("second", buildServer("second", 8081))
		waitForWriters("begin\nend\nbegin\n")
		v.WaitForResponse(":8082/", "first")
		v.WaitForResponse(":8081/", "second")
		if events := v.RunBerth("events", "new-name"); strings.Contains(events, string(pod.EventRetrying)) {
			t.Errorf("the wait was reported as a failure:\n%s", events)
		}
		testutil.AssertContains(t, v.RunBerth("events"), "waits for a port or a volume")
	})
}
