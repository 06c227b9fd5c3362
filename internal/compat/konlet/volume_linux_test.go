package konlet

import (
	"testing"

	"berth/test/testutil"
)

func TestFindDockerVolume_DataRoot(t *testing.T) {
	testutil.RunShell(t, "", "mount -t tmpfs lib /var/lib; mount -t tmpfs etc /etc/docker")
	defer testutil.RunShell(t, "", "umount /var/lib /etc/docker")
	assertDir := func(name, expected string) {
		t.Helper()
		actual, err := FindDockerVolume(name)
		testutil.RequireNoError(t, err)
		testutil.AssertDeepEqual(t, actual, expected)
	}
	testutil.RunShell(t, "/var/lib", "mkdir -p docker/volumes/old/_data custom/volumes/old/_data")
	assertDir("old", "/var/lib/docker/volumes/old/_data")
	assertDir("missing", "")

	testutil.RunShell(t, "", `echo '{"data-root": "/var/lib/custom"}' >/etc/docker/daemon.json`)
	assertDir("old", "/var/lib/custom/volumes/old/_data")
}
