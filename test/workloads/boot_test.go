//go:build linux

package workloads

import (
	"fmt"
	"strings"
	"testing"

	"berth/test/testutil/systemd"
	"berth/test/testutil/vm"
)

func TestStartupScript_CallsWait(t *testing.T) {
	testWaitsForStartupScript(t, "berth wait container")
}

func TestStartupScript_CallsMigrate(t *testing.T) {
	testWaitsForStartupScript(t, "berth migrate")
}

func testWaitsForStartupScript(t *testing.T, lastLine string) {
	runWithFixture(t, func(f fixture) {
		f.declarePod("container", `
spec:
  restartPolicy: Never
  containers: [{image: REGISTRY/box:1, command: [cat, /data/f], volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, hostPath: {path: /srv/data}}]
`)
		guest := systemd.New(f.T)
		guest.CopyFile(vm.BinaryPath("core_plugin"), "/usr/bin/core_plugin")
		guest.CopyFile(vm.BinaryPath("berth"), "/usr/bin/berth")
		// The guest is not permitted to use kernel keyrings or BPF.
		guest.WriteFile("/usr/local/bin/crun", `#!/bin/bash
args=(); for arg; do args+=("$arg"); [ "$arg" != create ] || args+=(--no-new-keyring); done
exec /usr/bin/crun --cgroup-manager=disabled "${args[@]}"`, 0o755)
		// The guest's root is an overlayfs, which cannot be the upperdir of the containers' overlays.
		guest.WriteFile("/etc/fstab", "tmpfs /var/lib/berth tmpfs defaults\n", 0o644)
		guest.EnableUnit("agent.service", "[Service]\nEnvironment=GCE_METADATA_HOST="+f.Metadata.Addr()+"\nExecStart=core_plugin run\n")
		guest.WriteFile("/script", "mkfifo /go; read _ </go; mkdir -p /srv/data; echo prepared >/srv/data/f; "+lastLine+"; echo $? >/code", 0o755)
		guest.EnableUnit("google-startup-scripts.service", "[Service]\nType=oneshot\nExecStart=sh /script\n")
		guest.Boot()
		waitForOutput := func(script, expected string) {
			f.T.Helper()
			f.WaitUntil(func() error {
				if output, _ := guest.Command("sh", "-c", script).CombinedOutput(); !strings.Contains(string(output), expected) {
					return fmt.Errorf("%s: got %q, expected %q", script, output, expected)
				}
				return nil
			})
		}
		const waiting = "waiting for the startup script"
		waitForOutput("berth status --json", waiting)
		// A berth wait from outside the startup script's unit does not end the wait.
		waitForOutput("berth wait --timeout=1s container; echo exit $?", "exit 124")
		waitForOutput("berth status --json", waiting)
		guest.Run("sh", "-c", "echo >/go")
		waitForOutput("echo exit $(cat /code); berth logs container", "exit 0\nprepared")
	})
}
