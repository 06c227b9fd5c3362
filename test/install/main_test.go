//go:build install && linux

// Package install tests the built packages on systems that run systemd.
package install

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
	"berth/test/testutil/systemd"
)

const (
	oldVersion = "1.0.0"
	newVersion = "1.1.0"
)

func getPackageDir() string {
	return filepath.Join(testutil.RepositoryRoot(), "bin", "test", "install")
}

func buildPackages(version, formats string) error {
	build := exec.Command("make", "--assume-old", "build", "packages",
		"TARGETS=linux/amd64", "DIST="+getPackageDir(), "VERSION="+version, "FORMATS="+formats)
	build.Dir = testutil.RepositoryRoot()
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the packages of version %s: %w\n%s", version, err, output)
	}
	return nil
}

// buildOldPackages runs on first use, because the VM's test builds its old version from a clone.
var buildOldPackages = sync.OnceValue(func() error { return buildPackages(oldVersion, "deb rpm") })

func TestMain(m *testing.M) {
	// Build before entering the sandbox, which has no network access.
	if !testutil.InSandbox() {
		build := exec.Command("go", "build", "-tags", "install", "-ldflags=-s", "-o", getPackageDir()+"/", "./cloud")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		build.Stderr = os.Stderr
		if err := errors.Join(build.Run(), buildPackages(newVersion, "deb rpm tar")); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	systemd.PrepareImage("vm")
	testutil.Main(m)
}

// populateRoot adds the fake Compute Engine services, the packages and the registry's images to the root filesystem at root.
// It returns that registry, which runs on the host until the test ends.
func populateRoot(t *testing.T, root string) *registry.Registry {
	t.Helper()
	ticker, err := os.ReadFile("testdata/root/cloud/ticker")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.MkdirAll(filepath.Join(root, "cloud"), 0o755))
	artifact := archive.Tar(archive.File("ticker", string(ticker)))
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(root, "cloud", "ticker.tar"), artifact, 0o644))

	images, err := registry.Start(filepath.Join(root, "cloud", "registry"))
	testutil.RequireNoError(t, err)
	t.Cleanup(images.Close)
	images.PushBusybox(t, "tools:1", registry.Busybox{Files: map[string]string{"/ticker": string(ticker)}})
	largeFiles := map[string]string{}
	for i := range 64 {
		name := fmt.Sprint("/file", i)
		data := make([]byte, 64<<10)
		_, _ = rand.Read(data) // crypto/rand.Read never fails
		largeFiles[name] = string(data)
		largeFiles["/sums"] += fmt.Sprintf("%x  %s\n", sha256.Sum256(data), name)
	}
	images.PushBusybox(t, "large:1", registry.Busybox{Files: largeFiles})

	testutil.RunShell(t, "", `cp -R testdata/root/. "$1"
		cp "$2/cloud" "$2"/berth[-_]* "$1/cloud"
		cd "$1"
		mkdir -p cloud/keys data.disk mnt/disks/data etc/systemd/system/multi-user.target.wants
		for unit in network sshd google-startup-scripts; do ln -s "../$unit.service" etc/systemd/system/multi-user.target.wants; done`,
		root, getPackageDir())
	return images
}
