//go:build windows && wine

package windows

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
	"golang.org/x/sys/windows/svc/mgr"

	"berth/internal/agent/install"
	"berth/internal/platform/winservice"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakeguestagent"
)

const (
	guestAgentService = "GCEAgentManager"
	guestAgentExe     = "guest-agent.exe"
)

func (f *fixture) runServiceCommand(subcommand string) string {
	f.Helper()
	return f.mustRunProgram(filepath.Join(f.dir, agentExe), append([]string{"service", subcommand}, f.getAgentFlags()...)...)
}

func (f *fixture) waitForServiceRemoval(name string) {
	f.Helper()
	f.waitUntil(func() error {
		err := winservice.WithService(name, func(*mgr.Service) error { return nil })
		if !errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
			return errors.Join(err, fmt.Errorf("service %s still exists", name))
		}
		return nil
	})
}

func TestInstall_AsService(t *testing.T) {
	f := newFixture(t, nil)
	web := f.setManifest("web", f.formatServerManifest("-body=one"))
	testutil.AssertContains(f, f.runServiceCommand("install"), "running as a service")
	f.waitForReady("web", web)
	appPIDs := findPIDs(appExe)

	source, err := registry.OpenKey(registry.LOCAL_MACHINE, `SYSTEM\CurrentControlSet\Services\EventLog\Application\berth`, registry.READ)
	testutil.RequireNoError(f, err)
	testutil.RequireNoError(f, source.Close())

	f.runServiceCommand("stop")
	f.waitForProcessCount(agentExe, 0)
	f.waitForResponse("one")
	f.runServiceCommand("start")
	f.waitForReady("web", web)

	supervisorPIDs := findPIDs(supervisorExe)
	f.replaceAgent()
	// Reinstall while a handle to the service is open, as it is in the Services console.
	testutil.RequireNoError(f, winservice.WithService(install.ServiceName, func(*mgr.Service) error {
		f.runServiceCommand("install")
		return nil
	}))
	f.waitForReady("web", web)
	f.requireSamePIDs(appExe, appPIDs)
	f.waitForNewProcess(supervisorExe, supervisorPIDs)

	f.runServiceCommand("uninstall")
	for _, name := range []string{appExe, handleOwnerExe, supervisorExe, agentExe} {
		f.waitForProcessCount(name, 0)
	}
	f.waitForServiceRemoval(install.ServiceName)
	f.waitForServiceRemoval("berth-keeper-" + f.getLayout().ID)
}

func TestInstall_AsPlugin(t *testing.T) {
	f := newFixture(t, nil)
	web := f.setManifest("web", f.formatServerManifest("-body=one"))
	// The fake guest agent service is idle, so the test launches the plugin itself.
	plugins := filepath.Join(os.Getenv("ProgramFiles"), `Google\Compute Engine\agent`)
	defer os.RemoveAll(plugins)
	testutil.RequireNoError(f, os.MkdirAll(filepath.Join(plugins, "Core"), 0o700))
	testutil.RequireNoError(f, os.WriteFile(filepath.Join(plugins, `Core\manifest.binpb`), nil, 0o600))
	testutil.RequireNoError(f, winservice.WithManager(func(manager *mgr.Mgr) error {
		program := f.writeFile(guestAgentExe, f.readBinary(logwriterExe))
		service, err := manager.CreateService(guestAgentService, program, mgr.Config{StartType: mgr.StartAutomatic}, "serve")
		testutil.RequireNoError(f, err)
		return errors.Join(service.Start(), service.Close())
	}))
	defer func() {
		testutil.RequireNoError(f, winservice.WithService(guestAgentService, (*mgr.Service).Delete))
		f.killProcesses(guestAgentExe)
	}()
	guestAgent := f.waitForProcessCount(guestAgentExe, 1)

	var installerOutput bytes.Buffer
	installer := exec.Command(filepath.Join(f.dir, agentExe), append([]string{"service", "install"}, f.getAgentFlags()...)...)
	installer.Stdout = &installerOutput
	installer.Stderr = &installerOutput
	testutil.RequireNoError(f, installer.Start())
	f.waitForNewProcess(guestAgentExe, guestAgent)
	manifest := filepath.Join(plugins, `Berth\manifest.binpb`)
	f.waitForFileContent(manifest, installer.Path)
	launch := func() *fakeguestagent.Plugin {
		options := fakeguestagent.Options{Binary: installer.Path, Args: f.getAgentFlags(), Protocol: "tcp", Address: "127.0.0.1:8070"}
		plugin := fakeguestagent.Launch(t, options)
		plugin.Start()
		plugin.WaitForEarlyStage()
		f.waitForReady("web", web)
		status := plugin.GetStatus("")
		if status.Code != 0 || status.Pods["web"].Phase != pod.PhaseRunning {
			t.Errorf("expected code 0 and a running pod in the plugin status, got %+v", status)
		}
		for _, module := range status.Modules {
			if module.Error != "" {
				t.Errorf("expected no module error, got %+v", module)
			}
		}
		return plugin
	}
	plugin := launch()
	testutil.RequireNoError(f, installer.Wait())
	testutil.AssertContains(f, installerOutput.String(), "running as a plugin")
	f.waitForServiceRemoval(install.ServiceName)
	appPIDs := findPIDs(appExe)
	plugin.Stop(true)
	f.waitForReady("web", web) // Only the fallback service can have started this agent.
	plugin = launch()
	f.requireSamePIDs(appExe, appPIDs)

	f.runServiceCommand("uninstall")
	<-plugin.Exited()
	f.waitForServiceRemoval(install.ServiceName + "-fallback")
	f.waitForProcessCount(appExe, 0)
	f.waitForProcessCount(guestAgentExe, 1)
	if _, err := os.Stat(manifest); err == nil {
		t.Errorf("plugin manifest %s still exists after uninstall", manifest)
	}
}
