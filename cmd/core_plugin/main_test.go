//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth/internal/api/control"
	"berth/internal/metadata"
	"berth/internal/metadata/emulator"
	"berth/internal/state/eventlog"
	"berth/internal/state/layout"
	"berth/test/testutil"
	"berth/test/testutil/fakeguestagent"
	"berth/test/testutil/vm"
)

// TestMain runs the test binary as core_plugin if BERTH_TEST_AS_AGENT is set, which avoids linking a second binary.
func TestMain(m *testing.M) {
	// The agent starts the supervisor from its own binary, with a subcommand and without its environment.
	if os.Getenv("BERTH_TEST_AS_AGENT") != "" || testutil.HasSubcommand() {
		main()
		return
	}
	testutil.Main(m)
}

// fixture is an agent's command line and environment, with its own config file, state directory and metadata server.
type fixture struct {
	fakeguestagent.Options
	configPath, stateDir string
}

func newFixture(t *testing.T, config string) fixture {
	server, err := emulator.Start("127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, server.Close()) })
	testBinary, err := os.Executable()
	testutil.RequireNoError(t, err)
	dir := t.TempDir()
	t.Cleanup(func() { vm.KillProcessesOf(t, dir) })
	stateDir := filepath.Join(dir, "state")
	configPath := filepath.Join(dir, "berth.cfg")
	testutil.RequireNoError(t, os.WriteFile(configPath, []byte(config), 0o600))
	return fixture{
		configPath: configPath,
		stateDir:   stateDir,
		Binary:     testBinary,
		Args:       []string{"--config=" + configPath, "--state-dir", stateDir},
		Env:        []string{"BERTH_TEST_AS_AGENT=1", metadata.HostEnv + "=" + server.Addr()},
	}
}

func (f fixture) runBinary(t *testing.T, args ...string) (output string, exitCode int) {
	cmd := exec.CommandContext(t.Context(), f.Binary, append(args, f.Args...)...)
	cmd.Env = append(os.Environ(), f.Env...)
	combined, _ := cmd.CombinedOutput() // The caller checks the exit code.
	return string(combined), cmd.ProcessState.ExitCode()
}

func waitForStartError(t *testing.T, plugin *fakeguestagent.Plugin, expected string) {
	t.Helper()
	testutil.WaitUntil(t, time.Minute, func() error {
		if status := plugin.GetStatus(""); status.Code == 0 || !strings.Contains(status.Modules["agent"].Error, expected) {
			return fmt.Errorf("expected an agent error with %q, got %+v", expected, status)
		}
		return nil
	})
}

func TestCommandLine(t *testing.T) {
	f := newFixture(t, "")
	for _, test := range []struct {
		args           []string
		expectedCode   int
		expectedOutput string
	}{
		{[]string{"--version"}, 0, "dev"},
		{[]string{"--help"}, 0, "Usage:"},
		{nil, 2, "missing command"},
		{[]string{"rnu"}, 2, `unknown command "rnu"`},
		{[]string{"run", "--confg=x"}, 2, "confg"},
	} {
		if output, exitCode := f.runBinary(t, test.args...); exitCode != test.expectedCode || !strings.Contains(output, test.expectedOutput) {
			t.Errorf("%q: expected exit code %d and %q, got %d and %q", test.args, test.expectedCode, test.expectedOutput, exitCode, output)
		}
	}
}

func TestListModules_ShowsStageAndDisabledState(t *testing.T) {
	output, exitCode := newFixture(t, "[modules]\nprune = no\n").runBinary(t, "--listmodules")
	for _, pattern := range []string{`(?m)^state +early +\S.*[^)]$`, `(?m)^prune +late +\S.* \(off\)$`} {
		if exitCode != 0 || !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("expected exit code 0 and a match for %s, got %d and %q", pattern, exitCode, output)
		}
	}
}

func TestParseArgs_IgnoresUnknownGuestAgentFlags(t *testing.T) {
	got, err := parseArgs([]string{"--protocol=unix", "--unknown=1", "--address", "a", "--other", "x", "--config=c"})
	if expected := (options{protocol: "unix", address: "a", configPath: "c"}); err != nil || got != expected {
		t.Errorf("expected %+v, got %+v, error %v", expected, got, err)
	}
}

