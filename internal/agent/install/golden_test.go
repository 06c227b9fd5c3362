package install

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// TestGolden_FlagsFile pins installed.json, which an upgrade reads from the previous version's installation.
func TestGolden_FlagsFile(t *testing.T) {
	golden, err := os.ReadFile("testdata/installed.json")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	flagsPath := writeFile(t, filepath.Join(dir, "installed.json"), string(golden))
	installation, err := Load(writeFile(t, filepath.Join(dir, "core_plugin"), ""), Flags{}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	expectedArgs := []string{"--config=/etc/berth.cfg", "--state-dir=/srv/berth"}
	if got := formatArgs(installation.Flags); !slices.Equal(got, expectedArgs) {
		t.Errorf("arguments: expected %q, got %q", expectedArgs, got)
	}

	writeFile(t, flagsPath, "")
	if err := installation.saveFlags(); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(flagsPath); err != nil || string(got) != string(golden) {
		t.Errorf("installed.json: expected %s, got %s, error %v", golden, got, err)
	}
}

// TestGolden_RegisteredNames pins the names by which an upgrade finds the previous version's service or plugin.
func TestGolden_RegisteredNames(t *testing.T) {
	if ServiceName != "berth" {
		t.Errorf("service name: expected berth, got %s", ServiceName)
	}
	expected := filepath.Join("plugins", "Berth", "manifest.binpb")
	if got := (guestAgent{pluginDir: "plugins"}).manifestPath(); got != expected {
		t.Errorf("plugin manifest path: expected %s, got %s", expected, got)
	}
}
