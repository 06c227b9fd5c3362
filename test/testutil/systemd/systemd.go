// Package systemd boots a minimal Debian with real systemd in a container, for tests.
//
// A Machine shares the sandbox's network namespace, so it reaches only the test's servers. It has no cgroup controllers,
// so resource limits are not enforced. It cannot load a device filter, so it runs only privileged containers.
package systemd

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"berth/test/testutil"
)

const (
	imageVariable  = "BERTH_SYSTEMD_IMAGE"
	insideVariable = "BERTH_SYSTEMD_INSIDE"
	timeout        = time.Minute
)

// Main replaces testutil.Main in a package that uses a Machine.
func Main(m *testing.M) {
	PrepareImage()
	testutil.Main(m)
}

// PrepareImage locates or builds the root filesystem. The first build takes a minute and needs a Debian mirror, so call it
// before testutil.EnterSandbox. args are passed to scripts/systemd-image.
func PrepareImage(args ...string) {
	if os.Getenv(imageVariable)+os.Getenv(insideVariable) != "" {
		return
	}
	cmd := exec.Command(filepath.Join(testutil.RepositoryRoot(), "scripts", "systemd-image"), args...)
	cmd.Stderr = os.Stderr
	image, err := cmd.Output()
	if err := errors.Join(err, os.Setenv(imageVariable, strings.TrimSpace(string(image)))); err != nil {
		fmt.Fprintln(os.Stderr, "build the systemd image:", err)
		os.Exit(1)
	}
}

// ImageDir returns the root filesystem that PrepareImage located.
func ImageDir() string { return os.Getenv(imageVariable) }

// Machine is a container whose filesystem persists across reboots until the test ends.
type Machine struct {
	t      testing.TB
	dir    string
	cgroup string
	// pid is the PID of systemd. exited is closed when the container has exited.
	pid    string
	exited chan struct{}
}

// New creates a machine. It does not boot it.
func New(t testing.TB) *Machine {
	t.Helper()
	if ImageDir() == "" || !testutil.InSandbox() {
		t.Fatal("call systemd.Main from TestMain")
	}
	m := &Machine{t: t, dir: t.TempDir()}
	m.runOnHost(`mkdir root upper work cgroups state
		mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
		mkdir root/var/lib/berth
		mount --bind state root/var/lib/berth # overlayfs cannot be the upperdir of another overlay
		mount -t cgroup2 cgroup2 cgroups`, ImageDir())
	t.Cleanup(func() { m.runOnHost("umount --lazy root cgroups") })
	t.Cleanup(m.PowerOff)
	return m
}

func (m *Machine) runOnHost(script string, args ...string) {
	m.t.Helper()
	testutil.RunShell(m.t, m.dir, script, args...)
}

// Path returns the path through which the test accesses the machine's file name. Files in /run and /tmp exist only while
// the machine is running.
func (m *Machine) Path(name string) string {
	if m.pid != "" {
		return filepath.Join("/proc", m.pid, "root", name)
	}
	return filepath.Join(m.dir, "root", name)
}

// WriteFile writes a file in the machine, and creates its parent directories.
func (m *Machine) WriteFile(name, content string, mode fs.FileMode) {
	m.t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(m.Path(name)), 0o755), os.WriteFile(m.Path(name), []byte(content), mode)); err != nil {
		m.t.Fatal(err)
	}
}

// CopyFile copies the host file source to the path name in the machine.
func (m *Machine) CopyFile(source, name string) {
	m.t.Helper()
	source, _ = filepath.Abs(source) // install reports a bad path
	m.runOnHost(`install -D "$1" "$2"`, source, m.Path(name))
}

// EnableUnit installs a unit file with the content text, and enables it in multi-user.target for the next boot.
func (m *Machine) EnableUnit(unit, text string) {
	m.t.Helper()
	m.WriteFile("/usr/lib/systemd/system/"+unit, text, 0o644)
	m.runOnHost(`mkdir -p "$1"; ln -sf "../$2" "$1/$2"`, m.Path("/usr/lib/systemd/system/multi-user.target.wants"), unit)
}

