package supervisorapi

import (
	"time"

	"berth/internal/state/layout"
)

// The command line of the supervisor. An old supervisor builds it for its successor, so these names never change.
const (
	// Subcommand is the first argument that makes the agent's binary run as the supervisor.
	Subcommand = "keeper"

	FlagStateDir     = "state-dir"
	FlagBootID       = "boot"
	FlagUpgradeState = "handover"
)

// StarterSubcommand is the first argument that makes the agent's binary run as the starter, which starts and routes the
// runs that FindDueStart returns, and exits. Its only flag is FlagStateDir.
const StarterSubcommand = "start-pending"

// StarterTimeout limits one run of the starter.
const StarterTimeout = 2 * time.Minute

// unknownBuildID is the build ID of a binary that cannot be inspected.
const unknownBuildID = "unknown"

// BuildCommandLine returns the argv that runs binaryPath as the supervisor for paths.
func BuildCommandLine(binaryPath string, paths layout.Layout, bootID string) []string {
	return []string{binaryPath, Subcommand, "--" + FlagStateDir + "=" + paths.StateDir, "--" + FlagBootID + "=" + bootID}
}

// ServiceName returns the name of the supervisor's Windows service, and of its systemd unit without the suffix.
func ServiceName(paths layout.Layout) string { return "berth-keeper-" + paths.ID }
