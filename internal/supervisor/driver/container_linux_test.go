package driver

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

// newTestDriver returns a driver that uses no cgroup, and the ID of an attempt.
func newTestDriver(t *testing.T) (d *containerDriver, attemptID string) {
	dir := t.TempDir()
	return &containerDriver{
		host: &Host{logger: slog.New(slog.DiscardHandler), paths: layout.Layout{StateDir: dir, RunDir: dir}},
		spec: &supervisorapi.ImageTask{ConfigPath: filepath.Join(dir, "app.json")}, runDir: dir,
	}, supervisorapi.FormatAttemptID(pod.RunID{Pod: "web", RunNumber: 1}, "app", 0)
}

// blockedProcess is a killed process that never exits.
type blockedProcess struct {
	Process
	t *testing.T
}

func (blockedProcess) HasExited() bool { return false }

func (p blockedProcess) Wait() process.ExitStatus {
	p.t.Error("Wait was called for a process that never exits")
	return process.ExitStatus{}
}

func TestKillRemaining_DoesNotWaitForABlockedProcess(t *testing.T) {
	d, attemptID := newTestDriver(t)
	testutil.AssertEqual(t, "OOM kill", d.KillRemaining(attemptID, blockedProcess{t: t}), 0)
}

func TestContainerDriver_UsesTheBackupOfADamagedConfig(t *testing.T) {
	for name, damageFile := range map[string]func(path string) error{
		"deleted": os.Remove, "truncated": func(path string) error { return os.Truncate(path, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			d, attemptID := newTestDriver(t)
			config := specs.Spec{Hostname: "web", Process: &specs.Process{}, Linux: &specs.Linux{}}
			testutil.RequireNoError(t, fsutil.ReplaceJSONWithBackup(d.spec.ConfigPath, config), damageFile(d.spec.ConfigPath))
			testutil.RequireNoError(t, d.writeBundle(attemptID, testutil.MustGet(d.readConfig())))
			written := testutil.MustGet(fsutil.ReadJSON[specs.Spec](filepath.Join(d.getBundleDir(attemptID), "config.json")))
			testutil.AssertEqual(t, "hostname", written.Hostname, "web")
			_, err := d.BuildExecCommand(attemptID, []string{"true"}, false)
			testutil.RequireNoError(t, err)
		})
	}
}