// Boot starts the machine and waits until systemd responds on D-Bus. Other units may still be starting.
func (m *Machine) Boot() {
	m.t.Helper()
	var err error
	m.cgroup, err = os.MkdirTemp(filepath.Join(m.dir, "cgroups"), "berth-systemd-")
	if err != nil {
		m.t.Fatal(err)
	}
	// systemd-nspawn requires a host with only the cgroup v2 hierarchy, and a private /run.
	const bootScript = `umount --recursive --lazy /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup; mount -t tmpfs run /run
		exec systemd-nspawn --quiet --boot --register=no --keep-unit --console=pipe --machine=berth-test \
			--resolv-conf=off --timezone=off --link-journal=no --capability=all --system-call-filter=@keyring --directory="$0"`
	cmd := exec.Command("sh", "-ec", `echo 0 >"$0/cgroup.procs"; exec unshare --cgroup --mount --pid --fork --mount-proc sh -ec "$1" "$2"`,
		m.cgroup, bootScript, filepath.Join(m.dir, "root"))
	var console bytes.Buffer
	cmd.Stdout = &console
	cmd.Stderr = &console
	if err := cmd.Start(); err != nil {
		m.t.Fatal(err)
	}
	exited := make(chan struct{})
	m.exited = exited
	go func() {
		_ = cmd.Wait() // a power-off and a reboot exit with different codes
		close(exited)
	}()
	testutil.WaitUntil(m.t, timeout, func() error {
		select {
		case <-exited:
			m.t.Fatalf("the machine did not boot:\n%s", &console)
		default:
		}
		pid, err := os.ReadFile(filepath.Join(m.cgroup, "payload", "init.scope", "cgroup.procs"))
		m.pid, _, _ = strings.Cut(string(pid), "\n")
		if m.pid == "" {
			return fmt.Errorf("systemd has not started: %w", err)
		}
		return m.Command("busctl", "--timeout=5", "status", "org.freedesktop.systemd1").Run()
	})
}

// Command returns a command that runs as root in the machine, outside any unit.
func (m *Machine) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", slices.Concat([]string{"--target", m.pid, "--all", "--"}, args)...)
	cmd.Env = []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
		"HOME=/root",
		"GCE_METADATA_HOST=" + os.Getenv("GCE_METADATA_HOST"),
	}
	return cmd
}

// RunShell runs script with sh -e in the machine, and returns its combined output.
func (m *Machine) RunShell(script string) (string, error) {
	output, err := m.Command("sh", "-ec", script).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// Run runs a command that must succeed, and returns its trimmed output.
func (m *Machine) Run(args ...string) string {
	m.t.Helper()
	output, err := m.Command(args...).CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output))
}

// Reboot shuts the machine down gracefully and boots it again.
func (m *Machine) Reboot() {
	m.t.Helper()
	_ = m.Command("systemctl", "--no-block", "poweroff").Run() // the shutdown may kill it
	select {
	case <-m.exited:
	case <-time.After(timeout):
		m.t.Fatal("the machine did not shut down")
	}
	m.PowerOff()
	m.Boot()
}

// PowerOff kills every process in the machine through cgroup.kill.
func (m *Machine) PowerOff() {
	m.t.Helper()
	if m.exited == nil {
		return
	}
	m.runOnHost(`echo 1 >"$1/cgroup.kill"`, m.cgroup)
	<-m.exited
	testutil.WaitUntil(m.t, timeout, func() error { return exec.Command("find", m.cgroup, "-depth", "-type", "d", "-delete").Run() })
	m.pid = ""
	m.exited = nil
}

// RunInMachine runs a top-level test inside a machine. On the host, it calls controller with a new machine and a function
// that runs the same test binary and test in that machine, and returns false. Inside the machine, it returns true.
func RunInMachine(t *testing.T, controller func(m *Machine, run func(env ...string))) bool {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		return true
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	m := New(t)
	m.CopyFile(self, "/test")
	controller(m, func(env ...string) {
		t.Helper()
		env = append(env, insideVariable+"=1", "BERTH_SANDBOX=1")
		testCommand := []string{"/test", "-test.v", "-test.timeout=2m", "-test.run=^" + t.Name() + "$"}
		output := m.Run(slices.Concat([]string{"env"}, env, testCommand)...)
		if !strings.Contains(output, "--- PASS: "+t.Name()) {
			t.Fatalf("the test did not run in the machine:\n%s", output)
		}
	})
	return false
}
