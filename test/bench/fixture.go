//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/platform/fsutil"
	"berth/test/testutil"
	"berth/test/testutil/registry"
)

// inodeReuseDelay is how long ext4 without a journal searches past a freed inode, which slows the creation of files.
const inodeReuseDelay = 5 * time.Second

// fixture holds the resources that all scenarios share.
type fixture struct {
	columns  []column
	dir      string
	runtime  string // path of the OCI runtime that every engine uses
	app      string // content of the test app's executable
	registry *registry.Registry
	helper   image
	lastID   int
}

func newFixture(columns []column) (f *fixture, err error) {
	f = &fixture{columns: columns}
	f.runtime, err = exec.LookPath("crun")
	if err != nil {
		return nil, err
	}
	app, err := os.ReadFile(getBinaryPath("bench/app"))
	if err != nil {
		return nil, err
	}
	f.app = string(app)
	// /tmp may be a tmpfs.
	f.dir, err = os.MkdirTemp("/var/tmp", "berth-bench-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(f.dir, 0o755), mountHostOverlays()); err != nil {
		return nil, err
	}
	f.registry, err = registry.Start(filepath.Join(testutil.CacheDir(), "bench", "registry"))
	if err != nil {
		return nil, err
	}
	f.helper, err = f.ensureImage(helperImage)
	return f, err
}

// mountHostOverlays keeps the files that the peers write outside their configured directories off the host.
func mountHostOverlays() error {
	_, err := runProgram("sh", "-ec", `mount -t tmpfs shm /dev/shm
		for dir in /etc /opt /var/lib; do
			mkdir -p /run/overlays$dir/upper /run/overlays$dir/work
			mount -t overlay -o lowerdir=$dir,upperdir=/run/overlays$dir/upper,workdir=/run/overlays$dir/work overlay $dir
		done`)
	return err
}

func (f *fixture) Close() error {
	f.registry.Close()
	return errors.Join(unmountBelow(f.dir), fsutil.RemoveAll(f.dir))
}

func unmountBelow(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, mount := range mounts {
		_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH) // fails if a parent mount has been detached
	}
	return err
}

// removeDirs deletes the directories of a finished scenario, and waits until ext4 no longer avoids their inodes.
func (f *fixture) removeDirs() error {
	err := errors.Join(unmountBelow(f.dir), fsutil.RemoveAllExcept(f.dir, ""), f.flushWrites())
	time.Sleep(inodeReuseDelay)
	return err
}

// nextID returns a unique number for use in a name or a port.
func (f *fixture) nextID() int {
	f.lastID++
	return f.lastID
}

// newDir creates an empty directory. It exists until the end of the scenario.
func (f *fixture) newDir() (string, error) {
	dir := filepath.Join(f.dir, fmt.Sprint(f.nextID()))
	return dir, os.Mkdir(dir, 0o755)
}

// flushWrites waits for the background work of earlier samples, and then syncs the filesystem.
func (f *fixture) flushWrites() error {
	time.Sleep(100 * time.Millisecond)
	dir, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// truncateLargeFiles empties the files of 16 KiB or more below dir, so that every sample has the same free memory and the disk
// does not fill. Unlike a deletion, it frees no inode.
func truncateLargeFiles(dir string) error {
	if err := unmountBelow(dir); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil // a daemon may still be deleting files
		}
		if info, err := entry.Info(); err == nil && info.Size() >= 16<<10 {
			_ = os.Truncate(path, 0) // as above
		}
		return nil
	})
}

// describeEnvironment returns one line with the software versions and one with the hardware.
func (f *fixture) describeEnvironment() []string {
	find := func(pattern string, command ...string) string {
		text, _ := runProgram(command[0], command[1:]...) // a failure is reported as "unknown"
		if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
			return match[1]
		}
		return "unknown"
	}
	const version = `(\d+\.\d+[^\s,]*)`
	versions := []string{"Berth " + find(version, getBinaryPath("core_plugin"), "--version")}
	for _, s := range f.columns[1:] {
		switch s {
		case dockerColumn:
			versions = append(versions, "Docker "+find(version, "dockerd", "--version"), "Compose "+find(version, "docker-compose", "version"))
		case containerdColumn:
			versions = append(versions, "containerd "+find(` v?(\d+\.\d+\.\d+)`, "containerd", "--version"))
		default:
			versions = append(versions, "Podman "+find(version, "podman", "--version"))
		}
	}
	cgroups := "v1"
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		cgroups = "v2"
	}
	return []string{
		fmt.Sprintf("Measured on %s with %s, crun %s and %s.", time.Now().Format("2 January 2006"), strings.Join(versions, ", "),
			find(version, f.runtime, "--version"), runtime.Version()),
		fmt.Sprintf("Machine: %d cores of %s, %s GiB of memory, Linux %s, %s, cgroup %s.", runtime.NumCPU(),
			find(`model name\s*: (.*)`, "cat", "/proc/cpuinfo"), find(`Mem:\s*(\d+)`, "free", "--gibi"),
			find(`(\d+\.\d+)`, "uname", "-r"), find(`(\S+)`, "findmnt", "-no", "FSTYPE", "--target", f.dir), cgroups),
	}
}

func getBinaryPath(name string) string { return filepath.Join(testutil.RepositoryRoot(), "bin", name) }

// runProgram runs program and returns its standard output.
func runProgram(program string, args ...string) (string, error) {
	return runCommand(exec.Command(program, args...))
}

func runCommand(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, strings.TrimSpace(stderr.String()))
	}
	return string(text), nil
}
