package oci

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/platform/cgroup"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestBuildArgv(t *testing.T) {
	for name, test := range map[string]struct {
		command, args, expected []string
	}{
		"image defaults":     {expected: []string{"/bin/app", "serve"}},
		"args replace CMD":   {args: []string{"check"}, expected: []string{"/bin/app", "check"}},
		"command drops CMD":  {command: []string{"sh"}, expected: []string{"sh"}},
		"cleared entrypoint": {command: []string{""}, args: []string{"ls"}, expected: []string{"ls"}},
	} {
		t.Run(name, func(t *testing.T) {
			container := newTestContainer()
			container.Resolved = pod.ResolvedContainer{Command: test.command, Args: test.args}
			testutil.AssertDeepEqual(t, container.buildArgv(), test.expected)
		})
	}
}

func TestBuildConfig_PermanentErrors(t *testing.T) {
	for name, configure := range map[string]func(*Container){
		"no command":             func(container *Container) { container.Resolved.Command = []string{""} },
		"unavailable capability": func(container *Container) { container.Spec.Security.AddCaps = []string{"CAP_SYS_MODULE"} },
	} {
		container := newTestContainer()
		configure(container)
		_, err := container.buildConfigForHost(newTestHost())
		testutil.AssertEqual(t, name, errdefs.IsPermanent(err), true)
	}
}

func TestResolveCapabilities(t *testing.T) {
	available := []string{"CAP_CHOWN", "CAP_KILL", "CAP_SYS_ADMIN"}
	for _, test := range []struct{ add, drop, expected string }{
		{expected: "CAP_CHOWN CAP_KILL"},
		{add: "ALL", drop: "CAP_KILL", expected: "CAP_CHOWN CAP_SYS_ADMIN"},
		{add: "CAP_SYS_ADMIN", drop: "ALL", expected: "CAP_SYS_ADMIN"},
		{add: "CAP_SYS_ADMIN", drop: "CAP_SYS_ADMIN", expected: "CAP_CHOWN CAP_KILL"},
		{add: "ALL", drop: "ALL"},
	} {
		actual, err := resolveCapabilities(pod.Security{AddCaps: strings.Fields(test.add), DropCaps: strings.Fields(test.drop)}, available)
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, "add "+test.add+", drop "+test.drop, strings.Join(actual, " "), test.expected)
	}
}

func TestBuildConfig_PrivilegedSiblingKeepsSysReadOnly(t *testing.T) {
	container := newTestContainer()
	container.Pod.Containers = append(container.Pod.Containers, pod.Container{Security: pod.Security{Privileged: true}})
	config := testutil.MustGet(container.buildConfigForHost(newTestHost()))
	access := map[string]string{}
	for _, mount := range config.Mounts {
		access[mount.Destination] = mount.Options[len(mount.Options)-1]
	}
	testutil.AssertEqual(t, "sysfs mount", access["/sys"], "rw")
	testutil.AssertEqual(t, "cgroup mount", access["/sys/fs/cgroup"], "ro")
	testutil.AssertEqual(t, "/sys is a read-only path", slices.Contains(config.Linux.ReadonlyPaths, "/sys"), true)
}

func TestBuildMounts_ReplacementAndOrder(t *testing.T) {
	container := newTestContainer()
	container.Binds = []Bind{
		{Source: "child", Destination: "/data/child"}, {Source: "replaced", Destination: "/data"}, {Source: "parent", Destination: "data/"},
		{Source: "shm", Destination: "/dev/shm"}, {Source: "dev", Destination: "/dev"},
	}
	var sources []string
	for _, mount := range container.buildMounts() {
		sources = append(sources, mount.Source)
	}
	testutil.AssertEqual(t, "mount sources", strings.Join(sources, " "), "proc sysfs parent dev child shm cgroup")
}

