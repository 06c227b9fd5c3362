package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
)

const upgradeStateFileName = "handover.json"

// upgradeState is the in-memory state that a supervisor passes to the binary that it execs. Its format must not change.
type upgradeState struct {
	// WaitStatuses maps the PID of each reaped child whose exit is not yet recorded to its wait status.
	WaitStatuses map[int]int `json:"exits"`
	// FDs maps the name of each FIFO and terminal to a descriptor that stays open across exec.
	FDs map[string]int `json:"files"`
}

// readUpgradeState returns an empty state if path is empty.
func readUpgradeState(path string) (upgradeState, error) {
	if path == "" {
		return upgradeState{}, nil
	}
	return fsutil.ReadJSON[upgradeState](path)
}

// upgradeBinary execs binaryPath, and returns only on failure. The PID stays the same, so pod processes remain children of
// the supervisor. The FIFOs stay open, which preserves the output of a process that exits during the upgrade.
func (s *server) upgradeBinary(binaryPath string) error {
	resumeCopying := s.stdioPool.Pause()
	defer resumeCopying()
	waitStatuses, resumeReaping := s.reaper.Freeze()
	defer resumeReaping()
	state := upgradeState{WaitStatuses: waitStatuses, FDs: s.stdioPool.DuplicateFDs()}
	stateFile := filepath.Join(s.paths.SupervisorDir(), upgradeStateFileName)
	err := fsutil.ReplaceJSON(stateFile, state)
	if err == nil {
		argv := append(supervisorapi.BuildCommandLine(binaryPath, s.paths, s.bootID), "--"+supervisorapi.FlagUpgradeState+"="+stateFile)
		err = syscall.Exec(binaryPath, argv, os.Environ())
	}
	for _, fd := range state.FDs {
		_ = unix.Close(fd)
	}
	return fmt.Errorf("upgrade the supervisor to %s: %w", binaryPath, err)
}
