//go:build windows && wine

package windows

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestPod_DeployUpdateRollBackRemove(t *testing.T) {
	f := newFixture(t, nil)
	events := filepath.Join(f.dir, "events.txt")
	hook := f.writeFile(`hooks\record.cmd`, "@echo %HOOK_EVENT% %HOOKED_POD_ID%>>\""+events+"\"\r\n")
	f.writeFile("berth.cfg", "[hooks]\r\ndirectory = "+filepath.Dir(hook)+"\r\nrequired = record.cmd\r\n")
	f.startAgent()
	f.waitForReady("web", f.setManifest("web", f.formatServerManifest("-body=one")))
	f.waitForResponse("one")

	follow := exec.Command(getBinaryPath("berth.exe"), "logs", "--state-dir="+f.stateDir, "-f", "web")
	stdout, err := follow.StdoutPipe()
	testutil.RequireNoError(f, err)
	testutil.RequireNoError(f, follow.Start())
	defer f.killProcesses("berth.exe")
	lines := bufio.NewScanner(stdout)
	waitForLine := func(expected string) {
		for !strings.Contains(lines.Text(), expected) {
			if !lines.Scan() {
				t.Fatalf("berth logs -f exited before it printed %q", expected)
			}
		}
	}
	waitForLine("starting one")

	secondRevision := f.setManifest("web", f.formatServerManifest("-body=two"))
	waitForLine("stopping one")
	f.waitForResponse("two")
	f.waitForUpdate("web", secondRevision, pod.UpdateCurrent)

	_, _ = httpGet(":8080/exit/7") // the app exits without a response
	status := f.waitForStatus("web", func(s pod.Status) bool { return s.Ready && s.Containers[0].RestartCount == 1 })
	if code := status.Containers[0].ExitCode; code == nil || *code != 7 {
		t.Errorf("expected exit code 7, got %+v", status.Containers[0])
	}
	testutil.AssertContains(f, f.runCLI("logs", "web", "--previous"), "exiting with 7")

	for cause, manifest := range map[string]string{
		"exit code 3":     f.formatServerManifest("-exit-after=0s, -exit-code=3"),
		"could not start": f.formatManifest("command: [missing.exe]"),
	} {
		testutil.AssertContains(f, f.waitForUpdate("web", f.setManifest("web", manifest), pod.UpdateRolledBack).Message, cause)
		f.waitForReady("web", secondRevision)
		f.waitForResponse("two")
	}
	f.waitForProcessCount(appExe, 1)
	testutil.AssertContains(f, f.runCLI("status"), "web", "RolledBack")

	f.removeAllPods()
	text, err := os.ReadFile(events)
	testutil.RequireNoError(f, err)
	testutil.AssertContains(f, string(text),
		"before_install web", "after_install web", "before_launch web", "after_launch web", "before_uninstall web")
}

func TestPod_RejectsUnsupportedFeatures(t *testing.T) {
	f := newFixture(t, nil)
	f.startAgent()
	for name, c := range map[pod.Name]struct{ manifest, cause string }{
		"image":   {"apiVersion: v1\nkind: Pod\nspec: {containers: [{name: a, image: '127.0.0.1:1/app'}]}", "images run only on Linux"},
		"nonroot": {f.formatManifest("command: [app], securityContext: {runAsNonRoot: true}"), "runAsNonRoot"},
		"user":    {f.formatManifest("command: [app], securityContext: {runAsUser: 1000}"), "runAsUser"},
		"group":   {f.formatManifest("command: [app], securityContext: {runAsGroup: 1000}"), "runAsGroup"},
		"shop": {
			"id: shop\nrun_as: shop\nlaunchables: {web: {launchable_type: hoist, location: 'http://127.0.0.1:1/a.zip'}}",
			"run_as is shop",
		},
	} {
		testutil.AssertContains(f, f.waitForUpdate(name, f.setManifest(name, c.manifest), pod.UpdateRejected).Message, c.cause)
	}
	f.removeAllPods()
}

