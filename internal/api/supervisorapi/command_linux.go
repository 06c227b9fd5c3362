package supervisorapi

import (
	"fmt"
	"os"
	"path"
	"path/filepath"

	"berth/internal/state/layout"

	"github.com/coreos/go-systemd/v22/util"
	"golang.org/x/sys/unix"
)

// UpgradesInPlace is true because the supervisor handles MethodUpgrade with exec(2).
const UpgradesInPlace = true

// GetBuildID identifies the running binary by device and inode, which stays correct after its path is replaced.
func GetBuildID() string {
	var stat unix.Stat_t
	if err := unix.Stat("/proc/self/exe", &stat); err != nil {
		return unknownBuildID
	}
	return fmt.Sprint(stat.Dev, stat.Ino)
}

// UsesSystemd reports whether the supervisor runs as a systemd unit, which requires systemd and root.
func UsesSystemd() bool { return util.IsRunningSystemd() && os.Geteuid() == 0 }

// GetOwnBinaryPath returns a path that executes the running binary, even after the file has been replaced or deleted.
func GetOwnBinaryPath() (string, error) { return "/proc/self/exe", nil }

// DetectsShutdown reports whether the supervisor is told when the machine shuts down.
func DetectsShutdown() bool { return UsesSystemd() }

// GetUnreapedExitsFile returns the file in which the agent passes the wait statuses, by PID, of the children of a hung
// supervisor to the next one. The kernel discards them when it has killed the parent.
func GetUnreapedExitsFile(paths layout.Layout) string {
	return filepath.Join(paths.SupervisorDir(), "exits.json")
}

// GetSupervisorCgroup returns the supervisor's cgroup if it is not a systemd unit. Its name is not a valid attempt ID.
func GetSupervisorCgroup(paths layout.Layout) string { return path.Join(paths.CgroupPath(), "keeper") }
