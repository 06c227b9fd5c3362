package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/metadata"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// assertResult checks that results has a matching entry, with a remediation if and only if level is not LevelOK.
func assertResult(t *testing.T, results []Result, check string, level Level, detail string) {
	t.Helper()
	for _, result := range results {
		matches := result.Check == check && result.Level == level && strings.Contains(result.Detail, detail)
		if matches && (result.Remediation == "") == (level == LevelOK) {
			return
		}
	}
	t.Errorf("expected a result for %s with level %s and %q, got %+v", check, level, detail, results)
}

func mountTmpfs(t *testing.T, flags uintptr, mountOptions string) string {
	dir := t.TempDir()
	testutil.RequireNoError(t, unix.Mount("tmpfs", dir, "tmpfs", flags, mountOptions))
	t.Cleanup(func() { testutil.RequireNoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func newFixture(t *testing.T, config string) (Options, *fakemetadata.Server) {
	server, err := fakemetadata.Start("127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { server.Close() })
	configPath := filepath.Join(t.TempDir(), "berth.cfg")
	testutil.RequireNoError(t, os.WriteFile(configPath, []byte(config), 0o600))
	return Options{StateDir: mountTmpfs(t, 0, "size=4g"), ConfigPath: configPath, Metadata: metadata.NewWithHosts(server.Addr())}, server
}

func TestRunChecks_HealthyHostWithoutAgent(t *testing.T) {
	opts, server := newFixture(t, "")
	machine := fakemetadata.DefaultMachine()
	machine.Scopes = []string{"https://www.googleapis.com/auth/cloud-platform"}
	server.SetMachine(machine)
	testutil.RequireNoError(t, server.SetProjectAttribute(metadata.KeyGuestAttributes, "yes"))
	testutil.RequireNoError(t, server.SetInstanceAttribute("berth-pod-web", ""))
	results := RunChecks(t.Context(), opts)
	assertResult(t, results, "agent", LevelError, "not running")
	for check, detail := range map[string]string{
		"config": opts.ConfigPath, "runtime": "version", "cgroups": "limits", "filesystem": "allows", "disk space": "4GiB",
		"metadata": "1 on the instance, 0 on", "guest attributes": "", "scopes": "", "konlet": "", "kernel": "pod networks",
	} {
		assertResult(t, results, check, LevelOK, detail)
	}
}

func TestRunChecks_UnhealthyHost(t *testing.T) {
	opts, server := newFixture(t, "[runtime]\npath = /bin/false\n")
	opts.StateDir = filepath.Join(mountTmpfs(t, unix.MS_NOEXEC, "size=1m"), "missing", "state")
	machine := fakemetadata.DefaultMachine()
	machine.Scopes = []string{"https://www.googleapis.com/auth/devstorage.read_only"}
	server.SetMachine(machine)
	testutil.RequireNoError(t, server.SetProjectAttribute(metadata.KeyGuestAttributes, "TRUE"))
	testutil.RequireNoError(t, server.SetInstanceAttribute(metadata.KeyGuestAttributes, "FALSE"))
	testutil.RequireNoError(t, server.SetInstanceAttribute("berth-pods-web", ""))
	results := RunChecks(t.Context(), opts)
	assertResult(t, results, "metadata", LevelWarning, "key berth-pods-web is ignored")
	assertResult(t, results, "runtime", LevelError, "/bin/false --version")
	assertResult(t, results, "filesystem", LevelError, "noexec")
	assertResult(t, results, "disk space", LevelError, "1MiB free")
	assertResult(t, results, "guest attributes", LevelWarning, "disabled")
	assertResult(t, results, "scopes", LevelWarning, "do not allow Cloud Logging, Secret Manager")

	machine.Token = ""
	server.SetMachine(machine)
	assertResult(t, RunChecks(t.Context(), opts), "scopes", LevelWarning, "no service account")
	server.SetFault(fakemetadata.FaultUnavailable)
	testutil.RequireNoError(t, os.WriteFile(opts.ConfigPath, []byte("[runtime]\npaht = x\n"), 0o600))
	results = RunChecks(t.Context(), opts)
	assertResult(t, results, "metadata", LevelError, "503")
	assertResult(t, results, "config", LevelError, "paht")
}

func TestCheckCgroups(t *testing.T) {
	root := t.TempDir()
	assertResult(t, []Result{checkCgroups(root)}, "cgroups", LevelError, "no cgroup filesystem is mounted")
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(root, "cgroup.controllers"), []byte("cpuset cpu io pids\n"), 0o600))
	assertResult(t, []Result{checkCgroups(root)}, "cgroups", LevelWarning, "v2 cannot limit memory")
}