func TestPlugin_ReportsErrorsWithoutExiting(t *testing.T) {
	f := newFixture(t, "[trust]\nkeyrign = x\n")
	if output, exitCode := f.runBinary(t, "run"); exitCode != 1 || !strings.Contains(output, "berth.cfg:2: unknown key") {
		t.Errorf("foreground: expected exit code 1 and a config error, got %d and %q", exitCode, output)
	}
	plugin := fakeguestagent.Launch(t, f.Options)
	plugin.Start()
	waitForStartError(t, plugin, "berth.cfg:2: unknown key")
	testutil.RequireNoError(t, os.WriteFile(f.configPath+".new", nil, 0o600))
	testutil.RequireNoError(t, os.Rename(f.configPath+".new", f.configPath))
	plugin.WaitForEarlyStage()
	plugin.Stop(false)

	f.Args = append(f.Args, "--confg=x")
	plugin = fakeguestagent.Launch(t, f.Options)
	plugin.Start()
	waitForStartError(t, plugin, "confg")
}

func TestPlugin_ReplacesEarlierPlugin(t *testing.T) {
	f := newFixture(t, "")
	first := fakeguestagent.Launch(t, f.Options)
	first.Start()
	first.Start()
	first.WaitForEarlyStage()
	if module := first.GetStatus("").Modules["state"]; module.Status != "succeeded" {
		t.Errorf("expected module state to succeed, got %+v", module)
	}
	if output, exitCode := f.runBinary(t, "run"); exitCode != 1 || !strings.Contains(output, "module state") {
		t.Errorf("foreground: expected exit code 1 and an error from module state, got %d and %q", exitCode, output)
	}
	f.Protocol = "tcp"
	f.Address = "[::]:7002"
	second := fakeguestagent.Launch(t, f.Options)
	second.Start()
	second.WaitForEarlyStage()
	<-first.Exited()
}

// startForeground runs "core_plugin run" with args until the test ends. The returned channel is closed when it has exited.
func (f fixture) startForeground(t *testing.T, args ...string) <-chan struct{} {
	cmd := exec.CommandContext(t.Context(), f.Binary, slices.Concat([]string{"run"}, f.Args, args)...)
	cmd.Env = append(os.Environ(), f.Env...)
	testutil.RequireNoError(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // The process is usually killed.
	}()
	t.Cleanup(func() { <-exited })
	testutil.WaitUntil(t, time.Minute, func() error {
		_, err := control.NewClient(f.stateDir).GetReport(t.Context())
		return err
	})
	return exited
}

func TestPlugin_ReplacesFallbackAgentButNotForegroundAgent(t *testing.T) {
	withFallback, withForeground := newFixture(t, ""), newFixture(t, "")
	fallbackExited := withFallback.startForeground(t, "--fallback")
	withForeground.startForeground(t)

	plugin := fakeguestagent.Launch(t, withForeground.Options)
	plugin.Start()
	waitForStartError(t, plugin, "module state")
	select {
	case <-fallbackExited:
		t.Fatal("a plugin terminated the agent of another state directory")
	default:
	}

	plugin = fakeguestagent.Launch(t, withFallback.Options)
	plugin.Start()
	plugin.WaitForEarlyStage()
	<-fallbackExited
}

func TestPlugin_CrashIsLoggedAndStaleSocketIsReplaced(t *testing.T) {
	f := newFixture(t, "")
	plugin := fakeguestagent.Launch(t, f.Options)
	plugin.Start()
	plugin.WaitForEarlyStage()
	testutil.RequireNoError(t, plugin.Process.Signal(syscall.SIGABRT))
	<-plugin.Exited()
	if text, err := os.ReadFile(plugin.ErrorLog); err != nil || !strings.Contains(string(text), "goroutine ") {
		t.Errorf("expected a stack trace in the error log, got %q, error %v", text, err)
	}
	// The crash is reported once, although two agents follow it.
	for range 2 {
		plugin = fakeguestagent.Launch(t, plugin.Options)
		plugin.Start()
		plugin.WaitForEarlyStage()
		testutil.RequireNoError(t, plugin.Process.Signal(syscall.SIGTERM))
		<-plugin.Exited()
	}
	events, err := eventlog.List(layout.EventsDir(f.stateDir), eventlog.Filter{WarningsOnly: true})
	if err != nil || len(events) != 1 || !strings.HasPrefix(events[0].Message, "SIGABRT") {
		t.Errorf("expected one event with the stack trace, got %+v, error %v", events, err)
	}
}

func TestImports_ExcludeComputeAPIClient(t *testing.T) {
	if strings.Contains(testutil.RunShell(t, "", "go list -deps ."), "google.golang.org/api/compute") {
		t.Error("core_plugin imports the Compute API client, which would exceed its budgets for memory and startup time")
	}
}
