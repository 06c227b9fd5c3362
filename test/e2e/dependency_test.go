//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
	"berth/test/testutil/vm"
)

// orderedComposeFile has the chain web, migrate, db. Each process appends to /host/trace. web is slow to stop, so its line
// would follow that of db if both were stopped at once.
const orderedComposeFile = `
x-service: &service
  image: %q
  network_mode: host
  volumes: ["%s:/host"]
  x-berth: {min_ready: 0s, deletion_grace: 0s}
services:
  db:
    <<: *service
    restart: always
    command: [sh, -c, "trap 'echo db-stop >>/host/trace; exit' TERM; echo db >>/host/trace; touch /up; sleep 600 & wait"]
    healthcheck: {test: [CMD, test, -e, /up], interval: 1s, start_period: 10m, start_interval: 100ms, timeout: 1m}
  migrate:
    <<: *service
    command: [sh, -c, "echo migrate >>/host/trace; test ! -e /host/fail"]
    depends_on: {db: {condition: service_healthy}}
  web:
    <<: *service
    restart: always
    command: [sh, -c, "trap 'usleep 200000; echo web-stop >>/host/trace; exit' TERM; echo web-%d >>/host/trace; sleep 600 & wait"]
    depends_on: {migrate: {condition: service_completed_successfully}}
`

func TestDependencies_OrderAnApplication(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		const key = pod.KeyApplicationPrefix + "shop"
		traceFile, failFile := filepath.Join(v.Dir, "trace"), filepath.Join(v.Dir, "fail")
		deployVersion := func(version int) pod.Hash {
			value := fmt.Sprintf(orderedComposeFile, v.DefaultImage(), v.Dir, version)
			v.RequireNoError(v.Metadata.SetInstanceAttribute(key, value))
			return pod.ComputeHash(value)
		}
		consumeTrace := func(expected string) {
			t.Helper()
			var lines []string
			v.WaitForCondition("the trace "+expected, func() bool {
				content, _ := os.ReadFile(traceFile) // missing before the first line
				lines = strings.Fields(string(content))
				return len(lines) >= len(strings.Fields(expected))
			})
			testutil.AssertEqual(t, "trace", strings.Join(lines, " "), expected)
			v.RequireNoError(os.Remove(traceFile))
		}
		v.StartAgent()
		v.WaitForUpdate("shop-web", deployVersion(1), pod.UpdateCurrent)
		consumeTrace("db migrate web-1")

		v.RequireNoError(os.WriteFile(failFile, nil, 0o600))
		v.AssertReason(v.WaitForUpdate("shop-web", deployVersion(2), pod.UpdateFailed), pod.ReasonDependencyFailed, "shop-migrate")
		consumeTrace("migrate")

		machine := fakemetadata.DefaultMachine()
		machine.Preempted = true
		v.Metadata.SetMachine(machine)
		v.WaitForCondition("the supervisor to exit", func() bool { return len(v.FindSupervisors()) == 0 })
		consumeTrace("web-stop db-stop")

		v.Reboot()
		v.Metadata.SetMachine(fakemetadata.DefaultMachine())
		v.StartAgent()
		consumeTrace("db web-1")

		v.RequireNoError(os.Remove(failFile))
		v.WaitForUpdate("shop-web", deployVersion(3), pod.UpdateCurrent)
		consumeTrace("migrate web-stop web-3")

		v.Metadata.DeleteInstanceAttribute(key)
		v.WaitForRemoval("shop-db")
		consumeTrace("web-stop db-stop")
	})
}
