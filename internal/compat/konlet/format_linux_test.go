package konlet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"berth/internal/platform/docker"
	"berth/test/testutil"
)

// TestFormat_MigrationRecord pins the record that a later version reads to resume or undo a migration.
func TestFormat_MigrationRecord(t *testing.T) {
	golden, err := os.ReadFile("testdata/migration.json")
	testutil.RequireNoError(t, err)
	stateDir := t.TempDir()
	path := filepath.Join(stateDir, "konlet-migration.json")
	testutil.RequireNoError(t, os.WriteFile(path, golden, 0o600))

	original := docker.Container{
		ID:         "c0ffee",
		Name:       "/klt-app-abcd",
		Created:    time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		HostConfig: docker.HostConfig{RestartPolicy: docker.RestartPolicy{Name: "on-failure", MaximumRetryCount: 7}},
		Mounts:     []docker.Mount{{Type: "volume", Name: "db", Source: "/var/lib/docker/volumes/db/_data", Destination: "/data"}},
	}
	original.State.Running = true
	original.State.Pid = 42
	original.State.ExitCode = 3
	actual, err := loadRecord(stateDir)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, *actual, migrationRecord{
		Phase: phaseTransferring, UnitWasActive: true, Containers: []docker.Container{original},
		UnitUnmodified: true, TransferredIDs: []string{"c0ffee"},
	})

	testutil.RequireNoError(t, os.Remove(path), actual.saveWithPhase(stateDir, phaseTransferring))
	encoded, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, string(encoded), strings.TrimSpace(string(golden)))
	testutil.AssertDeepEqual(t, []migrationPhase{phaseTransferring, phaseLaunched, phaseDone}, []migrationPhase{"moving", "launched", "done"})
}

func TestFormat_DropInPath(t *testing.T) {
	testutil.AssertDeepEqual(t, dropInPath, "/etc/systemd/system/konlet-startup.service.d/berth.conf")
}
