//go:build install && linux

package install

import "testing"

func TestInstall_LateStateDisk(t *testing.T) {
	// The source is below /var/lib/berth, because that is the container's only directory that is not on overlayfs.
	const (
		diskSource = "/var/lib/berth/disk"
		fstabLine  = diskSource + " /mnt/state none bind,nofail,x-systemd.requires=attach-disk.service 0 0"
	)
	m := newContainer(t)
	m.WriteFile("/etc/systemd/system/attach-disk.service",
		"[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart=sh -c 'until test -e /run/attached; do sleep 0.1; done'\n", 0o644)
	f := bootContainer(t, m)
	f.runScript(`mkdir ` + diskSource + ` /mnt/state; mount --bind ` + diskSource + ` /mnt/state; echo '` + fstabLine + `' >>/etc/fstab
		cd /tmp; tar -xzf /cloud/berth_` + newVersion + `_linux_amd64.tar.gz; cp berth_*/berth /root; DESTDIR=/ sh berth_*/install.sh
		/usr/local/libexec/berth/core_plugin service install --state-dir /mnt/state/berth`)
	f.waitForTickers() // It runs berth status without --state-dir.
	f.requireOutputContains("/root/berth status", "artifact")

	rebootAndMount := func(expectedReason, mountCommand string) {
		t.Helper()
		f.Reboot()
		f.waitForScript("journalctl -b -t berth | grep -F '" + expectedReason + "'")
		f.requireOutputContains("/usr/local/libexec/berth/core_plugin service install", "waits for its state directory")
		f.assertOutput("ls -A /mnt/state", "")
		f.runScript(mountCommand)
		f.waitForTickers()
		f.assertOutput("ls /var/lib/berth", "disk")
	}
	f.logStep("reboot with a nofail disk")
	rebootAndMount("/mnt/state is in /etc/fstab but is not mounted", "touch /run/attached")

	f.logStep("reboot with a disk that a script mounts")
	f.runScript("sed -i /attach-disk/d /etc/fstab")
	rebootAndMount("/mnt/state is not mounted", "mount --bind "+diskSource+" /mnt/state")
}
