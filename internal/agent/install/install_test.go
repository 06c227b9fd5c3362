package install

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/platform/localsock"
	"berth/internal/platform/version"
)

// writeFile creates the file and its parent directories, and returns path.
func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEncodeManifest(t *testing.T) {
	const expected = "\x12\x12" + "\x0a\x05Berth" + "\x12\x01r" + "\x22\x02/b" + "\x2a\x02-a" +
		"\x1a\x0c" + "\x32\x02\x08\x05" + "\x38\x03" + "\x42\x02\x08\x0a" + "\x68\x01"
	if got := string(encodeManifest("/b", "r", []string{"-a"})); got != expected {
		t.Errorf("expected %q, got %q", expected, got)
	}
}

func TestComputeRevision_DependsOnBinaryAndFlags(t *testing.T) {
	const maxPluginIDLength = 46
	installation := Installation{Binary: writeFile(t, filepath.Join(t.TempDir(), "core_plugin"), "one")}
	previousRevisions := map[string]bool{}
	for _, applyChange := range []func(){
		func() {},
		func() { writeFile(t, installation.Binary, "two") },
		func() { installation.Flags.Config = "/c" },
	} {
		applyChange()
		revision, err := installation.computeRevision()
		if err != nil || previousRevisions[revision] || len(pluginName+"_"+revision) > maxPluginIDLength {
			t.Errorf("expected a short revision that is not in %v, got %q, error %v", previousRevisions, revision, err)
		}
		previousRevisions[revision] = true
	}
}

func TestGuestAgent_ApplyConfig(t *testing.T) {
	defaults := guestAgent{pluginDir: "plugins", stateDir: "state"}
	configPath := filepath.Join(t.TempDir(), "instance_configs.cfg")
	assertConfig := func(expected guestAgent) {
		t.Helper()
		if got, err := defaults.applyConfig(configPath); got != expected || err != nil {
			t.Errorf("expected %+v, got %+v, error %v", expected, got, err)
		}
	}
	assertConfig(guestAgent{pluginDir: "plugins", stateDir: "state", localPluginsEnabled: true})
	writeFile(t, configPath+".distro", "[Core]\nenable_local_plugins = false\n[PluginConfig]\nstate_dir = /s\n")
	assertConfig(guestAgent{pluginDir: "plugins", stateDir: "/s", localPluginsEnabled: false})
	writeFile(t, configPath, "\ufeff[core]\r\nEnable_Local_Plugins = True\r\n[PLUGINCONFIG]\r\nlocal_plugin_dir = \"/p\"\r\n")
	assertConfig(guestAgent{pluginDir: "/p", stateDir: "/s", localPluginsEnabled: true})
}

func TestGuestAgent_HasOtherPlugins(t *testing.T) {
	agent := guestAgent{pluginDir: t.TempDir()}
	writeFile(t, agent.manifestPath(), "")
	if agent.hasOtherPlugins() {
		t.Error("expected false with only Berth's manifest")
	}
	writeFile(t, filepath.Join(agent.pluginDir, "GuestAgentCorePlugin", manifestFileName), "")
	if !agent.hasOtherPlugins() {
		t.Error("expected true with the guest agent's own manifest")
	}
}

func TestLoad_PreservesSavedFlags(t *testing.T) {
	dir := t.TempDir()
	binaryPath := writeFile(t, filepath.Join(dir, "core_plugin"), "")
	flags := Flags{Config: filepath.Join(dir, "c"), StateDir: filepath.Join(dir, "s")}
	installation, err := Load(binaryPath, flags, io.Discard)
	if err == nil {
		err = installation.saveFlags()
	}
	if err != nil {
		t.Fatal(err)
	}
	if upgraded, err := Load(binaryPath, Flags{}, io.Discard); err != nil || upgraded.Flags != flags {
		t.Errorf("expected %+v, got %+v, error %v", flags, upgraded.Flags, err)
	}
	if _, err := Load(binaryPath, Flags{StateDir: dir}, io.Discard); err == nil || !strings.Contains(err.Error(), "would be orphaned") {
		t.Errorf("expected an error for a different state directory, got %v", err)
	}
}

func TestParseAgentArgs(t *testing.T) {
	for commandLine, expected := range map[string]struct {
		mode     agentMode
		stateDir string
	}{
		"run":                                  {modeRun, ""},
		"--config run -state-dir /s run":       {modeRun, "/s"},
		"run --fallback --state-dir=/s":        {modeFallback, "/s"},
		"--state-dir=/s --protocol=unix --new": {modePlugin, "/s"},
		"--protocol tcp --address a extra":     {modePlugin, ""},
		supervisorapi.Subcommand + " run":      {modeNotAgent, ""},
		"service install --state-dir /s":       {modeNotAgent, ""},
		"--version":                            {modeNotAgent, ""},
	} {
		if mode, stateDir := parseAgentArgs(strings.Fields(commandLine)); mode != expected.mode || stateDir != expected.stateDir {
			t.Errorf("%s: expected %v, got {%v %s}", commandLine, expected, mode, stateDir)
		}
	}
}

func FuzzDecodeEntryPoint(f *testing.F) {
	f.Add("/opt/libexec/berth/core_plugin")
	f.Add("\x12\x7f\x22")
	f.Fuzz(func(t *testing.T, text string) {
		if got := decodeEntryPoint([]byte(text)); !strings.Contains(text, got) {
			t.Errorf("expected a part of the manifest %q, got %q", text, got)
		}
		if got := decodeEntryPoint(encodeManifest(text, "r", []string{"-a"})); got != text {
			t.Errorf("expected %q, got %q", text, got)
		}
	})
}

func TestGetRequiredMount(t *testing.T) {
	installed := Flags{StateDir: t.TempDir(), StateMount: "/mnt/state"}
	if got := GetRequiredMount(installed, installed.StateDir); got != installed.StateMount {
		t.Errorf("empty state directory: expected %s, got %q", installed.StateMount, got)
	}
	if got := GetRequiredMount(installed, t.TempDir()); got != "" {
		t.Errorf("another state directory: expected no mount, got %q", got)
	}
	writeFile(t, filepath.Join(installed.StateDir, "pods", "web.json"), "")
	if got := GetRequiredMount(installed, installed.StateDir); got != "" {
		t.Errorf("moved state: expected no mount, got %q", got)
	}
}

func TestWaitForAgent_IgnoresAgentOfAnotherVersion(t *testing.T) {
	installation := Installation{Flags: Flags{StateDir: t.TempDir()}, Output: io.Discard}
	listener, err := localsock.Listen(installation.Flags.StateDir, control.SocketName)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	pendingVersions := make(chan string, 3)
	for _, agentVersion := range []string{"0.0.1", "0.0.1", version.String()} {
		pendingVersions <- agentVersion
	}
	go func() {
		for len(pendingVersions) > 0 {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = bufio.NewReader(conn).ReadString('\n') // After a failed read, the client retries.
			fmt.Fprintf(conn, `{"report":{"version":%q}}`, <-pendingVersions)
			conn.Close()
		}
	}()
	if err := installation.waitForAgent(t.Context()); err != nil || len(pendingVersions) != 0 {
		t.Errorf("expected success after the last response, got error %v with %d responses left", err, len(pendingVersions))
	}
}
