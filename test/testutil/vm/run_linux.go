// Package vm simulates a VM for end-to-end tests, with the built binaries, a metadata emulator and a real registry. Each
// test runs in its own sandbox, so it shares no ports, mounts, processes or cgroups with other tests.
package vm

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"berth/test/testutil"
)

const insideEnv = "BERTH_VM_TEST"

// Main builds the binaries and runs a package's tests. Call it from TestMain.
func Main(m *testing.M) {
	// The tests are mostly idle while revisions become proven, so parallelism can exceed the CPU count.
	_ = flag.Set("test.parallel", "6") // the command line can override it
	if os.Getenv(insideEnv) == "" {
		if err := BuildBinaries(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

// isRaceBuild reports whether the test binary was built with -race. If so, core_plugin is also built with it.
func isRaceBuild() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// BinaryPath returns the path at which BuildBinaries stores the program name: core_plugin, berth or app.
func BinaryPath(name string) string {
	if name == "core_plugin" && isRaceBuild() {
		return filepath.Join(testutil.RepositoryRoot(), "bin", "test", "race", name)
	}
	return filepath.Join(testutil.RepositoryRoot(), "bin", "test", name)
}

// BuildBinaries builds core_plugin, berth and app.
func BuildBinaries() error {
	// Test packages run concurrently. The lock prevents one from replacing a binary that another is already running.
	lock := flock.New(filepath.Join(testutil.RepositoryRoot(), "cmd"), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	sources := map[string]string{"core_plugin": "./cmd/core_plugin", "berth": "./cmd/berth", "app": "./test/testutil/app"}
	for name, source := range sources {
		cmd := exec.Command("go", "build", "-ldflags=-s", "-o", BinaryPath(name))
		cmd.Dir = testutil.RepositoryRoot()
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		if name == "core_plugin" && isRaceBuild() {
			cmd.Args = append(cmd.Args, "-race")
			cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
		}
		cmd.Args = append(cmd.Args, source)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build %s: %w\n%s", name, err, output)
		}
	}
	return nil
}

// Run calls body with a new VM in its own sandbox, in parallel with other tests. The agent is not started.
func Run(t *testing.T, body func(v *VM)) {
	t.Helper()
	RunIsolated(t, func() { body(New(t)) })
}

// RunWithEachRuntime calls Run in two subtests, with a Config that selects crun and runc.
func RunWithEachRuntime(t *testing.T, body func(v *VM)) {
	t.Helper()
	if os.Getenv(insideEnv) == "" { // the sandbox runs one test, which may call t.Setenv
		t.Parallel()
	}
	for _, runtime := range []string{"crun", "runc"} {
		t.Run(runtime, func(t *testing.T) {
			Run(t, func(v *VM) {
				v.Config = "[runtime]\npath = " + runtime + "\n"
				body(v)
			})
		})
	}
}

// RunIsolated is like Run, for a test that creates its own VMs. It re-executes the test binary in a new sandbox.
// The calling process gets the attributes that body has set with t.Attr. Inside the sandbox the result is nil.
func RunIsolated(t *testing.T, body func()) (attributes map[string]string) {
	t.Helper()
	if os.Getenv(insideEnv) == t.Name() {
		body()
		return nil
	}
	t.Parallel()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command(filepath.Join(testutil.RepositoryRoot(), "scripts", "sandbox"), os.Args[0], "-test.v", "-test.run", pattern)
	flag.Visit(func(f *flag.Flag) {
		if f.Name == "test.timeout" || !strings.HasPrefix(f.Name, "test.") {
			cmd.Args = append(cmd.Args, "-"+f.Name+"="+f.Value.String())
		}
	})
	cmd.Env = append(os.Environ(), insideEnv+"="+t.Name())
	output, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		t.Fail()
	}
	attributes = map[string]string{}
	for line := range strings.Lines(string(output)) {
		line = strings.TrimRight(line, "\n")
		if attribute, found := strings.CutPrefix(line, "=== ATTR  "+t.Name()+" "); found {
			key, value, _ := strings.Cut(attribute, " ")
			attributes[key] = value
		} else if t.Failed() || strings.HasPrefix(line, "    ") {
			t.Log(line)
		}
	}
	return attributes
}
