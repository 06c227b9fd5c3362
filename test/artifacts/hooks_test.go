//go:build linux

package artifacts

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

func TestHooks_RequiredHookFails(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.installJournalHook()
		f.StartAgent()
		manifest := func(body string) string {
			return f.ServerManifest(vm.ServerPod{ResponseBody: body, Annotations: "berth/deletion-grace: 0s, berth/stop-grace: 1s"})
		}
		serving := f.SetManifest("web", manifest("first"))
		f.WaitForReady("web", serving)
		for _, event := range []string{"before_install", "after_install", "before_launch"} {
			pid := f.waitForSingleProcess("/app -body")
			f.writeFile("fail/"+event, "", 0o644)
			hash := f.SetManifest("web", manifest(event))
			status := f.WaitForUpdate("web", hash, pod.UpdateRetrying)
			f.AssertReason(status, pod.ReasonHookFailed, event, "10-log")
			testutil.AssertEqual(f.T, "revision", status.RevisionHash, serving)
			testutil.AssertEqual(f.T, "process", f.waitForSingleProcess("/app -body"), pid)
			f.RequireNoError(os.Remove(f.getPath("fail/" + event)))
			serving = f.WaitForReady("web", hash).RevisionHash
		}

		f.WaitForCondition("the last hook", func() bool { return strings.HasSuffix(f.readFile(f.journal), "after_launch\n") })
		// If the hook also failed for the rollback target, the release would get another attempt.
		f.writeFile("fail/after_launch.once", "", 0o644)
		f.AssertReason(f.WaitForUpdate("web", f.SetManifest("web", manifest("last")), pod.UpdateRolledBack),
			pod.ReasonHookFailed, "after_launch")
		f.WaitForResponse(":8080/", "before_launch")
		f.WaitForReady("web", serving)

		f.writeFile("fail/before_uninstall", "", 0o644)
		f.DeleteManifest("web")
		f.WaitForRemoval("web")
		f.WaitForCleanup()
		testutil.AssertContains(f.T, f.AgentLog(), "removing the pod anyway")
	})
}

func TestHooks_FinishCommand(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.writeFile("finish", f.buildScript(`record $(id -un) $POD_NAME $LAUNCHABLE_ID $ENTRY_POINT $COLOR "$@"
			[ $2 != 137 ] || sleep 601`), 0o755)
		f.Config = "[hooks]\nfinish_command = ./finish first\ntimeout = 2s\n"
		f.StartAgent()
		archive := f.writeArchive("web", map[string]string{
			"bin/launch": "trap 'exit 137' USR1; : >$POD_HOME/$$; sleep 600 & wait", "bin/enable": "true",
		})
		f.WaitForReady("shop", f.SetManifest("shop", newP2Manifest(archive, "env: {COLOR: red}")))
		signal := func(signal syscall.Signal) {
			pid := f.waitForSingleProcess("bin/launch")
			f.WaitUntil(func() error { _, err := os.Stat(f.getHomePath("shop", strconv.Itoa(pid))); return err })
			f.RequireNoError(syscall.Kill(pid, signal))
		}

		f.KillAgent()
		signal(syscall.SIGKILL)
		f.expectJournal("nobody shop web bin/launch red first -1 9")
		f.StartAgent()
		f.waitForEvent("shop", "exit code 137")
		f.KillAgent()
		f.StartAgent()
		f.RunBerth("start", "shop") // returns after the pod's next reconcile
		testutil.AssertEqual(f.T, "reports of one exit", strings.Count(f.RunBerth("events", "shop"), "launch exited with exit code 137"), 1)

		signal(syscall.SIGUSR1)
		f.expectJournal("nobody shop web bin/launch red first 137 0")
		f.WaitForLog("the finish command failed: killed after 2s", "shop")
		f.WaitForProcesses("sleep 601", 0)

		// The environment of a Pod may contain secrets, so it is not passed to the finish command.
		job := f.buildTar(map[string]string{"bin/launch": "exit 7"})
		jobManifest := newPodManifest(f.writeFile("job.tar", string(job), 0o644), job, "env: [{name: COLOR, value: red}]")
		f.SetManifest("job", jobManifest+"  restartPolicy: Never\n")
		f.expectJournal("nobody job app first 7 0")

		f.DeleteManifest("shop")
		f.DeleteManifest("job")
		f.expectJournal("nobody shop web bin/launch red first -1 15")
		f.WaitForRemoval("shop")
		f.WaitForRemoval("job")
		testutil.AssertContains(f.T, f.RunBerth("events", "shop"), "launch exited with exit code 143")
		testutil.AssertContains(f.T, f.RunBerth("events", "job"), "exit code 7")
	})
}

