package process

import (
	"os"
	"path/filepath"
	"testing"

	"berth/test/testutil"
)

func startShell(t *testing.T, reaper *Reaper, script string) *Process {
	t.Helper()
	child, err := reaper.Start(Command{Argv: []string{"/bin/sh", "-c", script}}, nil)
	testutil.RequireNoError(t, err)
	t.Cleanup(child.Release)
	t.Cleanup(child.Kill)
	return child
}

func TestReaper_ExitStatus(t *testing.T) {
	reaper := testutil.MustGet(NewReaper(nil))
	testutil.AssertEqual(t, "exit", startShell(t, reaper, "exit 3").Wait(), ExitStatus{Code: 3})
	sleeper := startShell(t, reaper, "exec /bin/sleep 60")
	testutil.RequireNoError(t, sleeper.Signal("SIGTERM"))
	testutil.AssertEqual(t, "signal", sleeper.Wait(), ExitStatus{Code: 143, Signal: 15})
}

func TestReaper_FreezePreservesUnreleasedExits(t *testing.T) {
	reaper := testutil.MustGet(NewReaper(nil))
	released := startShell(t, reaper, "exit 1")
	unreleased := startShell(t, reaper, "exit 2")
	released.Wait()
	released.Release()
	unreleased.Wait()
	waitStatuses, resume := reaper.Freeze()
	defer resume()

	successor := testutil.MustGet(NewReaper(waitStatuses))
	testutil.AssertEqual(t, "unreleased", successor.Adopt(unreleased.ID()).Wait(), ExitStatus{Code: 2})
	testutil.AssertEqual(t, "released", successor.Adopt(released.ID()).Wait(), ExitStatus{Lost: true})
}

func TestAdopt_ReusedPID(t *testing.T) {
	id := testutil.MustGet(Identify(os.Getpid()))
	id.StartTime++
	adopted := testutil.MustGet(NewReaper(nil)).Adopt(id)
	adopted.Kill()
	testutil.AssertEqual(t, "status", adopted.Wait(), ExitStatus{Lost: true})
}

func TestWithArgv_SearchOrder(t *testing.T) {
	dir := t.TempDir()
	testutil.RequireNoError(t, os.Mkdir(filepath.Join(dir, "bin"), 0o755))
	for _, name := range []string{"both", "bin/both", "bin/tool"} {
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o755))
	}
	base := Command{Dir: dir, Env: []string{"PATH=/nonexistent:bin"}}
	for program, expected := range map[string]string{"both": "both", "tool": "bin/tool", "bin/both": "bin/both"} {
		command, err := base.WithArgv([]string{program, "arg"})
		testutil.RequireNoError(t, err)
		testutil.AssertDeepEqual(t, command.Argv, []string{filepath.Join(dir, expected), "arg"})
	}
	if _, err := base.WithArgv([]string{"./tool"}); err == nil {
		t.Error("expected an error: a path with a directory must not be searched in PATH")
	}
}

func TestWithArgv_EmptyArgv(t *testing.T) {
	command, err := Command{}.WithArgv(nil)
	testutil.AssertEqual(t, "error", err, ErrEmptyArgv)
	testutil.AssertDeepEqual(t, command.Argv, []string{""})
}
