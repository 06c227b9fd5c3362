// Package qemu boots a real Linux kernel and systemd under emulation, for tests.
//
// A Machine has only cgroup v2, and a disk that loses unsynced writes on power loss. Commands are sent over a serial line.
// Its network interface reaches the loopback interface of the sandbox at HostAddress.
package qemu

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"berth/test/testutil"
)

const (
	// HostAddress is the address at which a Machine reaches the host's 127.0.0.1.
	HostAddress = "10.0.2.2"
	// GuestPrefix is the address and prefix length that the guest must assign to eth0.
	GuestPrefix = "10.0.2.15/24"
	// WebAddress is the host's address that is forwarded to port 80 of the guest's eth0.
	WebAddress = "127.0.0.1:8180"
)

// timeout bounds a boot or one script.
const timeout = 10 * time.Minute

// shellScript reads one base64-encoded script per line, runs it, and writes a line with its base64-encoded output and its
// exit code.
const shellScript = `exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo " 0"
while read -r script; do
  echo "$script" | base64 -d >/run/test-script
  sh -e /run/test-script </dev/null >/run/test-output 2>&1
  code=$?
  echo "$(base64 -w0 /run/test-output) $code"
done
`

const shellUnit = `[Unit]
DefaultDependencies=no
After=dbus.service
[Service]
ExecStart=/bin/sh /test-shell
`

// Machine is an emulated machine whose disk persists across reboots until the test ends.
type Machine struct {
	t           testing.TB
	dir, kernel string
	qemu        *exec.Cmd
	stdin       io.Writer
	stdout      *os.File
	responses   *bufio.Reader
}

// New creates a machine from the root filesystem image, which has a kernel in /boot, overlaid with the directory files.
// It also has a blank disk, /dev/vda. The caller must be in the sandbox.
func New(t testing.TB, image, files string) *Machine {
	t.Helper()
	testutil.RequireSandbox(t)
	kernels, _ := filepath.Glob(filepath.Join(image, "boot", "vmlinuz-*")) // the pattern is well formed
	if len(kernels) != 1 {
		t.Fatalf("kernels in %s: got %q, expected one", image, kernels)
	}
	m := &Machine{t: t, dir: t.TempDir(), kernel: kernels[0]}
	testutil.RunShell(t, m.dir, `mkdir -p root extra/etc/systemd/system/multi-user.target.wants
		printf %s "$3" >extra/test-shell
		printf %s "$4" >extra/etc/systemd/system/test-shell.service
		ln -s ../test-shell.service extra/etc/systemd/system/multi-user.target.wants
		mount -t overlay -o "lowerdir=extra:$2:$1" overlay root
		trap 'umount root' EXIT
		truncate --size 10G blank-disk
		mke2fs -q -t ext4 -E lazy_itable_init=0 -d root disk 4G`, image, files, shellScript, shellUnit)
	t.Cleanup(func() {
		m.PowerOff()
		if t.Failed() {
			console, _ := os.ReadFile(filepath.Join(m.dir, "console")) // missing before the first boot
			t.Logf("console output:\n%s", console[max(0, len(console)-6000):])
		}
	})
	return m
}

// Boot starts the machine and waits until it accepts scripts. Other units may still be starting.
func (m *Machine) Boot() {
	m.t.Helper()
	// The NVMe driver is built into the kernel, so no initrd is needed. cache=unsafe is sufficient because PowerOff
	// discards only the guest's page cache, not the host's.
	cmd := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-m", "1536", "-nodefaults", "-display", "none",
		"-netdev", "user,id=net,ipv6=off,hostfwd=tcp:"+WebAddress+"-:80", "-device", "virtio-net-pci,netdev=net,romfile=",
		"-drive", "file=blank-disk,format=raw,if=none,id=blank,cache=unsafe,discard=unmap", "-device", "virtio-blk-pci,drive=blank",
		"-no-reboot", "-serial", "file:console", "-serial", "stdio",
		"-drive", "file=disk,format=raw,if=none,id=boot,cache=unsafe", "-device", "nvme,drive=boot,serial=boot",
		"-kernel", m.kernel, "-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off no_timer_check "+
			"tsc=reliable modprobe.blacklist=kvm_amd,ata_piix,ata_generic,i2c_piix4 systemd.mask=e2scrub_reap.service net.ifnames=0 "+
			"cryptomgr.notests systemd.getty_auto=no systemd.mask=getty.target systemd.default_timeout_start_sec=600")
	stdout, stdoutWriter, pipeErr := os.Pipe()
	defer stdoutWriter.Close()
	stdin, stdinErr := cmd.StdinPipe()
	cmd.Dir = m.dir
	cmd.Stdout = stdoutWriter
	cmd.Stderr = os.Stderr
	if err := errors.Join(pipeErr, stdinErr, cmd.Start(), stdoutWriter.Close()); err != nil {
		m.t.Fatal(err)
	}
	m.qemu = cmd
	m.stdin = stdin
	m.stdout = stdout
	m.responses = bufio.NewReader(stdout)
	if _, err := m.readResponse(); err != nil {
		m.t.Fatalf("the machine did not boot: %v", err)
	}
}

// RunShell runs script as root, and returns its combined output.
func (m *Machine) RunShell(script string) (string, error) {
	if _, err := fmt.Fprintln(m.stdin, base64.StdEncoding.EncodeToString([]byte(script))); err != nil {
		return "", err
	}
	return m.readResponse()
}

func (m *Machine) readResponse() (string, error) {
	_ = m.stdout.SetReadDeadline(time.Now().Add(timeout)) // pipes support deadlines
	line, err := m.responses.ReadString('\n')
	if err != nil {
		return "", err
	}
	encoded, code, _ := strings.Cut(strings.TrimRight(line, "\n"), " ")
	output, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil && code != "0" {
		err = fmt.Errorf("exit status %s", code)
	}
	return strings.TrimSpace(string(output)), err
}

// Reboot shuts the machine down gracefully and boots it again.
func (m *Machine) Reboot() {
	m.t.Helper()
	_, _ = m.RunShell("systemctl --no-block reboot") // the shutdown may truncate the response
	if _, err := io.Copy(io.Discard, m.responses); err != nil {
		m.t.Fatalf("the machine did not shut down: %v", err)
	}
	m.PowerOff()
	m.Boot()
}

// PowerOff simulates a power loss by killing QEMU.
func (m *Machine) PowerOff() {
	if m.qemu != nil {
		_ = m.qemu.Process.Kill() // the process may have exited
		_ = m.qemu.Wait()
		_ = m.stdout.Close()
		m.qemu = nil
	}
}
