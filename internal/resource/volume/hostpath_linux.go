package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// errMissingSocket means that an untyped hostPath is named like a socket, and does not exist. A directory at that path would
// keep the socket's server from starting.
var errMissingSocket = errors.New("socket does not exist")

// prepareHostPath checks that hostPath.Path matches hostPath.Type, and creates it if the type allows that. A missing path is a
// retryable error, because a device or socket may appear later.
func prepareHostPath(hostPath pod.HostPath) error {
	if !filepath.IsAbs(hostPath.Path) {
		return errdefs.Permanent(fmt.Errorf("hostPath %q is not absolute", hostPath.Path))
	}
	info, err := os.Stat(hostPath.Path)
	if os.IsNotExist(err) {
		if hostPath.Type == pod.HostPathAny && hostPath.IsSocket() {
			return errMissingSocket
		}
		switch hostPath.Type {
		case pod.HostPathAny, pod.HostPathDirectoryOrCreate:
			return createWithMode(hostPath.Path, 0o755, func() error { return os.MkdirAll(hostPath.Path, 0o755) })
		case pod.HostPathFileOrCreate:
			return createWithMode(hostPath.Path, 0o644, func() error { return ensureFile(hostPath.Path) })
		default:
			return fmt.Errorf("hostPath %s does not exist, and type %s does not create it", hostPath.Path, hostPath.Type)
		}
	} else if err != nil {
		return err
	}
	found := classifyFileMode(info.Mode())
	if !hostPath.AcceptsAnyType() && hostPath.Type != found && hostPath.Type != found+"OrCreate" {
		return errdefs.Permanent(fmt.Errorf("hostPath %s has type %s, not %s", hostPath.Path, found, hostPath.Type))
	}
	return nil
}

// createWithMode calls makePath and then sets the mode of path, so that it does not depend on the umask.
func createWithMode(path string, mode fs.FileMode, makePath func() error) error {
	if err := makePath(); err != nil {
		return fmt.Errorf("create hostPath: %w", err)
	}
	return os.Chmod(path, mode)
}

func ensureFile(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func classifyFileMode(mode fs.FileMode) pod.HostPathType {
	switch mode.Type() {
	case fs.ModeDir:
		return pod.HostPathDirectory
	case fs.ModeSocket:
		return pod.HostPathSocket
	case fs.ModeDevice | fs.ModeCharDevice:
		return pod.HostPathCharDevice
	case fs.ModeDevice:
		return pod.HostPathBlockDevice
	case fs.ModeNamedPipe:
		return "Pipe"
	default:
		return pod.HostPathFile
	}
}
