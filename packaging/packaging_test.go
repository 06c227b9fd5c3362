package packaging

import (
	"os"
	"strings"
	"testing"
)

func TestComposeScript_PreservesUserScript(t *testing.T) {
	data, err := os.ReadFile("testdata/first-startup-script.sh")
	if err != nil {
		t.Fatal(err)
	}
	first := string(data)
	const python = "#!/usr/bin/python3\nprint(1)"
	for name, test := range map[string]struct{ existing, expectedUserScript string }{
		"empty":                       {"", ""},
		"user's script":               {python, python},
		"trimmed installer":           {strings.TrimSpace(linuxInstaller), ""},
		"another version":             {strings.Replace(linuxInstaller, "retry_timeout=600", "retry_timeout=60", 1) + python, python},
		"first version":               {first, ""},
		"first version with commands": {first + "echo a\n", "set -euo pipefail\necho a\n"},
	} {
		got, err := Linux.ComposeScript(test.existing)
		if err != nil || got != linuxInstaller+test.expectedUserScript {
			t.Errorf("%s: expected the installer and %q, got %q, error %v",
				name, test.expectedUserScript, strings.TrimPrefix(got, linuxInstaller), err)
		}
	}
	if _, err := Linux.ComposeScript(strings.Replace(first, "set -euo", "mount /data\nset -euo", 1)); err == nil {
		t.Error("expected an error for an edited installer, whose added commands would be lost")
	}
	for _, script := range []string{"using namespace System.IO\n", "# Comment\r\n<# Help #>\n[CmdletBinding()] param()"} {
		if _, err := Windows.ComposeScript(script); err == nil {
			t.Errorf("%q: expected an error for a script that must begin a file", script)
		}
	}
}

func FuzzComposeScript_IsIdempotent(f *testing.F) {
	for _, seed := range []string{"", "\n\necho a", "\r\n", installerFooter, windowsInstaller + "dir"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, existing string) {
		for _, platform := range []Platform{Linux, Windows} {
			once, err := platform.ComposeScript(existing)
			if err != nil {
				continue
			}
			if twice, err := platform.ComposeScript(once); err != nil || twice != once {
				t.Errorf("%s: the second call changed the script for %q, error %v", platform, existing, err)
			}
		}
	})
}

func TestStripPackageURL(t *testing.T) {
	for value, expected := range map[string]string{
		FormatPackageURL("b", "ab"):     "gs://b/berth/ab/SHA256SUMS",
		"\nhttps://h/a.deb?signature=1": "https://h/a.deb",
		"gs://b/a.deb\r\n":              "gs://b/a.deb",
	} {
		if got := StripPackageURL(value); got != expected {
			t.Errorf("%q: expected %q, got %q", value, expected, got)
		}
	}
}
