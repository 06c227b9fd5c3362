package supervisorapi

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"berth/internal/state/layout"
)

// UpgradesInPlace is false because Windows has no exec: on MethodUpgrade the supervisor exits, and the agent starts the
// new one.
const UpgradesInPlace = false

// GetBuildID identifies the file of the running binary.
func GetBuildID() string {
	binaryPath, err := os.Executable()
	if err != nil {
		return unknownBuildID
	}
	return ComputeBuildID(binaryPath)
}

// ComputeBuildID returns an ID that is equal for a binary and its copies. It hashes only the first 64 KiB, because the Go
// linker stores a hash of the whole program there.
func ComputeBuildID(binaryPath string) string {
	file, err := os.Open(binaryPath)
	if err != nil {
		return unknownBuildID
	}
	defer file.Close()
	hash := sha256.New()
	_, _ = io.CopyN(hash, file, 64<<10) // a short read is sufficient
	size, _ := file.Seek(0, io.SeekEnd)
	return fmt.Sprintf("%.8x-%x", hash.Sum(nil), size)
}

// ShutdownMarkerPath returns the file that the supervisor creates at system shutdown. It keeps an agent that outlives the
// supervisor from starting another one, which would launch the pods again.
func ShutdownMarkerPath(paths layout.Layout) string {
	return filepath.Join(paths.SupervisorDir(), "shutdown")
}

// GetOwnBinaryPath returns the path of the running binary.
func GetOwnBinaryPath() (string, error) { return os.Executable() }

// DetectsShutdown is true because the service manager notifies the supervisor when the machine shuts down.
func DetectsShutdown() bool { return true }

// GetProcessIDFile returns the file that has the process.ID of the latest supervisor.
func GetProcessIDFile(paths layout.Layout) string {
	return filepath.Join(paths.SupervisorDir(), "process.json")
}
