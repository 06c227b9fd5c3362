//go:build install && linux

package install

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/metadata"
	"berth/internal/metadata/emulator"
	"berth/test/testutil"
	"berth/test/testutil/fakecloud"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakestorage"
	"berth/test/testutil/qemu"
	"berth/test/testutil/registry"
	"berth/test/testutil/systemd"
)

const vmTimeout = 10 * time.Minute

// readReadmeCommands returns the lines of the first shell block in the README of the clone at dir.
func readReadmeCommands(t *testing.T, dir string) []string {
	_, block, _ := strings.Cut(string(testutil.MustGet(os.ReadFile(filepath.Join(dir, "README.md")))), "```sh\n")
	block, _, _ = strings.Cut(block, "\n```")
	commands := strings.Split(block, "\n")
	if len(commands) != 3 {
		t.Fatalf("first shell block of README.md: expected 3 commands, got %q", commands)
	}
	return commands
}

// startCommand starts a shell command in dir. The returned function waits for it to succeed, and returns its output.
func startCommand(t *testing.T, dir, command string, env []string) (wait func() string) {
	t.Log(time.Now().Format(time.TimeOnly), command)
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "sh", "-c", command)
	cmd.Dir = dir
	cmd.Env = slices.Concat(os.Environ(), env)
	cmd.Stdout = &output
	cmd.Stderr = &output
	testutil.RequireNoError(t, cmd.Start())
	return func() string {
		t.Helper()
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, &output)
		}
		t.Log(output.String())
		return output.String()
	}
}

// followReadme runs the README's first commands in a fresh clone, against a VM that has never had Berth. The VM's first download
// is denied, and its guest agent fails to launch the plugin. It returns when the VM serves a file from its formatted disk.
func followReadme(t *testing.T) fixture {
	clone := t.TempDir()
	testutil.RunShell(t, "", `git clone --quiet "file://$1" "$2"`, testutil.RepositoryRoot(), clone)
	commands := readReadmeCommands(t, clone)
	// The VM needs only one of the four targets, which take minutes each to compile.
	waitForPackages := startCommand(t, clone, commands[0], []string{"TARGETS=linux/amd64"})

	server := testutil.MustGet(emulator.Start("127.0.0.1:0"))
	t.Cleanup(func() { testutil.RequireNoError(t, server.Close()) })
	identity := emulator.DefaultMachine()
	identity.Disks = append(identity.Disks, metadata.Disk{DeviceName: "data", Mode: "READ_WRITE"})
	server.SetMachine(identity)
	cloud := fakecloud.New(t, fakecompute.Options{})
	cloud.Storage.AddBucket("my-bucket")
	testutil.RequireNoError(t,
		server.SetProjectAttribute("startup-script", "touch /run/project-script-ran"),
		cloud.Compute.AddInstance(fakecompute.Instance{Name: "my-vm", Zone: fakecloud.Zone, Guest: server}))
	vm := newVM(t, server, cloud.Storage)

	waitForPackages()
	testutil.AssertContains(t, startCommand(t, clone, commands[1], cloud.Env)(), "A reboot is needed")
	cloud.Storage.DenyDownloads(1)
	// berth run starts after the boot, because its timeout is meant for a VM that is about 20 times faster.
	f := bootMachine(t, vm, vmTimeout)
	f.remoteMetadata = server
	startCommand(t, clone, commands[2], cloud.Env)()

	response, err := http.Get("http://" + qemu.WebAddress + "/mounts")
	testutil.RequireNoError(t, err)
	defer response.Body.Close()
	testutil.AssertContains(t, string(testutil.MustGet(io.ReadAll(response.Body))), "/google-data /data ext4 rw")
	testutil.AssertEqual(t, "denied downloads", cloud.Storage.CallCounts()[fakestorage.CallsDenied], 1)
	f.runScript("test -e /run/project-script-ran; journalctl -u " + guestAgentUnit + " | grep 'launch of Berth failed'")
	f.waitForAgentUnit(fallbackUnit)
	return f
}

// newVM returns a VM with the December guest agent and the blank disk "data". Its servers run on the host, which is much faster.
func newVM(t *testing.T, metadataServer *emulator.Server, storage http.Handler) *qemu.Machine {
	files := t.TempDir()
	images := populateRoot(t, files)
	images.PushBusybox(t, "library/nginx:latest", registry.Busybox{
		Config: v1.Config{Cmd: []string{"sh", "-ec", "cat /proc/mounts >/data/mounts; exec httpd -f -h /data"}, StopSignal: "SIGKILL"},
	})
	hub := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: images.Host})
	hosts := map[string]http.Handler{"storage.googleapis.com": storage, "index.docker.io": hub, "mirror.gcr.io": hub}
	certFile := fakegoogle.Serve(t, hosts)

	toGuestAddress := strings.NewReplacer("127.0.0.1", qemu.HostAddress).Replace
	forwards := fmt.Sprintf("127.0.0.1:8169 %s\n127.0.0.1:5000 %s\n", toGuestAddress(metadataServer.Addr()), toGuestAddress(images.Host))
	testutil.RunShell(t, files, `write_file() { mkdir -p "$(dirname "$1")"; printf '%s\n' "$2" >"$1"; }
		printf %s "$1" >cloud/forwards
		install -D "$2" etc/ssl/certs/ca-certificates.crt
		write_file etc/hosts "127.0.0.1 localhost"
		echo "$3 storage.googleapis.com index.docker.io mirror.gcr.io" >>etc/hosts
		write_file etc/apt/sources.list ''
		write_file etc/udev/rules.d/65-gce.rules 'KERNEL=="vda", SYMLINK+="disk/by-id/google-data"'
		echo "ExecStartPre=sh -ec 'modprobe -a virtio_pci virtio_net; ip address replace $4 dev eth0; ip link set eth0 up; \\" \
			>>etc/systemd/system/network.service
		echo "ip route replace default via $3'" >>etc/systemd/system/network.service
		write_file usr/lib/google/guest_agent/GuestAgentCorePlugin/manifest.binpb ''
		touch cloud/guest-agent-december cloud/fail-launch
		ln -s "../$5.service" etc/systemd/system/multi-user.target.wants
		for unit in docker-registry apparmor; do ln -sf /dev/null "etc/systemd/system/$unit.service"; done`,
		forwards, certFile, qemu.HostAddress, qemu.GuestPrefix, guestAgentUnit)
	return qemu.New(t, systemd.ImageDir(), files)
}
