// Package executable finds executable files and builds their command lines for the current operating system.
package executable

import (
	"os"
	"os/exec"
	"path/filepath"
)

// Find returns the path and file info of the program at path. On Windows it tries the executable suffixes first.
func Find(path string) (found string, info os.FileInfo, err error) {
	for _, suffix := range append(listSuffixes(), "") {
		info, err = os.Stat(path + suffix)
		if !os.IsNotExist(err) {
			return path + suffix, info, err
		}
	}
	return "", nil, err
}

// SystemPath is the default PATH for Linux programs. It equals Docker's default.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// FindSystemTool looks up name in PATH and then in SystemPath, because a plugin inherits its PATH from the guest agent.
func FindSystemTool(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		return path, nil
	}
	for _, dir := range filepath.SplitList(SystemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", err
}
