//go:build windows && wine

package windows

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"

	"berth/internal/platform/winservice"
	"berth/internal/pod"
	"berth/test/testutil"
)

func (f *fixture) waitForFileContent(path, expected string) {
	f.Helper()
	f.waitUntil(func() error {
		if text, err := os.ReadFile(path); !strings.Contains(string(text), expected) {
			return errors.Join(err, fmt.Errorf("%s: expected to contain %q, got %q", path, expected, text))
		}
		return nil
	})
}

// waitForLineCount waits until logwriter has printed at least minCount lines, and returns its current count.
func (f *fixture) waitForLineCount(minCount int) (n int) {
	f.Helper()
	f.waitUntil(func() error {
		text, err := httpGet(":8090/")
		n, _ = strconv.Atoi(text) // 0 if the request failed
		if n < minCount {
			return errors.Join(err, fmt.Errorf("expected a line count of at least %d, got %q", minCount, text))
		}
		return nil
	})
	return n
}

// assertLogComplete checks that the log of logwriter has every line from firstLine to the current one, once and in order.
func (f *fixture) assertLogComplete(firstLine int) {
	f.Helper()
	last := f.waitForLineCount(firstLine)
	var expected strings.Builder
	for n := firstLine; n <= last; n++ {
		fmt.Fprintln(&expected, "line", n)
	}
	if log := f.waitForLog(fmt.Sprintln("line", last), "logwriter"); !strings.Contains(log, expected.String()) {
		f.Errorf("expected lines %d to %d in the log, got:\n%s", firstLine, last, log)
	}
}

// replaceAgent renames the agent's executable and writes a different build in its place, as install.ps1 does.
func (f *fixture) replaceAgent() {
	path := filepath.Join(f.dir, agentExe)
	testutil.RequireNoError(f, os.Rename(path, path+".old"))
	f.writeFile(agentExe, f.readBinary(agentExe)+"another build")
}

func TestAgent_WithoutElevation(t *testing.T) {
	f := newFixture(t, nil)
	f.agentToken = f.limitedToken
	f.startAgent()
	web := f.setManifest("web", f.formatServerManifest("-body=one"))
	f.waitForReady("web", web)
	f.waitForServiceRemoval("berth-keeper-" + f.getLayout().ID)
	f.removeAllPods()
	f.killProcesses(agentExe)
	f.waitForProcessCount(supervisorExe, 0)
}

func TestPods_OutliveAgentAndSupervisor(t *testing.T) {
	f := newFixture(t, nil)
	f.startAgent()
	web := f.setManifest("web", f.formatServerManifest("-body=one"))
	f.waitForUpdate("logwriter", f.setManifest("logwriter", f.formatManifest("command: [bin/logwriter, count]")), pod.UpdateCurrent)
	f.waitForUpdate("web", web, pod.UpdateCurrent)
	appPIDs := findPIDs(appExe)
	logwriterPIDs := findPIDs(logwriterExe)
	supervisorPIDs := findPIDs(supervisorExe)

	t.Log("kill the agent")
	f.killProcesses(agentExe)
	f.startAgent()
	f.waitForReady("web", web)
	f.requireSamePIDs(supervisorExe, supervisorPIDs)
	f.requireSamePIDs(appExe, appPIDs)

	t.Log("overwrite the agent's executable, which the supervisor must not lock")
	f.killProcesses(agentExe)
	f.writeFile(agentExe, f.readBinary(agentExe)+"another build")
	f.startAgent()
	f.waitForReady("web", web)
	f.waitForNewProcess(supervisorExe, supervisorPIDs)
	f.requireSamePIDs(appExe, appPIDs)
	f.assertLogComplete(1)

	t.Log("kill the supervisor")
	f.killProcesses(supervisorExe)
	f.waitForProcessCount(supervisorExe, 1)
	f.assertLogComplete(f.waitForLineCount(1))
	f.requireSamePIDs(appExe, appPIDs)

	t.Log("stop the supervisor's service")
	supervisorPIDs = findPIDs(supervisorExe)
	testutil.RequireNoError(f, winservice.WithService("berth-keeper-"+f.getLayout().ID, func(service *mgr.Service) error {
		_, err := service.Control(svc.Stop)
		return err
	}))
	f.waitForNewProcess(supervisorExe, supervisorPIDs)
	f.waitForReady("web", web)
	f.requireSamePIDs(appExe, appPIDs)

	t.Log("one pod writes and another exits while neither the agent nor the supervisor runs")
	f.killProcesses(agentExe, supervisorExe)
	firstLine := f.waitForLineCount(1)
	_, _ = httpGet(":8080/exit/5") // the app exits without a response
	f.waitForProcessCount(appExe, 0)
	f.waitForLineCount(firstLine + 50)
	f.startAgent()
	status := f.waitForStatus("web", func(s pod.Status) bool { return s.Ready && s.Containers[0].RestartCount == 1 })
	if code := status.Containers[0].ExitCode; code == nil || *code != 5 {
		t.Errorf("expected exit code 5, got %+v", status.Containers[0])
	}
	testutil.AssertContains(f, f.runCLI("logs", "web", "--previous"), "exiting with 5")
	f.assertLogComplete(firstLine)
	f.requireSamePIDs(logwriterExe, logwriterPIDs)

	t.Log("simulate a reboot: kill every process and rename the run directory")
	oldRunDir := f.getLayout().RunDir + "-earlier"
	f.killProcesses(agentExe, supervisorExe, handleOwnerExe)
	f.waitForProcessCount(appExe, 0)
	f.waitForProcessCount(logwriterExe, 0)
	testutil.RequireNoError(f, os.Rename(f.getLayout().RunDir, oldRunDir))
	f.startAgent()
	f.waitForResponse("one")
	if _, err := os.Stat(oldRunDir); err == nil {
		t.Errorf("run directory %s of the previous boot still exists", oldRunDir)
	}
	f.removeAllPods()
}
