//go:build linux

package observability

import (
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// assertCommand runs berth, and asserts that it exits with code and that its output matches pattern and has no escape
// sequences.
func assertCommand(v *vm.VM, code int, pattern, subcommand string, args ...string) {
	v.T.Helper()
	output, got := v.TryBerth(subcommand, args...)
	if err := checkPatterns(output, pattern); err != nil || got != code || strings.Contains(output, "\x1b") {
		v.T.Errorf("berth %s %q: expected exit code %d and %q, got %d:\n%s", subcommand, args, code, pattern, got, output)
	}
}

func TestCommands_AfterRollback(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Metadata.DeleteInstanceAttribute("enable-guest-attributes")
		assertCommand(v, 3, "agent is not running", "status")
		v.StartAgent()
		for _, subcommand := range []string{"status", "logs", "stop", "start", "restart", "retry"} {
			assertCommand(v, 4, `\Aberth: [^:]*nosuch: no such pod`, subcommand, "nosuch")
		}
		v.WaitForReady("web", v.SetManifest("web", newScriptManifest(v, buildLongRunningScript("seq 3"), "")))
		v.WaitForLog("3", "web")
		assertCommand(v, 0, `\A2\n3\z`, "logs", "web", "--tail=2")
		assertCommand(v, 0, `\A\S+Z 1\n`, "logs", "web", "--since=1h", "-t")
		assertCommand(v, 0, `\A\z`, "logs", "web", "--since=2999-01-01")
		assertCommand(v, 1, "has not restarted", "logs", "web", "--previous")

		broken, _ := v.PushAppImage("app:2", registry.Busybox{Files: map[string]string{"broken": "yes"}})
		brokenManifest := v.ScriptManifest(vm.ScriptPod{Image: broken, Script: "echo no database >&2; exit 3"})
		v.WaitForUpdate("web", v.SetManifest("web", brokenManifest), pod.UpdateRolledBack)
		v.WaitForLog("1\n2\n3", "web")
		assertCommand(v, 0, `\Ano database`, "logs", "web", "--previous")
		assertCommand(v, 0, `^web +Running +\w+ +RolledBack .*exit`, "status")
		const intentLabel = "Wanted:"
		assertCommand(v, 0, "^"+intentLabel+` +\w{12}\n(?s:.*)^sh +Running `, "status", "web")
		assertCommand(v, 0, `web/sh +Crashed .*\n(?s:.*)web +RolledBack`, "events", "--trouble")
		assertCommand(v, 0, `Launched`, "events")

		assertCommand(v, 0, "^web stopped$", "stop", "web")
		assertCommand(v, 0, `^Phase: +Stopped(?s:.*)^sh +Stopped `, "status", "web")
		assertCommand(v, 1, "\\Aberth: pod web: stopped by `berth stop`", "restart", "web")
		assertCommand(v, 125, "not running|no running container", "exec", "web", "true")
		assertCommand(v, 125, "stopped by `berth stop`", "wait", "web")
		assertCommand(v, 0, "^web started$", "start", "web")
		assertCommand(v, 0, "^web restarted$", "restart", "web")
		assertCommand(v, 124, "did not complete within", "wait", "web", "--timeout=100ms")

		v.SetManifest("job", newScriptManifest(v, "echo done; exit 42", jobSpec))
		assertCommand(v, 42, "^42$", "wait", "job")
		assertCommand(v, 0, `\Adone\z`, "logs", "-f", "job")
		assertCommand(v, 0, `^job +Failed`, "status")
		assertCommand(v, 0, `^ok +agent(?s:.*)^warning +guest attributes .*\n +gcloud `, "doctor")

		v.DeleteManifest("web")
		v.WaitForRemoval("web")
		assertCommand(v, 0, `^image .*\nWould free`, "prune", "--dry-run")
		assertCommand(v, 0, `^image .*\nFreed`, "prune")
		assertCommand(v, 0, "^Nothing to prune", "prune")
		v.KillAgent()
		assertCommand(v, 0, `\Adone\z`, "logs", "job")
		assertCommand(v, 0, `web +Removed`, "events", "web", "--tail=1")
		assertCommand(v, 1, `^problem +agent`, "doctor")
	})
}
