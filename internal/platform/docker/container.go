// Package docker inspects and controls the containers of the host's Docker daemon. Only the methods of Client connect to
// the daemon's socket; under systemd socket activation, that starts a stopped daemon.
package docker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"berth/internal/platform/fsutil"
)

// Container is the subset of a container's state that Berth uses. The JSON keys are those of the Engine API.
type Container struct {
	ID string `json:"ID"`
	// Name starts with a slash.
	Name    string    `json:"Name"`
	Created time.Time `json:"Created"`
	State   struct {
		// Running is also true while the container is restarting.
		Running  bool `json:"Running"`
		Pid      int  `json:"Pid"`
		ExitCode int  `json:"ExitCode"`
	} `json:"State"`
	HostConfig HostConfig `json:"HostConfig"`
	// Mounts is set by Client.ListContainers, but not by ReadStoredContainers.
	Mounts []Mount `json:"Mounts"`
}

// HostConfig holds the container settings that can be updated.
type HostConfig struct {
	RestartPolicy RestartPolicy `json:"RestartPolicy"`
}

// RestartPolicy specifies when the daemon restarts a container automatically.
type RestartPolicy struct {
	Name              string `json:"Name"`
	MaximumRetryCount int    `json:"MaximumRetryCount"`
}

// Mount is a bind mount or a volume of a container.
type Mount struct {
	// Type is "bind" or "volume". Only a volume has a Name.
	Type        string `json:"Type"`
	Name        string `json:"Name"`
	Source      string `json:"Source"`
	Destination string `json:"Destination"`
}

// IsAnonymousVolume reports whether m is an anonymous volume, which the daemon creates for an image's VOLUME.
func (m Mount) IsAnonymousVolume() bool {
	return m.Type == "volume" && len(m.Name) == 64 && strings.Trim(m.Name, "0123456789abcdef") == ""
}

func (c Container) String() string { return strings.TrimPrefix(c.Name, "/") }

// WillRestart reports whether the daemon starts the container when the daemon itself starts.
func (c Container) WillRestart() bool {
	switch c.HostConfig.RestartPolicy.Name {
	case "always":
		return true
	case "unless-stopped":
		return c.State.Running
	case "on-failure":
		return c.State.Running || c.State.ExitCode != 0
	}
	return false
}

// IsProcessAlive reports whether the container's process exists. State.Running alone is stale after a power failure.
func (c Container) IsProcessAlive() bool {
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", c.State.Pid)) // The file is missing if the process has exited.
	return c.State.Running && strings.Contains(string(cgroups), c.ID)
}

// IsInstalled reports whether the dockerd executable exists.
func IsInstalled() bool {
	_, lookPathErr := exec.LookPath("dockerd")
	_, statErr := os.Stat("/usr/bin/dockerd")
	return lookPathErr == nil || statErr == nil
}

// IsDaemonRunning reports whether the process in /run/docker.pid is dockerd.
func IsDaemonRunning() bool {
	pid, _ := os.ReadFile("/run/docker.pid") // Without a PID, the next read fails.
	name, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/comm")
	return string(name) == "dockerd\n"
}

// DataRoot returns the directory in which the daemon stores containers and volumes.
func DataRoot() string {
	type settings struct {
		DataRoot string `json:"data-root"`
	}
	// The file is optional, and the daemon does not start if it is invalid.
	config, _ := fsutil.ReadJSON[settings]("/etc/docker/daemon.json")
	return cmp.Or(config.DataRoot, "/var/lib/docker")
}

// ReadStoredContainers returns the containers whose names start with prefix, from the files in DataRoot.
func ReadStoredContainers(prefix string) ([]Container, error) {
	containersDir := filepath.Join(DataRoot(), "containers")
	entries, err := os.ReadDir(containersDir)
	if err != nil && !os.IsNotExist(err) {
		return nil, err
	}
	var found []Container
	for _, entry := range entries {
		container, err := fsutil.ReadJSON[Container](filepath.Join(containersDir, entry.Name(), "config.v2.json"))
		if err == nil && strings.HasPrefix(container.String(), prefix) {
			container.HostConfig, err = fsutil.ReadJSON[HostConfig](filepath.Join(containersDir, entry.Name(), "hostconfig.json"))
			if err == nil {
				found = append(found, container)
			}
		}
		// Like the daemon, skip a container whose files are missing or corrupt.
		_, corrupt := errors.AsType[*json.SyntaxError](err)
		if err != nil && !corrupt && !errors.Is(err, fs.ErrNotExist) && entry.IsDir() {
			return nil, err
		}
	}
	return found, nil
}
