package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"berth/internal/platform/fsutil"
)

// findOtherCopy returns the executable that is registered as the plugin or the service, if it exists and is not binaryPath.
func findOtherCopy(binaryPath string) string {
	registeredPaths := []string{readServiceBinary()}
	if guestAgent, err := loadGuestAgent(); err == nil {
		manifest, _ := os.ReadFile(guestAgent.manifestPath()) // It is missing unless Berth is a plugin.
		registeredPaths = append(registeredPaths, decodeEntryPoint(manifest))
	}
	for _, path := range registeredPaths {
		if resolved, err := filepath.EvalSymlinks(path); path != "" && err == nil && resolved != binaryPath {
			return resolved
		}
	}
	return ""
}

// removeOtherCopy deletes the copy that Install has replaced, if install.sh created it. Its uninstaller could otherwise stop the
// pods. The files of a package or of a build directory are left alone.
func (in Installation) removeOtherCopy() error {
	if in.otherBinary == "" {
		return nil
	}
	errs := deleteSavedFlags(in.otherBinary)
	dir := filepath.Dir(in.otherBinary)
	prefix, isBelowPrefix := strings.CutSuffix(dir, "/libexec/berth")
	if !isBelowPrefix || !pathExists(filepath.Join(dir, "install.sh")) {
		return errs
	}
	linkPath := prefix + "/bin/berth"
	if target, err := filepath.EvalSymlinks(linkPath); err == nil && target == filepath.Join(dir, "berth") {
		errs = errors.Join(errs, os.Remove(linkPath))
	}
	for _, name := range []string{"berth", "core_plugin", "install.sh"} {
		errs = errors.Join(errs, fsutil.RemoveAll(filepath.Join(dir, name)))
	}
	if errs != nil {
		return fmt.Errorf("remove the copy in %s: %w", dir, errs)
	}
	_ = os.Remove(dir) // It stays if it contains a user's files.
	fmt.Fprintf(in.Output, "Removed the previous copy of Berth in %s.\n", dir)
	return nil
}
