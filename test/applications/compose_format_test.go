//go:build linux

package applications

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/vm"
)

const plainComposeFile = `
services:
  base:
    profiles: [template]
    image: IMAGE
    x-berth: {min_ready: 0s}
  web:
    extends: base
    profiles: !reset []
    restart: unless-stopped
    read_only: true
    user: "1000"
    cap_drop: [ALL]
    command: sleep 9999
    environment:
      GREETING: ${AGENT_VARIABLE:-default}
      PASSWORD: berth-secret://password#1
    configs: [{source: script, target: /bin/greet, mode: 0555}]
    secrets: [{source: password, uid: "1000", mode: 0400}]
    volumes: [data:/data]
    pre_start: [{command: [sh, -c, "chmod 777 /data; echo $$GREETING >/data/initialized"], user: root}]
    post_start: [{command: [sh, -c, 'echo "$$0" >/data/hooked', "berth-secret://password#1"]}]
    healthcheck: {test: [CMD, grep, -qx, "berth-secret://password#1", /data/hooked], start_period: 1m, start_interval: 100ms}
  once:
    extends: base
    profiles: !reset []
    entrypoint: []
    command: ["true"]
configs:
  script:
    content: |
      #!/bin/sh
      echo "$$GREETING from ${COMPOSE_PROJECT_NAME}"
secrets:
  password: {external: true}
volumes:
  data:
`

// The value is set as it is, without berth apply, so the agent resolves everything in it.
func TestCompose_PlainValue(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		const key = pod.KeyApplicationPrefix + "shop"
		secrets := &fakesecrets.Server{}
		v.RequireNoError(secrets.AddVersion("projects/local-project/secrets/password", "s3cret"))
		fakegoogle.Serve(t, map[string]http.Handler{fakesecrets.Host: secrets})
		v.Env = append(v.Env, "AGENT_VARIABLE=leaked")
		v.StartAgent()
		file := strings.Replace(plainComposeFile, "IMAGE", v.DefaultImage(), 1)
		v.RequireNoError(v.Metadata.SetInstanceAttribute(key, file))
		running := v.WaitForUpdate("shop-web", pod.ComputeHash(file), pod.UpdateCurrent)
		for script, expected := range map[string]string{
			"greet; cat /data/initialized":                                 "default from shop default",
			"echo $PASSWORD; cat /data/hooked /run/secrets/password":       "s3cret s3cret s3cret",
			"stat -c %a:%u /run/secrets/password":                          "400:1000",
			"grep CapBnd /proc/1/status; grep -c ' / .* ro,' /proc/mounts": "CapBnd: 0000000000000000 1",
		} {
			testutil.AssertEqual(t, script, testutil.NormalizeSpace(v.ExecShell("shop-web", script)), expected)
		}
		once := v.WaitForStatus("shop-once", func(status pod.Status) bool { return status.Phase == pod.PhaseSucceeded })
		testutil.AssertEqual(t, "restarts of a service without restart", once.Containers[0].RestartCount, 0)

		envFile := filepath.Join(v.Dir, "host.env")
		v.RequireNoError(os.WriteFile(envFile, []byte("GREETING=leaked\n"), 0o600))
		invalid := strings.NewReplacer("read_only: true", "env_file: "+envFile, "entrypoint: []", "ports: [a]").Replace(file)
		v.RequireNoError(v.Metadata.SetInstanceAttribute(key, invalid))
		rejected := v.WaitForUpdate("shop-web", pod.ComputeHash(invalid), pod.UpdateRejected)
		v.AssertReason(rejected, pod.ReasonInvalidManifest, "line 11: services.web.env_file: not supported", "line 27: services.once.ports[0]")
		testutil.AssertEqual(t, "run after the rejected value", rejected.RunNumber, running.RunNumber)
	})
}
