//go:build linux

package artifacts

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// startDev starts `berth dev` as credential. It returns the path of the output file, and a function that sends SIGINT,
// calls beforeExit, waits for the exit and asserts that no process or file is left.
func (f *fixture) startDev(credential *syscall.Credential, args ...string) (output string, interrupt func(beforeExit ...func())) {
	// The user may have no access to the source tree, so the binaries are bind-mounted.
	for _, name := range []string{"berth", "core_plugin"} {
		f.RequireNoError(syscall.Mount(vm.BinaryPath(name), f.writeFile("bin/"+name, "", 0o755), "", syscall.MS_BIND, ""))
		f.T.Cleanup(func() { f.RequireNoError(syscall.Unmount(f.getPath("bin/"+name), syscall.MNT_DETACH)) })
	}
	f.RequireNoError(os.Mkdir(f.getPath("tmp"), 0o755))
	f.RequireNoError(os.Chmod(f.getPath("tmp"), 0o777|os.ModeSticky))
	f.RequireNoError(syscall.Mount("shm", "/dev/shm", "tmpfs", 0, ""))
	out, err := os.Create(f.getPath("output"))
	f.RequireNoError(err)
	defer out.Close()
	cmd := exec.Command(f.getPath("bin/berth"), append([]string{"dev"}, args...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+f.getPath("tmp"), "HOME="+f.Dir)
	cmd.Dir = f.Dir
	cmd.Stdout = out
	cmd.Stderr = out
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential, Setpgid: true}
	f.RequireNoError(cmd.Start())
	return out.Name(), func(beforeExit ...func()) {
		f.RequireNoError(syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
		for _, step := range beforeExit {
			step()
		}
		if err := cmd.Wait(); err != nil {
			f.T.Errorf("%v:\n%s", err, f.readFile(out.Name()))
		}
		for _, text := range []string{f.Dir, "sleep 5", "/app -body"} {
			testutil.AssertEqual(f.T, "processes that match "+text, len(vm.FindProcesses(text)), 0)
		}
		for _, pattern := range []string{f.getPath("tmp/*"), "/dev/shm/*", "/run/berth/*", "/sys/fs/cgroup/berth-*", "/sys/fs/cgroup/*/berth-*"} {
			paths, _ := filepath.Glob(pattern) // the pattern is well formed
			testutil.AssertEqual(f.T, "leaked paths", strings.Join(paths, " "), "")
		}
	}
}

func TestDev_ExampleWithoutRoot(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.RequireNoError(os.CopyFS(f.Dir, os.DirFS(filepath.Join(testutil.RepositoryRoot(), "examples", "p2"))))
		f.RequireNoError(exec.Command("tar", "-czf", f.getPath("hello.tar.gz"), "-C", f.getPath("hello"), ".").Run())
		manifest := strings.Replace(f.readFile(f.getPath("hello.yaml")), "/tmp/hello.tar.gz", f.getPath("hello.tar.gz"), 1)
		f.writeFile("hello.yaml", manifest, 0o644)
		output, interrupt := f.startDev(&syscall.Credential{Uid: 4321, Gid: 4321}, "--config", "berth.cfg", "hello.yaml")
		f.waitForFileContent(output, "hello/greeter | hello, world, from europe-west1-b")
		f.waitForFileContent(output, "enabling hello")

		f.writeFile("hello.yaml", strings.Replace(manifest, "name: world", "name: moon", 1), 0o644)
		f.waitForFileContent(output, "hello, moon")
		interrupt()
		testutil.AssertEqual(f.T, "disable script runs", strings.Count(f.readFile(output), "| disabling hello"), 2)
		testutil.AssertEqual(f.T, "SIGTERM handler runs", strings.Count(f.readFile(output), "| goodbye"), 2)
	})
}

func TestDev_InterruptDuringStartup(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.writeFile("web.yaml", newP2Manifest(f.writeArchive("web", map[string]string{"bin/launch": "exec sleep 500"}), ""), 0o644)
		output, interrupt := f.startDev(nil, "web.yaml")
		f.waitForFileContent(output, "metadata server at")
		interrupt()
	})
}

func TestDev_ImageAsRoot(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.writeFile("web.yaml", f.ServerManifest(vm.ServerPod{ResponseBody: "one"}), 0o644)
		output, interrupt := f.startDev(nil, "web.yaml")
		f.WaitForResponse(":8080/", "one")
		f.writeFile("web.yaml", f.ServerManifest(vm.ServerPod{ResponseBody: "two"}), 0o644)
		f.WaitForResponse(":8080/", "two")
		interrupt()
		testutil.AssertContains(f.T, f.readFile(output), "server/app | starting one", "stopping two", "pod server: removed")
	})
}

func TestDev_SecondInterrupt(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		ignoreTermScript := "trap 'echo terminating' TERM; echo up; until [ -e " + f.getPath("go") + " ]; do sleep 0.05; done"
		f.writeFile("web.yaml", newP2Manifest(f.writeArchive("web", map[string]string{"bin/launch": ignoreTermScript}), ""), 0o644)
		output, interrupt := f.startDev(nil, "web.yaml")
		f.waitForFileContent(output, "| up")
		f.RequireNoError(syscall.Kill(f.waitForSingleProcess("berth dev"), syscall.SIGINT))
		f.waitForFileContent(output, "| terminating")
		interrupt(func() {
			f.waitForFileContent(output, "press Ctrl-C again")
			f.writeFile("go", "", 0o644)
		})
	})
}

func TestDev_ImageRequiresRoot(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.writeFile("web.yaml", f.ServerManifest(vm.ServerPod{}), 0o644)
		output, interrupt := f.startDev(&syscall.Credential{Uid: 4321, Gid: 4321}, "web.yaml")
		f.waitForFileContent(output, "container images need root")
		interrupt()
	})
}
