//go:build linux && upgrade

// Package upgrade verifies that the current build takes over the pods, the supervisor and the state directory of the
// released build. Run it with `make test-upgrade`.
package upgrade

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// releasedCommit is the commit from which upgrades are tested.
const releasedCommit = "60c64073912e901b50b4ca6d3d08a0c191feaa2d"

func TestMain(m *testing.M) {
	if err := buildReleasedBinaries(); err != nil {
		fmt.Fprintf(os.Stderr, "build released commit %s: %v\n", releasedCommit, err)
		os.Exit(1)
	}
	vm.Main(m)
}

// getReleasedDir returns the cache directory that contains the released core_plugin and berth.
func getReleasedDir() string {
	return filepath.Join(testutil.CacheDir(), "released", releasedCommit+"-"+runtime.GOARCH)
}

// buildReleasedBinaries builds releasedCommit from the git history, unless its binaries are cached. The cache entry is
// created by a rename, so an interrupted or concurrent build cannot leave it incomplete.
func buildReleasedBinaries() error {
	outputDir := getReleasedDir()
	if isDirectory(outputDir) {
		return nil
	}
	if err := runCommand(testutil.RepositoryRoot(), "git", "cat-file", "-e", releasedCommit+"^{commit}"); err != nil {
		return fmt.Errorf("commit not found in the git history (in a shallow clone, run git fetch --unshallow): %w", err)
	}
	if err := os.MkdirAll(filepath.Dir(outputDir), 0o755); err != nil {
		return err
	}
	sourceDir, err := os.MkdirTemp(filepath.Dir(outputDir), "build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(sourceDir)

	sourceArchive := filepath.Join(sourceDir, "source.tar")
	if err := runCommand(testutil.RepositoryRoot(), "git", "archive", "--output", sourceArchive, releasedCommit); err != nil {
		return err
	}
	if err := runCommand(sourceDir, "tar", "-xf", sourceArchive); err != nil {
		return err
	}
	if err := runCommand(sourceDir, "go", "build", "-buildvcs=false", "-ldflags=-s", "-o", "bin/", "./cmd/..."); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(sourceDir, "bin"), outputDir); err != nil && !isDirectory(outputDir) {
		return err
	}
	return nil
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// runCommand runs a program in dir. The error includes the program's output.
func runCommand(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
