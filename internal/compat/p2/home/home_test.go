//go:build linux

package home

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const nobody = 65534

type fixture struct {
	*testing.T
	*Manager
	home string
}

func newFixture(t *testing.T) fixture {
	dir := t.TempDir()
	f := fixture{t, New(filepath.Join(dir, "homes")), filepath.Join(dir, "homes", "web")}
	testutil.RequireNoError(f, os.Chmod(filepath.Dir(dir), 0o711))
	return f
}

func (f fixture) writeExecutable(path, content string) {
	f.Helper()
	testutil.RequireNoError(f, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755))
}

// newRevision returns a revision with one launchable, "app". Each of files is a script that prints version and the config.
func (f fixture) newRevision(version string, files ...string) Revision {
	dir := f.TempDir()
	for _, name := range files {
		f.writeExecutable(filepath.Join(dir, name), "#!/bin/sh\necho "+version+`; cat "$CONFIG_PATH"`)
	}
	return Revision{
		Name: "web", Manifest: "manifest " + version, Installs: map[string]Install{"app": {dir, version}},
		Spec: &pod.Spec{
			Home: &pod.Home{ID: "hello", RunAs: "nobody", Config: "v: " + version + "\n"},
			Containers: []pod.Container{{
				Name: "app", Artifact: &pod.Artifact{URL: dir}, Launchable: &pod.Launchable{RestartTimeout: time.Minute},
				Env: []pod.EnvVar{{Name: "ONLY_" + version, Value: "yes"}},
			}},
		},
	}
}

func (f fixture) launchRevision(revision Revision) Launchable {
	f.Helper()
	testutil.RequireNoError(f, f.Prepare(f.Context(), revision), f.Activate(f.Context(), revision))
	return f.describeApp(revision)
}

func (f fixture) describeApp(revision Revision) Launchable {
	f.Helper()
	all, err := f.DescribeLaunchables(f.Context(), revision)
	testutil.RequireNoError(f, err)
	return all["app"]
}

func (f fixture) runProcess(p Process) string {
	f.Helper()
	cmd := exec.Command(p.Argv[0])
	cmd.Env = p.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	out, err := cmd.CombinedOutput()
	testutil.RequireNoError(f, err)
	return string(out)
}

// snapshotTree returns the owner, mode and contents of every entry in dir, by relative path.
func (f fixture) snapshotTree(dir string) map[string]string {
	all := map[string]string{}
	testutil.RequireNoError(f, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			content = string(data)
		}
		relativePath, _ := filepath.Rel(dir, path)
		all[relativePath] = fmt.Sprintf("%d %v %s", info.Sys().(*syscall.Stat_t).Uid, info.Mode(), content)
		return nil
	}))
	return all
}

func (f fixture) readAppLink(name string) string {
	target, _ := os.Readlink(filepath.Join(f.home, "app", name))
	return filepath.Base(target)
}

func TestActivate_LayoutAndEnvironment(t *testing.T) {
	f := newFixture(t)
	revision := f.newRevision("1", "bin/launch", "bin/enable", "bin/post-activate")
	revision.Spec.Home.Resources = pod.Resources{CPULimit: 4000, MemoryLimit: 4096}
	container := &revision.Spec.Containers[0]
	container.Resources = pod.Resources{CPULimit: 2000, MemoryRequest: 1024, MemoryLimit: 2048}
	container.Env = []pod.EnvVar{{Name: "LINES", Value: "one \t\ntwo"}, {Name: "POD_ID"}, {Name: "../../../x", Value: "y"}}
	defer syscall.Umask(syscall.Umask(0o077))
	got := f.launchRevision(revision)

	prefix, root := filepath.Join(f.home, configPathPrefix(revision.Spec)), f.home+"/app/installs/app_1"
	testutil.AssertDeepEqual(f, got.Env, []string{
		"../../../x=y", "CONFIG_PATH=" + prefix + ".yaml", "LAUNCHABLE_ID=app", "LAUNCHABLE_ROOT=" + root, "LINES=one",
		"PLATFORM_CONFIG_PATH=" + prefix + ".platform.yaml", "POD_HOME=" + f.home,
		"RESOURCE_LIMIT_PATH=" + prefix + ".resource_limits.yaml", "RESTART_TIMEOUT=60",
	})
	testutil.AssertDeepEqual(f, got.Processes, []Process{{
		Name: "launch", EntryPoint: "bin/launch", Argv: []string{root + "/bin/launch"},
		Env: slices.Sorted(slices.Values(slices.Concat(got.Env, baseProcessEnv(), []string{"ENTRY_POINT=bin/launch"}))),
	}})
	testutil.AssertDeepEqual(f, [][]string{got.PostActivate, got.Enable, got.Disable},
		[][]string{{root + "/bin/post-activate"}, {root + "/bin/enable"}, nil})
	testutil.AssertDeepEqual(f, f.runProcess(got.Processes[0]), "1\nv: 1\n")

	files := f.snapshotTree(f.home)
	const mine = "65534 -rw-r--r-- "
	testutil.AssertDeepEqual(f, files["."], "65534 drwxr-xr-x ")
	testutil.AssertDeepEqual(f, files["current_manifest.yaml"], mine+"manifest 1")
	testutil.AssertDeepEqual(f, files["env/POD_ID"], mine+"hello")
	testutil.AssertDeepEqual(f, files["app/env/LAUNCHABLE_ROOT"], mine+root)
	testutil.AssertDeepEqual(f, files[configPathPrefix(revision.Spec)+".platform.yaml"],
		mine+"app:\n    cgroup:\n        cpus: 2\n        memory: 1024\n")
	testutil.AssertDeepEqual(f, strings.Fields(files[configPathPrefix(revision.Spec)+".resource_limits.yaml"])[2:],
		strings.Fields("pod: hello: cpus: 4 memory: 4096 launchables: app: cgroup: cpus: 2 memory: 1024"))
}

