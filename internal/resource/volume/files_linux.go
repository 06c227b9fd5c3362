package volume

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// prepareFiles writes a Files volume to a dedicated tmpfs, so that its contents stay in memory even if RunDir is on disk.
func (m *Manager) prepareFiles(req MountRequest, volume pod.Volume) (string, error) {
	dir := filepath.Join(m.subdirectoryPath(req.Run, subdirFiles), hashFileName(volume.Name))
	mounted, err := ensureMountPoint(dir)
	if err == nil && !mounted {
		const flags = unix.MS_NOSUID | unix.MS_NODEV
		err = mountFilesystem(tmpfsSource, dir, "tmpfs", flags, "mode=700,noswap")
		if errors.Is(err, unix.EINVAL) { // noswap requires Linux 6.4.
			err = mountFilesystem(tmpfsSource, dir, "tmpfs", flags, "mode=700")
		}
	}
	if err != nil {
		return "", err
	}
	return populateAtomically(dir, func(dir string) error {
		for _, item := range volume.Files.Items {
			for name, data := range resolveFileContents(req, item) {
				if err := writeFile(dir, name, data, item, req.Spec.FSGroup); err != nil {
					return err
				}
			}
		}
		return setModeAndGroup(dir, 0o755, req.Spec.FSGroup)
	})
}

// makeNestedMountPoints creates the mount points that are inside a Files volume or a recursively read-only mount, because
// the runtime cannot create them there. binds must be sorted with parents before their children.
func (m *Manager) makeNestedMountPoints(req MountRequest, binds []BindMount) error {
	for i, child := range binds {
		for _, parent := range slices.Backward(binds[:i]) {
			if !pod.IsPathWithin(child.Destination, parent.Destination) {
				continue
			}
			if parent.ReadOnly && pod.IsPathWithin(parent.Source, m.subdirectoryPath(req.Run, subdirFiles)) {
				mountPoint := filepath.Join(parent.Source, strings.TrimPrefix(child.Destination, parent.Destination))
				if err := makeMountPoint(mountPoint, child.Source); err != nil {
					return fmt.Errorf("mount %s inside %s: %w", child.Destination, parent.Destination, err)
				}
			} else if parent.RecursiveReadOnly {
				makeMountPointBeneath(parent.Source, strings.TrimPrefix(child.Destination, parent.Destination), child.Source)
			}
			break
		}
	}
	return nil
}

// makeMountPoint creates mountPath and its parents. mountPath is a file if source is a file, and a directory otherwise.
func makeMountPoint(mountPath, source string) error {
	var err error
	if parent := filepath.Dir(mountPath); !isDir(parent) {
		err = makeMountPoint(parent, "")
	}
	switch _, statErr := os.Stat(source); {
	case err != nil:
		return err
	case statErr == nil && !isDir(source):
		return ensureFile(mountPath)
	}
	return errors.Join(os.MkdirAll(mountPath, 0o755), os.Chmod(mountPath, 0o755))
}

// makeMountPointBeneath creates a mount point for source at mountPath in dir, which other containers can modify. The runtime
// reports the error if that fails and the mount point does not exist.
func makeMountPointBeneath(dir, mountPath, source string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer root.Close()
	name := filepath.Join(".", mountPath)
	if _, err := root.Lstat(name); !os.IsNotExist(err) {
		return
	}
	if info, err := os.Stat(source); err != nil || info.IsDir() {
		_ = root.MkdirAll(name, 0o755)
	} else if root.MkdirAll(filepath.Dir(name), 0o755) == nil {
		if file, err := root.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o644); err == nil {
			_ = file.Close()
		}
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// resolveFileContents returns the file contents of item by relative path. A missing optional secret yields no files.
func resolveFileContents(req MountRequest, item pod.File) map[string][]byte {
	switch {
	case item.Secret != nil:
		files := map[string][]byte{}
		for key, value := range req.GetSecret(*item.Secret) {
			name := item.Path
			if name == "" {
				name = key
			} else if item.Secret.Key == "" {
				name += "/" + key
			}
			files[name] = []byte(value)
		}
		return files
	case item.FieldRef != "":
		value, _ := req.DownwardAPIValues.Lookup(item.FieldRef, item.Divisor)
		return map[string][]byte{item.Path: []byte(value)}
	default:
		return map[string][]byte{item.Path: item.Data}
	}
}

// writeFile creates the file or directory name below dir, with the mode and owner of item. Only this function has written to dir,
// so dir contains no symlinks.
func writeFile(dir, name string, data []byte, item pod.File, group *uint32) error {
	if !filepath.IsLocal(name) {
		return errdefs.Permanent(fmt.Errorf("file %q must have a relative path inside the volume", name))
	}
	file := filepath.Join(dir, name)
	err := os.MkdirAll(filepath.Dir(file), 0o700)
	if err == nil && item.Mode.IsDir() {
		err = os.MkdirAll(file, 0o700)
	} else if err == nil {
		err = os.WriteFile(file, data, 0o600)
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EISDIR) {
		return errdefs.Permanent(fmt.Errorf("file %q: a path is used as both a file and a directory", name))
	} else if err != nil {
		return err
	}
	for parent := filepath.Dir(file); parent != dir && file != dir; parent = filepath.Dir(parent) {
		err = errors.Join(err, setModeAndGroup(parent, 0o755, group))
	}
	mode := item.Mode.Perm()
	if group != nil {
		mode |= 0o440
	}
	return errors.Join(err, os.Chown(file, int(item.UID), int(*cmp.Or(group, &item.GID))), os.Chmod(file, mode))
}
