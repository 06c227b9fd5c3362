package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"berth/internal/resource/network/names"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// addDockerFiles creates the files that Docker adds to an image, in the root filesystem at rootDir. It does so once per writable
// layer, so the container's own changes to them survive a restart.
func (d *containerDriver) addDockerFiles(rootDir string) error {
	if !d.spec.EmulateDocker {
		return nil
	}
	markerPath := d.spec.ConfigPath + ".docker"
	if _, err := os.Stat(markerPath); err == nil && d.spec.PreserveWritableLayer {
		return nil
	}
	root, err := os.OpenRoot(rootDir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := writeDockerFiles(root); err != nil {
		return fmt.Errorf("add Docker's files to the image: %w", err)
	}
	return os.WriteFile(markerPath, nil, 0o600)
}

// writeDockerFiles replaces the image's own files, so that a mount at /etc/resolv.conf, for example, follows no symbolic link.
func writeDockerFiles(root *os.Root) error {
	if info, err := root.Lstat("etc"); err != nil || !info.IsDir() {
		if err := errors.Join(root.RemoveAll("etc"), root.Mkdir("etc", 0o755)); err != nil {
			return err
		}
	}
	for _, name := range []string{".dockerenv", "etc/hosts", "etc/hostname", "etc/resolv.conf"} {
		if err := errors.Join(root.RemoveAll(name), root.WriteFile(name, nil, 0o755)); err != nil {
			return err
		}
	}
	return errors.Join(root.RemoveAll("etc/mtab"), root.Symlink("/proc/mounts", "etc/mtab"))
}

// copyMountedFiles changes each of mounts whose source is a key of copiedFiles. Its source becomes a copy, in bundleDir, of the
// host file that the key maps to. The copy of a missing file is empty. A hosts file keeps the names of pods.
func copyMountedFiles(mounts []specs.Mount, copiedFiles map[string]string, bundleDir string) error {
	for i := range mounts {
		hostPath, isCopied := copiedFiles[mounts[i].Source]
		if !isCopied {
			continue
		}
		content, err := os.ReadFile(hostPath)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if filepath.Base(hostPath) == "hosts" {
			maintained, _ := os.ReadFile(mounts[i].Source) // Without that file, the container lacks only the names of other pods.
			content = names.CopyHostsLines(content, maintained)
		}
		mounts[i].Source = filepath.Join(bundleDir, filepath.Base(mounts[i].Source))
		if err := os.WriteFile(mounts[i].Source, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}