func TestActivate_UpdateAndRollback(t *testing.T) {
	f := newFixture(t)
	v1, v2 := f.newRevision("1", "bin/launch"), f.newRevision("2", "bin/launch")
	v2.Spec.Home.RunAs = "daemon"
	running := f.launchRevision(v1)
	before := f.snapshotTree(f.home)

	testutil.RequireNoError(f, f.Create(t.Context(), v2.Name, v2.Spec), f.Prepare(t.Context(), v2))
	after := f.snapshotTree(f.home)
	maps.DeleteFunc(after, func(relativePath, _ string) bool { return before[relativePath] == "" })
	testutil.AssertDeepEqual(f, after, before)
	testutil.AssertDeepEqual(f, f.describeApp(v1), running)

	testutil.RequireNoError(f, f.Activate(t.Context(), v2), f.Activate(t.Context(), v2))
	testutil.AssertDeepEqual(f, []string{f.readAppLink("current"), f.readAppLink("last")}, []string{"app_2", "app_1"})
	files := f.snapshotTree(f.home)
	testutil.AssertDeepEqual(f, []string{files["."], files["app/env/ONLY_1"]}, []string{"1 drwxr-xr-x ", ""})
	testutil.AssertDeepEqual(f, f.describeApp(v1), running)

	testutil.RequireNoError(f, os.RemoveAll(f.home+"/config"), f.Activate(t.Context(), v1))
	testutil.AssertDeepEqual(f, []string{f.readAppLink("current"), f.readAppLink("last")}, []string{"app_1", "app_2"})
	testutil.AssertDeepEqual(f, f.describeApp(v1), running)
	testutil.AssertDeepEqual(f, f.runProcess(running.Processes[0]), "1\nv: 1\n")

	v3 := f.newRevision("3")
	v3.Spec.Containers[0].Launchable.NoHaltOnUpdate = true
	f.launchRevision(v3)
	testutil.AssertDeepEqual(f, []string{f.readAppLink("current"), f.readAppLink("last")}, []string{"app_3", "app_2"})
}

func TestPrepare_InstallsWithSameVersion(t *testing.T) {
	f := newFixture(t)
	old, changed := f.newRevision("", "bin/launch"), f.newRevision("", "bin/launch")
	f.writeExecutable(changed.Installs["app"].Dir+"/bin/launch", "#!/bin/sh\necho changed")
	running := f.launchRevision(old)
	testutil.RequireNoError(f, f.Prepare(t.Context(), changed))
	testutil.AssertDeepEqual(f, f.runProcess(running.Processes[0]), "\nv: \n")
	next := f.launchRevision(changed)
	testutil.AssertDeepEqual(f, f.runProcess(next.Processes[0]), "changed\n")
	testutil.RequireNoError(f, os.RemoveAll(old.Installs["app"].Dir))
	testutil.AssertDeepEqual(f, f.launchRevision(changed), next)
}

func TestActivate_PrunesOldConfigFiles(t *testing.T) {
	f := newFixture(t)
	first := f.newRevision("0", "bin/launch")
	f.launchRevision(first)
	for i := range maxRetainedConfigFiles {
		f.launchRevision(f.newRevision(fmt.Sprint(i + 1)))
	}
	testutil.AssertDeepEqual(f, f.runProcess(f.launchRevision(first).Processes[0]), "0\nv: 0\n")
	testutil.AssertDeepEqual(f, len(f.snapshotTree(f.home+"/config")), 1+2+maxRetainedConfigFiles)
}

