// Package loopdev emulates a persistent disk in the sandbox: a loop device with the names that Compute Engine's udev rules
// create.
package loopdev

import (
	"testing"

	"berth/test/testutil"
)

// Device is the path of the disk, whose Compute Engine device name is "data".
const Device = "/dev/disk/by-id/google-data"

// PrivateDevScript mounts a private /dev, so that no device node is added to the host's. /mnt must be private to the
// sandbox.
const PrivateDevScript = `mkdir /mnt/dev; mount --bind /dev /mnt/dev; mount -t tmpfs -o mode=755 dev /dev
	for node in null zero full tty random urandom loop-control; do cp -a /mnt/dev/$node /dev; done; umount /mnt/dev
	for i in $(seq 0 63); do mknod /dev/loop$i b 7 $i; done; mkdir -p /dev/disk/by-id`

// Attach attaches the disk until the test ends. It creates the zero-filled backing file "img" in dir and runs script there
// to initialize it. flags are passed to losetup. PrivateDevScript must have run before.
func Attach(t testing.TB, dir, script string, flags ...string) {
	t.Helper()
	testutil.RequireSandbox(t)
	attachScript := "truncate -s 24M img; (" + script + `) >/dev/null 2>&1; losetup --find --show --partscan "$@" img`
	loopDevice := testutil.RunShell(t, dir, attachScript, flags...)
	t.Cleanup(func() { testutil.RunShell(t, "", `losetup --detach $1; rm -f $2*`, loopDevice, Device) })
	testutil.RunShell(t, "", `ln -s $1 $2; partx --update $1 2>/dev/null || true
		for part in /sys/class/block/${1#/dev/}p*; do
			test ! -e $part || mknod $2-part$(cat $part/partition) b $(tr : ' ' <$part/dev)
		done`, loopDevice, Device)
}