func TestBuildConfig_SeccompProfile(t *testing.T) {
	container := newTestContainer()
	container.SeccompDir = t.TempDir()
	testutil.RequireNoError(t,
		os.WriteFile(filepath.Join(container.SeccompDir, "log.json"), []byte(`{"defaultAction":"SCMP_ACT_LOG"}`), 0o600),
		os.WriteFile(filepath.Join(container.SeccompDir, "empty.json"), []byte(`{}`), 0o600),
	)
	for _, invalid := range []string{"empty.json", "missing.json", "../" + filepath.Base(container.SeccompDir) + "/log.json"} {
		container.Spec.Security.SeccompProfile = invalid
		if _, err := container.buildConfigForHost(newTestHost()); err == nil {
			t.Errorf("profile %s: expected an error", invalid)
		}
	}
	container.Spec.Security.SeccompProfile = "log.json"
	config := testutil.MustGet(container.buildConfigForHost(newTestHost()))
	testutil.AssertEqual(t, "default action", config.Linux.Seccomp.DefaultAction, specs.ActLog)

	container.Spec.Security = pod.Security{SeccompUnconfined: true}
	config = testutil.MustGet(container.buildConfigForHost(newTestHost()))
	testutil.AssertEqual(t, "unconfined filter", config.Linux.Seccomp, nil)
}

func TestConvertResources_Bounds(t *testing.T) {
	testutil.AssertEqual(t, "no resources", ConvertResources(pod.Resources{}), cgroup.Limits{})
	testutil.AssertEqual(t, "minimum", ConvertResources(pod.Resources{CPURequest: 1, CPULimit: 1}),
		cgroup.Limits{CPUShares: 2, CPUQuota: 1000, CPUPeriod: 100_000})
	testutil.AssertEqual(t, "maximum", ConvertResources(pod.Resources{CPURequest: 1_000_000}), cgroup.Limits{CPUShares: 262144})
}

func TestFormatLowerDirs(t *testing.T) {
	testutil.AssertEqual(t, "two layers", Rootfs{Layers: []string{"/layers/a:1", "/layers/b"}}.formatLowerDirs("/empty"), `b:a\:1`)
	testutil.AssertEqual(t, "one layer", Rootfs{Layers: []string{"/layers/a"}}.formatLowerDirs("/em,pty"), `a:/em\,pty`)
}

func TestBuildArgv_ClearedComposeEntrypointKeepsCommand(t *testing.T) {
	container := newTestContainer()
	container.Pod.Compat.Compose = true
	container.Resolved.Command = []string{""}
	testutil.AssertDeepEqual(t, container.buildArgv(), []string{"serve"})
}

func TestBuildConfig_Limits(t *testing.T) {
	container := newTestContainer()
	container.Spec.Resources.MemoryLimit = 1 << 30
	container.Spec.Limits = pod.Limits{
		Ulimits: []pod.Ulimit{{Name: "memlock", Soft: 1, Hard: pod.Unlimited}, {Name: "nofile", Soft: pod.Unlimited, Hard: pod.Unlimited}},
		MaxPIDs: 7, MemoryAndSwap: 2 << 30, CPUSet: "0", OOMScoreAdjustment: new(0),
	}
	config := testutil.MustGet(container.buildConfigForHost(newTestHost()))
	testutil.AssertDeepEqual(t, config.Process.Rlimits, []specs.POSIXRlimit{
		{Type: "RLIMIT_NOFILE", Soft: 4096, Hard: 4096}, {Type: "RLIMIT_MEMLOCK", Soft: 1, Hard: 1<<64 - 1},
	})
	resources := config.Linux.Resources
	testutil.AssertDeepEqual(t, []int64{*resources.Pids.Limit, *resources.Memory.Swap}, []int64{7, 2 << 30})
	testutil.AssertEqual(t, "CPUs", resources.CPU.Cpus, "0")
	testutil.AssertEqual(t, "OOM score", *config.Process.OOMScoreAdj, 0)
}

func TestBuildConfig_HostDevices(t *testing.T) {
	dir := t.TempDir()
	container := newTestContainer()
	container.Spec.HostDevices = []pod.HostDevice{{HostPath: dir, Path: "/dev/cards", Permissions: "r"}}
	if _, err := container.buildConfigForHost(newTestHost()); err == nil || errdefs.IsPermanent(err) {
		t.Errorf("directory without a device: got %v, expected a retryable error", err)
	}
	testutil.RequireNoError(t, os.Symlink("/dev/zero", filepath.Join(dir, "card0")))
	linux := testutil.MustGet(container.buildConfigForHost(newTestHost())).Linux
	testutil.AssertEqual(t, "device path", linux.Devices[0].Path, "/dev/cards/card0")
	testutil.AssertDeepEqual(t, linux.Resources.Devices[1:], []specs.LinuxDeviceCgroup{
		{Allow: true, Type: "c", Major: new(int64(1)), Minor: new(int64(5)), Access: "r"},
	})
}
