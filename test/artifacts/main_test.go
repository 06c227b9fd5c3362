//go:build linux

// Package artifacts tests artifact pods, p2 manifests, hooks and signed deploys through the built binaries.
package artifacts

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil/archive"
	"berth/test/testutil/vm"
)

func TestMain(m *testing.M) { vm.Main(m) }

// podUser exists on every Linux system, and differs from the user that runs the log and finish commands.
const podUser = "daemon"

// fixture is a VM with a journal: a file to which hooks and scripts append one line per action.
type fixture struct {
	*vm.VM
	journal string
	// checkedLineCount is the number of journal lines that expectJournal has consumed.
	checkedLineCount int
}

func runWithFixture(t *testing.T, body func(f *fixture)) {
	t.Helper()
	vm.Run(t, func(v *vm.VM) {
		f := &fixture{VM: v}
		f.journal = f.writeFile("journal", "", 0o666)
		body(f)
	})
}

func (f *fixture) getPath(name string) string { return filepath.Join(f.Dir, name) }

func (f *fixture) writeFile(name, text string, mode os.FileMode) string {
	f.T.Helper()
	path := f.getPath(name)
	f.RequireNoError(os.MkdirAll(filepath.Dir(path), 0o755))
	f.RequireNoError(os.WriteFile(path+".new", []byte(text), mode))
	f.RequireNoError(os.Chmod(path+".new", mode))
	f.RequireNoError(os.Rename(path+".new", path))
	return path
}

// buildScript returns a shell script with body, in which the function `record` appends a line to the journal.
func (f *fixture) buildScript(body string) string {
	return fmt.Sprintf("#!/bin/sh\nrecord() { echo \"$*\" >>%s; }\n%s\n", f.journal, body)
}

// installJournalHook installs a required hook that records each event in the journal, and fails while the file fail/EVENT
// exists. The file fail/EVENT.once makes it fail one time.
func (f *fixture) installJournalHook() {
	body := `record $HOOK_EVENT; echo "hook received $HOOK_EVENT"; marker=` + f.getPath("fail") + `/$HOOK_EVENT
		! [ -e $marker ] && ! /bin/rm $marker.once 2>/dev/null`
	f.writeFile("hooks/10-log", f.buildScript(body), 0o755)
	f.Config += "[hooks]\ndirectory = hooks\nrequired = 10-log\n"
}

// buildTar returns a tar archive of scripts, which maps paths to script bodies.
func (f *fixture) buildTar(scripts map[string]string) []byte {
	var entries []archive.Entry
	for _, name := range slices.Sorted(maps.Keys(scripts)) {
		entries = append(entries, archive.File(name, f.buildScript(scripts[name])))
	}
	return archive.Tar(entries...)
}

// writeArchive writes the result of buildTar to name.tar, and returns its path.
func (f *fixture) writeArchive(name string, scripts map[string]string) string {
	return f.writeFile(name+".tar", string(f.buildTar(scripts)), 0o644)
}

// buildIdleScript returns a script suffix that sleeps forever, with marker in its command line.
func buildIdleScript(marker string) string {
	return "\nexec sh -c 'while :; do sleep 600; done' " + marker
}

// newP2Manifest returns a p2 manifest with one hoist launchable. extraFields are added to the launchable, in YAML flow
// style.
func newP2Manifest(location, extraFields string) string {
	return fmt.Sprintf(`id: shop
run_as: %s
metadata: {annotations: {berth/deletion-grace: 0s}}
launchables:
  web: {launchable_type: hoist, location: %q, %s}
`, podUser, location, extraFields)
}

// newPodManifest returns a Pod with one artifact container. extraFields are added to the container, in YAML flow style.
func newPodManifest(url string, archive []byte, extraFields string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {annotations: {berth/deletion-grace: 0s}}
spec:
  containers: [{name: app, artifact: {url: %q, sha256: "%x"}, command: [bin/launch], %s}]
`, url, sha256.Sum256(archive), extraFields)
}

func (f *fixture) readFile(path string) string {
	f.T.Helper()
	text, err := os.ReadFile(path)
	f.RequireNoError(err)
	return string(text)
}

// expectJournal waits for the next journal lines and asserts that they match steps. Lines joined by " & " in one step may
// occur in any order.
func (f *fixture) expectJournal(steps ...string) {
	f.T.Helper()
	for _, step := range steps {
		expected := slices.Sorted(strings.SplitSeq(step, " & "))
		var lines []string
		f.WaitUntil(func() error {
			lines = strings.Split(f.readFile(f.journal), "\n")
			if len(lines) <= f.checkedLineCount+len(expected) {
				return fmt.Errorf("%q not found after %d lines of %q", step, f.checkedLineCount, lines)
			}
			return nil
		})
		if got := slices.Sorted(slices.Values(lines[f.checkedLineCount : f.checkedLineCount+len(expected)])); !slices.Equal(got, expected) {
			f.T.Fatalf("journal: got %q, expected %q, after %d lines of %q", got, expected, f.checkedLineCount, lines)
		}
		f.checkedLineCount += len(expected)
	}
}

// waitForFileContent waits until the file at path contains expected.
func (f *fixture) waitForFileContent(path, expected string) {
	f.T.Helper()
	f.WaitUntil(func() error {
		if text, _ := os.ReadFile(path); !strings.Contains(string(text), expected) {
			return fmt.Errorf("%q not found in %s:\n%s", expected, path, text[max(0, len(text)-2000):])
		}
		return nil
	})
}

// waitForEvent waits until the output of `berth events` for the pod contains expected, and returns that output.
func (f *fixture) waitForEvent(name pod.Name, expected string) (events string) {
	f.T.Helper()
	f.WaitUntil(func() error {
		events, _ = f.TryBerth("events", string(name))
		if !strings.Contains(events, expected) {
			return fmt.Errorf("%q not found in the events:\n%s", expected, events)
		}
		return nil
	})
	return events
}

func (f *fixture) waitForSingleProcess(text string) int {
	f.T.Helper()
	return f.WaitForProcesses(text, 1)[0]
}

// upgradeSupervisor restarts the agent from a copy of its binary, which makes the supervisor re-execute itself.
func (f *fixture) upgradeSupervisor() {
	f.KillAgent()
	f.Binary = f.writeFile("core_plugin", f.readFile(f.Binary), 0o755)
	f.StartAgent()
}

func (f *fixture) getHomePath(name string, rel ...string) string {
	return filepath.Join(f.Layout().HomesDir(), name, filepath.Join(rel...))
}

func (f *fixture) listInstalls() []string {
	dirs, _ := filepath.Glob(filepath.Join(f.Layout().ArtifactsDir(), "[^.]*")) // the pattern is well formed
	return dirs
}

func fileExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
