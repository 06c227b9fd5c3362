package konlet

import (
	"os"
	"path/filepath"

	"berth/internal/platform/docker"
)

// FindDockerVolume returns the data directory of the Docker volume with the given name, or "" if there is none. konlet
// stored a relative hostPath in such a volume. It implements volume.Options.FindExternalVolume.
func FindDockerVolume(name string) (string, error) {
	dir := filepath.Join(docker.DataRoot(), "volumes", name, "_data")
	if _, err := os.Stat(dir); os.IsNotExist(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return dir, nil
}
