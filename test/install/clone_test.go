//go:build install && linux

package install

import (
	"testing"

	"berth/test/testutil"
)

// The container has no Go toolchain, so the test takes the binaries from the tarball and passes --assume-old to make. TestVM
// builds a clone.
func TestInstall_FromClone(t *testing.T) {
	machine := newContainer(t)
	testutil.RunShell(t, "", `git clone --quiet "file://$1" "$2"; cp "$(command -v make)" "$2"
		mkdir "$2/bin"; tar -xzf "$3" --strip-components=1 -C "$2/bin"`,
		testutil.RepositoryRoot(), machine.Path("/root/berth"), machine.Path("/cloud/berth_"+newVersion+"_linux_amd64.tar.gz"))
	f := bootContainer(t, machine)

	f.logStep("install")
	f.requireOutputContains("cd /root/berth; ./make --assume-old build install", "running as a service")
	f.waitForAgentUnit("berth")
	f.waitForTickers()

	f.logStep("uninstall")
	f.runScript("cd /root/berth; ./make uninstall")
	f.assertGracefulExit()
	f.assertUninstalled()
}