func TestActivate_ReadOnlyHomeOwnedByRoot(t *testing.T) {
	f := newFixture(t)
	revision := f.newRevision("1", "bin/launch")
	f.launchRevision(revision)
	revision.Spec.Home.ReadOnly = true
	testutil.AssertDeepEqual(f, f.runProcess(f.launchRevision(revision).Processes[0]), "1\nv: 1\n")
	for relativePath, description := range f.snapshotTree(f.home) {
		isOldConfig := strings.HasPrefix(relativePath, "config/") && !strings.HasPrefix(relativePath, configPathPrefix(revision.Spec))
		if !strings.HasPrefix(description, "0 ") && !isOldConfig {
			t.Errorf("%s: %s", relativePath, description)
		}
	}
}

func TestDescribeLaunchables_EntryPoints(t *testing.T) {
	f := newFixture(t)
	revision := f.newRevision("1", "bin/launch/web", "bin/launch/a b", "bin/launch/.keep", "bin/launch/lib/x", "sbin/web",
		"bin/enable", "data")
	testutil.RequireNoError(f, os.Chmod(revision.Installs["app"].Dir+"/data", 0o644))
	names := func(entries ...string) (names []string) {
		revision.Spec.Containers[0].Launchable.EntryPoints = entries
		for _, p := range f.launchRevision(revision).Processes {
			names = append(names, p.Name+"="+p.EntryPoint)
		}
		return names
	}
	testutil.AssertDeepEqual(f, names(), []string{"a_b=bin/launch/a b", "web=bin/launch/web"})
	testutil.AssertDeepEqual(f, names("./sbin/web", "bin/launch/web", "sbin"),
		[]string{"sbin__web=sbin/web", "bin__launch__web=bin/launch/web"})
	testutil.AssertDeepEqual(f, len(f.launchRevision(f.newRevision("2")).Processes), 0)

	revision.Name = "web-0b0e2f6e-5a1d-4c57-9d0a-3f1c2b4a5d6e"
	if got := f.launchRevision(revision); got.Enable != nil || !slices.Contains(got.Env, "POD_UNIQUE_KEY="+string(revision.Name[4:])) {
		t.Errorf("UUID pod: expected POD_UNIQUE_KEY and no enable script, got %+v", got)
	}
	for entry, cause := range map[string]string{
		"absent": "no such file", "data": "not executable", ".": "not executable", "../x": "inside", "/bin/sh": "inside",
	} {
		revision.Spec.Containers[0].Launchable.EntryPoints = []string{entry}
		if err := f.Prepare(t.Context(), revision); !errdefs.IsPermanent(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", entry, err)
		}
	}
}

func TestDescribeLaunchables_HookFiles(t *testing.T) {
	f := newFixture(t)
	revision := f.newRevision("1", "bin/launch")
	testutil.RequireNoError(f, f.Prepare(t.Context(), revision))
	for relativePath, text := range map[string]string{
		"env/A": "\xff\xfep\x00o\x00d\x00\r\x00\n\x00", "env/B": "pod", "app/env/B": "\ufeffx\x00y \r\nz",
		"env/C": "pod", "app/env/C": "", "env/D": "\n", "env/.E": "hidden",
		"env/FORMER": "left by an earlier run_as", configPathPrefix(revision.Spec) + ".yaml": "edited",
	} {
		f.writeExecutable(filepath.Join(f.home, relativePath), text)
	}
	testutil.RequireNoError(f, os.Chown(f.home+"/env/FORMER", 4242, 4242))
	got := f.launchRevision(revision)
	isManaged := func(v string) bool { return strings.Contains(v, "_") && !strings.HasPrefix(v, "FORMER") }
	testutil.AssertDeepEqual(f, slices.DeleteFunc(got.Env, isManaged), []string{"A=pod", "B=x\ny", "D="})
	testutil.AssertDeepEqual(f, f.runProcess(got.Processes[0]), "1\nedited")

	f.writeExecutable(f.home+"/env/HUGE", strings.Repeat("x", maxFileSize+1))
	if _, err := f.DescribeLaunchables(t.Context(), revision); err == nil || !strings.Contains(err.Error(), "env/HUGE is larger") {
		t.Errorf("got %v", err)
	}
}

