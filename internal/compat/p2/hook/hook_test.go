//go:build linux

package hook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"berth/internal/compat/p2/home"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv("BE_AGENT_WITH_HOOKS"); dir != "" {
		runner := New(Options{Directory: dir, Timeout: time.Minute, Log: slog.Default()})
		_ = runner.Run(context.Background(), AfterAuthFail, PodInfo{Name: "web"})
		return
	}
	testutil.Main(m)
}

type fixture struct {
	*testing.T
	Options
	outputDir string
	log       bytes.Buffer
}

func newFixture(t *testing.T, required ...string) *fixture {
	f := &fixture{T: t, outputDir: t.TempDir()}
	f.Options = Options{
		Directory: filepath.Join(t.TempDir(), "hooks.d"), Required: required, Node: "node1",
		PodRoot: filepath.Join(t.TempDir(), "homes"), Timeout: time.Minute, Log: slog.New(slog.NewTextHandler(&f.log, nil)),
	}
	testutil.RequireNoError(f.T, os.Mkdir(f.Directory, 0o755))
	return f
}

// writeHook creates a hook that runs script in f.outputDir, and returns its path.
func (f *fixture) writeHook(name, script string) string {
	path := filepath.Join(f.Directory, name)
	testutil.RequireNoError(f.T, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\ncd %q\n%s\n", f.outputDir, script), 0o755))
	return path
}

func (f *fixture) runBeforeLaunch() error {
	return New(f.Options).Run(f.Context(), BeforeLaunch, PodInfo{Name: "web", Manifest: "raw", Spec: &pod.Spec{}})
}

func (f *fixture) assertError(cause string) {
	f.Helper()
	if err := f.runBeforeLaunch(); err == nil || !strings.Contains(err.Error(), cause) {
		f.Errorf("got %v, expected an error that contains %q", err, cause)
	}
}

func (f *fixture) readOutput(name string) string {
	data, _ := os.ReadFile(filepath.Join(f.outputDir, name))
	return string(data)
}

// waitForProcesses waits until the file "pids" lists expected processes, and the liveness of each equals alive.
func (f *fixture) waitForProcesses(expected int, alive bool) {
	f.Helper()
	testutil.WaitUntil(f.T, 20*time.Second, func() error {
		pids := strings.Fields(f.readOutput("pids"))
		if len(pids) != expected {
			return fmt.Errorf("expected %d PIDs, got %q", expected, pids)
		}
		for _, pid := range pids {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			if (err == nil && !bytes.Contains(stat, []byte(") Z"))) != alive {
				return fmt.Errorf("process %s: %s", pid, stat)
			}
		}
		return nil
	})
}

func TestRun_OrderAndFailures(t *testing.T) {
	f := newFixture(t, "30-gate")
	f.writeHook("20-optional", "echo 20 >>order; echo oops >&2; exit 1")
	f.writeHook("10-first", "echo 10 >>order")
	f.writeHook("30-gate", "echo 30 >>order; echo secret; test ! -e closed")
	f.writeHook("40-last", "echo 40 >>order")
	testutil.RequireNoError(f.T, os.Chmod(f.writeHook("README", "echo README >>order"), 0o644))
	testutil.RequireNoError(f.T, os.Mkdir(filepath.Join(f.Directory, "lib"), 0o755))
	testutil.RequireNoError(f.T, f.runBeforeLaunch())
	testutil.RequireNoError(f.T, os.WriteFile(filepath.Join(f.outputDir, "closed"), nil, 0o644))
	if err := f.runBeforeLaunch(); fmt.Sprint(err) != "before_launch: required hook 30-gate: exit status 1" {
		t.Errorf("got %v", err)
	}
	if got := strings.Fields(f.readOutput("order")); !cmp.Equal(got, []string{"10", "20", "30", "40", "10", "20", "30"}) {
		t.Errorf("order = %q", got)
	}
	if !strings.Contains(f.log.String(), "hook=20-optional line=oops") {
		t.Errorf("log = %s", &f.log)
	}
}

func TestRun_RequiredHookNotRunnable(t *testing.T) {
	f := newFixture(t, "gate")
	f.assertError("not in the hook directory")
	path := f.writeHook("gate", "")
	testutil.RequireNoError(f.T, os.WriteFile(path, []byte("#!/bin/sh\r\n"), 0o755))
	f.assertError("CRLF")
	testutil.RequireNoError(f.T, os.Chmod(path, 0o644))
	f.assertError("not executable")
	testutil.RequireNoError(f.T, os.RemoveAll(f.Directory))
	f.assertError("not in the hook directory")
}

func TestRun_NoHooks(t *testing.T) {
	f := newFixture(t)
	testutil.RequireNoError(f.T, f.runBeforeLaunch())
	f.Directory = ""
	testutil.RequireNoError(f.T, f.runBeforeLaunch())
	if _, err := os.Stat(f.PodRoot); err == nil || f.log.Len() > 0 {
		t.Errorf("expected no home and no log output, got log %q", &f.log)
	}
}

func TestRun_Environment(t *testing.T) {
	t.Setenv("AGENTS_OWN", "x")
	f := newFixture(t, "show")
	f.writeHook("show", `env | grep -v PWD= | grep -v _MANIFEST= | sort >env
		cp "$HOOKED_POD_MANIFEST" manifest; printf %s "$HOOKED_POD_MANIFEST" >path`)
	const key = "0b0e2f6e-5a1d-4c57-9d0a-3f1c2b4a5d6e"
	info := PodInfo{Name: "web-" + key, Manifest: "raw\n", Spec: &pod.Spec{Home: &pod.Home{ID: "web", RunAs: "nobody", ReadOnly: true}}}
	testutil.RequireNoError(f.T, New(f.Options).Run(t.Context(), AfterInstall, info))
	dir := filepath.Join(f.PodRoot, string(info.Name))
	expected := []string{
		"HOOK=hooks.d",
		"HOOKED_CONFIG_DIR_PATH=" + dir + "/config",
		"HOOKED_CONFIG_PATH=" + home.New(f.PodRoot).GetIdentity(info.Name, info.Spec).ConfigPath,
		"HOOKED_ENV_PATH=" + dir + "/env",
		"HOOKED_NODE=node1",
		"HOOKED_POD_HOME=" + dir,
		"HOOKED_POD_ID=web",
		"HOOKED_POD_NAME=web-" + key,
		"HOOKED_POD_READ_ONLY=true",
		"HOOKED_POD_UNIQUE_KEY=" + key,
		"HOOKED_SYSTEM_POD_ROOT=" + f.PodRoot,
		"HOOK_EVENT=after_install",
	}
	if diff := cmp.Diff(expected, strings.Fields(f.readOutput("env"))); diff != "" {
		t.Error(diff)
	}
	if _, err := os.Stat(f.readOutput("path")); err == nil || f.readOutput("manifest") != "raw\n" {
		t.Errorf("expected a deleted temporary manifest; contents %q, stat error %v", f.readOutput("manifest"), err)
	}

	testutil.RequireNoError(f.T, New(f.Options).Run(t.Context(), AfterAuthFail, PodInfo{Name: "bad"}))
	if _, err := os.Stat(filepath.Join(f.PodRoot, "bad")); err == nil || !strings.Contains(f.readOutput("env"), "HOOKED_POD_ID=bad\n") {
		t.Errorf("a rejected pod has a home or an unexpected environment:\n%s", f.readOutput("env"))
	}
}

func TestRun_HookVariablesForNonP2Pod(t *testing.T) {
	f := newFixture(t)
	f.writeHook("add", `echo 'a $(B)' >"$HOOKED_ENV_PATH/ZONE"`)
	testutil.RequireNoError(f.T, f.runBeforeLaunch())
	got, err := home.New(f.PodRoot).ReadHookEnv("web")
	if diff := cmp.Diff([]pod.EnvVar{{Name: "ZONE", Value: "a $(B)", NoExpand: true}}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

const spawnChildrenScript = `sleep 300 & echo $! >>pids; (sleep 300 & echo $! >>pids); echo $$ >>pids; `

func TestRun_CancellationKillsDescendants(t *testing.T) {
	f := newFixture(t)
	f.writeHook("slow", `trap '' TERM; setsid sleep 300 & echo $! >>pids; `+spawnChildrenScript+"wait")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- New(f.Options).Run(ctx, AfterAuthFail, PodInfo{Name: "web"}) }()
	f.waitForProcesses(4, true)
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	f.waitForProcesses(4, false)
}

func TestRun_Timeout(t *testing.T) {
	f := newFixture(t)
	f.Timeout = 50 * time.Millisecond
	f.writeHook("slow", "sleep 300")
	testutil.RequireNoError(f.T, f.runBeforeLaunch())
	f.Required = []string{"slow"}
	f.assertError("killed after 50ms")
}

func TestRun_AgentExitKillsHook(t *testing.T) {
	f := newFixture(t)
	f.writeHook("slow", spawnChildrenScript+"wait")
	agent := exec.Command("/proc/self/exe")
	agent.Env = append(os.Environ(), "BE_AGENT_WITH_HOOKS="+f.Directory, "TMPDIR="+t.TempDir())
	testutil.RequireNoError(f.T, agent.Start())
	f.waitForProcesses(3, true)
	testutil.RequireNoError(f.T, agent.Process.Kill())
	_ = agent.Wait()
	f.waitForProcesses(3, false)
}

func TestRun_BackgroundChildSurvives(t *testing.T) {
	f := newFixture(t, "start")
	f.writeHook("start", "sleep 30 & echo $! >pids")
	testutil.RequireNoError(f.T, f.runBeforeLaunch())
	f.waitForProcesses(1, true)
}

func TestRun_OutputLimit(t *testing.T) {
	f := newFixture(t, "loud")
	f.writeHook("loud", `printf 'a\033[2Jb\r\n'; head -c 3000000 /dev/zero | tr '\0' x; seq 500000; touch ended`)
	testutil.RequireNoError(f.T, f.runBeforeLaunch())
	log := f.log.String()
	if strings.Count(log, "\n") != maxLines+1 || len(log) > 64<<10 || !strings.Contains(log, `line="a\x1b[2Jb"`) {
		t.Errorf("logged %d bytes: %.300s", len(log), log)
	}
}

func TestRun_InsecurePermissions(t *testing.T) {
	const other = 4242
	for name, makeInsecure := range map[string]func(f *fixture, path string) error{
		"file":  func(_ *fixture, path string) error { return os.Chmod(path, 0o757) },
		"owner": func(_ *fixture, path string) error { return os.Chown(path, other, 0) },
		"group": func(_ *fixture, path string) error {
			return errors.Join(os.Chown(path, 0, other), os.Chmod(path, 0o775))
		},
		"directory": func(f *fixture, _ string) error { return os.Chmod(f.Directory, 0o777|os.ModeSticky) },
		"parent":    func(f *fixture, _ string) error { return os.Chown(filepath.Dir(f.Directory), other, 0) },
		"link's target": func(f *fixture, path string) error {
			dir := f.TempDir()
			target := "../../" + filepath.Base(dir) + "/gate"
			testutil.RequireNoError(f.T, os.Rename(path, dir+"/gate"), os.Symlink(target, path), f.runBeforeLaunch())
			return errors.Join(os.Remove(f.outputDir+"/ran"), os.Chmod(dir, 0o777))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "gate")
			testutil.RequireNoError(f.T, makeInsecure(f, f.writeHook("gate", "echo yes >ran")))
			f.assertError("not run")
			if f.readOutput("ran") != "" {
				t.Error("the insecure hook was executed")
			}
		})
	}
}