func TestHooks_LogCommand(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		const lines = 40_000 // exceeds the capacity of the supervisor's input and output pipes
		f.writeFile("forward", f.buildScript(`out=`+f.getPath("out")+`/$POD_NAME
			case $POD_NAME in
			stuck) exec sleep 601 ;;
			dead) echo no route >&2; exit 1 ;;
			esac
			echo "$(id -un) $POD_ID $LAUNCHABLE_ID" >>$out
			exec cat - >>$out`), 0o755)
		f.RequireNoError(os.Mkdir(f.getPath("out"), 0o755))
		f.RequireNoError(os.Chmod(f.getPath("out"), 0o777))
		f.Config = "[logs]\ncommand = ./forward\ncommand_exempt = exempt\n"
		f.StartAgent()
		verboseScript := fmt.Sprintf("seq -f %%060.0f %d; echo finished", lines) + buildIdleScript("verbose")
		verboseManifest := newP2Manifest(f.writeArchive("verbose", map[string]string{"bin/launch": verboseScript}), "")
		for _, name := range []pod.Name{"stuck", "dead", "exempt"} {
			f.SetManifest(name, verboseManifest)
			f.WaitForLog("finished", string(name), "--tail=1")
			testutil.AssertEqual(f.T, "stored lines of "+string(name), strings.Count(f.RunBerth("logs", string(name)), "\n"), lines)
			f.DeleteManifest(name)
		}
		f.WaitForRemoval("exempt")
		testutil.AssertEqual(f.T, "exempt pod's log was forwarded", fileExists(f.getPath("out/exempt")), false)
		f.WaitForRemoval("stuck")
		f.WaitForRemoval("dead")
		f.WaitForProcesses("sleep 601", 0)
		testutil.AssertContains(f.T, f.SupervisorLog(), "no route")

		logWriter := f.writeArchive("logwriter", map[string]string{"bin/launch": `trap 'n=$((n+1)); echo line $n' USR1
			trap 'printf bye >&2; exit' TERM
			echo line 0; sleep 600 & while :; do wait; done`})
		f.SetManifest("logwriter", newP2Manifest(logWriter, ""))
		out := f.getPath("out/logwriter")
		f.waitForFileContent(out, "line 0")
		pid, lineNumber := f.waitForSingleProcess("bin/launch"), 0
		writeLine := func() {
			t.Helper()
			lineNumber++
			f.RequireNoError(syscall.Kill(pid, syscall.SIGUSR1))
			f.waitForFileContent(out, fmt.Sprintln("line", lineNumber))
		}
		f.KillAgent()
		writeLine()
		commandPID := f.waitForSingleProcess("cat -")
		f.RequireNoError(syscall.Kill(commandPID, syscall.SIGKILL))
		// A process loses its command line before it closes its pipe, which would still accept the next line.
		f.WaitForCondition("the log command has been reaped", func() bool { return syscall.Kill(commandPID, 0) != nil })
		writeLine()
		f.KillSupervisor()
		f.StartAgent()
		writeLine()
		f.upgradeSupervisor()
		writeLine()
		f.DeleteManifest("logwriter")
		f.WaitForRemoval("logwriter")
		const start = "nobody shop web\n"
		// Delivery is at least once: a line may be repeated if the supervisor exits just after forwarding it.
		var forwarded string
		for line := range strings.Lines(f.readFile(out)) {
			if line == start || !strings.Contains(forwarded, line) {
				forwarded += line
			}
		}
		testutil.AssertEqual(f.T, "copies of a line forwarded by one supervisor", strings.Count(f.readFile(out), "line 1"), 1)
		testutil.AssertEqual(f.T, "forwarded output", forwarded, start+"line 0\nline 1\n"+start+"line 2\n"+start+"line 3\n"+start+"line 4\nbye\n")
		f.WaitForProcesses("cat -", 0)
	})
}
