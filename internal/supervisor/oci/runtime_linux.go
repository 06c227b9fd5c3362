package oci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/executable"
)

// FindRuntime returns the runtime at configuredPath. If that is empty, it returns crun where crun works, and otherwise runc.
// It does not execute the runtime.
func FindRuntime(_ context.Context, configuredPath string) (supervisorapi.OCIRuntime, error) {
	if os.Geteuid() != 0 {
		return supervisorapi.OCIRuntime{}, errors.New("running a container image needs root")
	}
	if configuredPath != "" {
		path, err := findExecutable(configuredPath)
		if err != nil {
			return supervisorapi.OCIRuntime{}, fmt.Errorf("[runtime] path: %w", err)
		}
		return supervisorapi.OCIRuntime{Path: path}, nil
	}
	// crun is several times faster, but does not support the hybrid cgroup layout.
	if path, err := findExecutable("crun"); err == nil && !cgroup.IsHybrid() {
		return supervisorapi.OCIRuntime{Path: path}, nil
	}
	if path, err := findExecutable("runc"); err == nil {
		return supervisorapi.OCIRuntime{Path: path}, nil
	}
	if cgroup.IsHybrid() {
		return supervisorapi.OCIRuntime{}, errors.New("no OCI runtime: install runc (crun does not work with this machine's hybrid cgroups)")
	}
	return supervisorapi.OCIRuntime{}, errors.New("no OCI runtime: install crun or runc")
}

// findExecutable searches only $PATH if it is set, so that $PATH can select the runtime. It returns an absolute path.
func findExecutable(name string) (string, error) {
	lookPath := exec.LookPath
	if os.Getenv("PATH") == "" {
		lookPath = executable.FindSystemTool
	}
	path, err := lookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
