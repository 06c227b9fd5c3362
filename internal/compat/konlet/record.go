package konlet

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"berth/internal/platform/docker"
	"berth/internal/platform/fsutil"
)

// migrationRecord is the persistent state of a migration. It exists from the first change until the last step of Undo.
type migrationRecord struct {
	Phase migrationPhase `json:"stage"`
	// UnitWasActive and Containers describe the state before the migration.
	UnitWasActive bool               `json:"unitActive"`
	Containers    []docker.Container `json:"containers"`
	// UnitUnmodified is true if only ResolveConflict has run, which does not disable konlet's unit.
	UnitUnmodified bool `json:"unitUntouched,omitempty"`
	// TransferredIDs lists the containers whose data needs no further copying.
	TransferredIDs []string `json:"moved"`
}

type migrationPhase string

const (
	// phaseTransferring blocks Berth's pod while containers are stopped and their data is copied.
	phaseTransferring migrationPhase = "moving"
	// phaseLaunched allows the pod to run. phaseDone follows once the pod is proven.
	phaseLaunched migrationPhase = "launched"
	phaseDone     migrationPhase = "done"
)

func recordPath(stateDir string) string { return filepath.Join(stateDir, "konlet-migration.json") }

// loadRecord returns the migration record, or nil if there is none.
func loadRecord(stateDir string) (*migrationRecord, error) {
	record, err := fsutil.ReadJSON[*migrationRecord](recordPath(stateDir))
	if os.IsNotExist(err) {
		return nil, nil
	}
	return record, err
}

func (r *migrationRecord) hasContainer(container docker.Container) bool {
	return slices.ContainsFunc(r.Containers, func(old docker.Container) bool { return old.ID == container.ID })
}

func (r *migrationRecord) saveWithPhase(stateDir string, phase migrationPhase) error {
	r.Phase = phase
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return fsutil.WriteFileDurable(recordPath(stateDir), data, 0o600)
}
