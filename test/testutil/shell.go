package testutil

import (
	"os/exec"
	"strings"
	"testing"
)

// RunShell runs script with sh -e in dir, with args as $1 and so on, and returns its combined output after NormalizeSpace.
// It stops the test if the script fails. An empty dir is the working directory.
func RunShell(t testing.TB, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return NormalizeSpace(string(output))
}

// NormalizeSpace trims text and replaces each run of white space with one space.
func NormalizeSpace(text string) string { return strings.Join(strings.Fields(text), " ") }