func TestPod_ArgumentsAndChildProcesses(t *testing.T) {
	f := newFixture(t, map[string]string{"run.cmd": "@\"%~dp0bin\\logwriter.exe\" %*\r\n"})
	f.startAgent()
	flag := filepath.Join(f.dir, "flag")
	f.setManifest("spawn", f.formatManifest(fmt.Sprintf(`command: [bin/logwriter.exe, spawn, 'a "b" c\', ''], stdin: true,
  env: [{name: GREETING, value: first}, {name: greeting, value: 'é & %%x%%'}], resources: {limits: {memory: 512Mi}},
  readinessProbe: {exec: {command: [bin/logwriter, exists, %q]}, periodSeconds: 1, timeoutSeconds: 20}`, flag)))
	f.waitForStatus("spawn", func(s pod.Status) bool { return strings.Contains(s.Message, "exit code 1") })
	f.writeFile("flag", "")
	f.waitForStatus("spawn", func(s pod.Status) bool { return s.Ready })
	f.waitForLog(`arguments ["spawn" "a \"b\" c\\" ""], GREETING "é & %x%"`, "spawn")
	testutil.AssertContains(f, f.runCLI("exec", "spawn", "--", "bin/logwriter", "hello"), `["hello"], GREETING "é & %x%"`)
	_, code := f.runProgram(getBinaryPath("berth.exe"), "exec", "--state-dir="+f.stateDir, "spawn", "--",
		"app", "-exit-after=0s", "-exit-code=9")
	if code != 9 {
		t.Errorf("berth exec: expected exit code 9, got %d", code)
	}
	f.removeAllPods()

	// A probe that times out is killed with its child process. The container's process keeps running.
	f.setManifest("hung", f.formatManifest("command: [app, -listen=127.0.0.1:8080], "+
		"readinessProbe: {exec: {command: [bin/logwriter, spawn]}, timeoutSeconds: 5, periodSeconds: 600}"))
	f.waitForProcessCount(logwriterExe, 2)
	appPIDs := f.waitForProcessCount(appExe, 1)
	f.waitForProcessCount(logwriterExe, 0)
	f.requireSamePIDs(appExe, appPIDs)

	f.setManifest("batch", f.formatManifest("command: [run.cmd, sleep, 'a & b']"))
	f.setManifest("unsafe-argument", f.formatManifest("command: [run.cmd, sleep, '%PATH%']"))
	ignoresStop := f.formatManifest("command: [app, -listen=127.0.0.1:8081, -ignore-term]")
	f.setManifest("ignores-stop", strings.Replace(ignoresStop, "spec: {", "spec: {terminationGracePeriodSeconds: 1, ", 1))
	f.waitForStatus("unsafe-argument", func(s pod.Status) bool { return strings.Contains(s.Message, "cmd.exe would interpret") })
	f.waitForStatus("batch", func(s pod.Status) bool { return s.Ready })
	f.waitForStatus("ignores-stop", func(s pod.Status) bool { return s.Ready })
	f.waitForLog(`["sleep" "a & b"]`, "batch")
	f.removeAllPods()
}

func TestPod_P2Launchable(t *testing.T) {
	f := newFixture(t, map[string]string{
		"bin/launch.cmd":        "@\"%LAUNCHABLE_ROOT%\\app.exe\" -listen=127.0.0.1:8080 -body=%POD_ID%\r\n",
		"bin/post-activate.cmd": "@echo activated\r\n",
	})
	forwardedPath := filepath.Join(f.dir, "forwarded.txt")
	finishedPath := filepath.Join(f.dir, "finished.txt")
	f.writeFile("berth.cfg", fmt.Sprintf("[logs]\ncommand = '%s' copy '%s'\n[hooks]\nfinish_command = \"'%s'\"\n",
		f.writeFile("forwarder.exe", f.readBinary(logwriterExe)), forwardedPath,
		f.writeFile("finish.cmd", "@echo code %1 of %POD_ID%>>\""+finishedPath+"\"\r\n")))
	f.startAgent()
	url := strings.Fields(f.artifact)[1]
	manifest := "id: shop\nconfig: {n: %d}\n" +
		"launchables: {web: {launchable_type: hoist, no_halt_on_update: true, restart_timeout: 2s, location: " + url + "}}"
	f.waitForReady("shop", f.setManifest("shop", fmt.Sprintf(manifest, 1)))
	f.waitForResponse("shop")
	f.waitForLog("activated", "shop")
	appPIDs := findPIDs(appExe)

	f.waitForUpdate("shop", f.setManifest("shop", fmt.Sprintf(manifest, 2)), pod.UpdateCurrent)
	f.requireSamePIDs(appExe, appPIDs)
	_, _ = httpGet(":8080/exit/4") // the app exits without a response
	f.waitForLog("starting shop", "shop")
	f.waitForFileContent(forwardedPath, "exiting with 4")
	f.waitForFileContent(finishedPath, "code 4 of shop")
	f.removeAllPods()
}