func TestDescribeLaunchables_DockerLaunchable(t *testing.T) {
	f := newFixture(t)
	revision := f.newRevision("1")
	container := &revision.Spec.Containers[0]
	container.Artifact = nil
	container.Image = "image"
	container.Env = []pod.EnvVar{{Name: "PEM", Value: "a\nb"}}
	f.writeExecutable(f.home+"/docker_mounts.d/hook",
		"a: {Type: bind, Source: /srv, Target: /a}\nb: {Type: bind, Source: /etc/ssl, Target: '/b:ro'}\nc: {Type: tmpfs}")
	got := f.launchRevision(revision)
	testutil.AssertDeepEqual(f, got.Binds, []BindMount{{"/srv", "/a", false}, {"/etc/ssl", "/b", true}, {f.home, f.home, true}})
	if !slices.Contains(got.Env, "PEM=a\nb") || !slices.Contains(got.Env, "POD_ID=hello") || got.Processes != nil {
		t.Errorf("got %+v", got)
	}
	for _, relativePath := range []string{"/docker_mounts.d", "/docker_mounts.d/hook"} {
		testutil.RequireNoError(f, os.Chown(f.home+relativePath, nobody, nobody))
		if _, err := f.DescribeLaunchables(t.Context(), revision); err == nil || !strings.Contains(err.Error(), "owned by root") {
			t.Errorf("%s owned by the pod's user: got %v", relativePath, err)
		}
		testutil.RequireNoError(f, os.Chown(f.home+relativePath, 0, 0))
	}
}

// TestHome_UntrustedEntries replaces each path that Berth uses with each kind of entry that the pod's user could create,
// and checks that nothing outside the home is read or modified.
func TestHome_UntrustedEntries(t *testing.T) {
	f := newFixture(t)
	outside := t.TempDir()
	for _, relativePath := range []string{"SECRET", "POD_ID", "env/SECRET", "installs/x", "current"} {
		f.writeExecutable(filepath.Join(outside, relativePath), "secret")
	}
	originalSnapshot := f.snapshotTree(outside)
	v1, v2 := f.newRevision("1", "bin/launch"), f.newRevision("2", "bin/launch")
	for _, relativePath := range []string{
		"config", "env", "app", "app/env", "app/installs", "app/installs/app_2", "app/current", "app/last", "current_manifest.yaml",
		"docker_mounts.d", "env/POD_ID", "env/EXTRA", "env/.berth-new", "app/env/ONLY_1", configPathPrefix(v2.Spec) + ".yaml",
	} {
		for kind, createEntry := range map[string]func(path string) error{
			"directory link": func(path string) error { return os.Symlink(outside, path) },
			"relative link": func(path string) error {
				target, _ := filepath.Rel(filepath.Dir(path), outside+"/SECRET")
				return os.Symlink(target, path)
			},
			"fifo":      func(path string) error { return syscall.Mkfifo(path, 0o666) },
			"directory": func(path string) error { return os.MkdirAll(path+"/full", 0o755) },
		} {
			t.Log(relativePath, kind)
			f.launchRevision(v1)
			path := filepath.Join(f.home, relativePath)
			testutil.RequireNoError(f, os.RemoveAll(path), createEntry(path))
			got := f.launchRevision(v2)
			testutil.AssertDeepEqual(f, f.runProcess(got.Processes[0]), "2\nv: 2\n")
			if strings.Contains(fmt.Sprint(got), "secret") {
				t.Errorf("a file outside the home was read: %v", got.Env)
			}
			testutil.RequireNoError(f, os.RemoveAll(path), createEntry(path), f.Uninstall("web"), f.Delete("web"))
			testutil.AssertDeepEqual(f, f.snapshotTree(outside), originalSnapshot)
		}
	}
}

func TestUninstall_RetainsPodFiles(t *testing.T) {
	f := newFixture(t)
	f.launchRevision(f.newRevision("1", "bin/launch"))
	f.writeExecutable(f.home+"/env/FROM_HOOK", "x")
	testutil.RequireNoError(f, f.Uninstall("web"), f.Uninstall("web"))
	if _, err := os.Lstat(f.home); err == nil {
		t.Errorf("expected the empty home to be deleted, got %v", f.snapshotTree(f.home))
	}

	f.launchRevision(f.newRevision("1", "bin/launch"))
	f.launchRevision(f.newRevision("2", "bin/launch"))
	for _, relativePath := range []string{"data/db", "app/state", "config/own.yaml"} {
		f.writeExecutable(filepath.Join(f.home, relativePath), "12345")
	}
	testutil.RequireNoError(f, os.Symlink("db", f.home+"/data/current"))
	if retained, _ := f.ListRetained(); retained != nil || f.Delete("web") == nil {
		t.Fatal("the home of an installed pod was listed as retained, or deleted")
	}
	testutil.RequireNoError(f, f.Uninstall("web"))
	testutil.AssertDeepEqual(f, slices.Sorted(maps.Keys(f.snapshotTree(f.home))),
		[]string{".", "app", "app/state", "config", "config/own.yaml", "data", "data/current", "data/db"})
	retained, err := f.ListRetained()
	testutil.AssertDeepEqual(f, retained, []RetainedHome{{"web", fsutil.MeasureTree(f.homePath("web")).AllocatedBytes}})
	testutil.RequireNoError(f, err, f.Delete("web"))
	retained, _ = f.ListRetained()
	testutil.AssertDeepEqual(f, len(retained), 0)
}
