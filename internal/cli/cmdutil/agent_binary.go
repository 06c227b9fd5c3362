package cmdutil

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// AgentBinaryName is the file name of the agent's executable.
const AgentBinaryName = "core_plugin"

// FindAgentBinary returns the path of the agent's executable. It searches the directory of this executable, then PATH.
func FindAgentBinary() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), AgentBinaryName)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(AgentBinaryName)
	if err != nil {
		return "", fmt.Errorf("cannot find the agent: %s must be in the same directory as berth or on PATH", AgentBinaryName)
	}
	return path, nil
}
