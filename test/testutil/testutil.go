// Package testutil provides assertions and the sandbox for tests. Each subpackage runs one real or fake dependency.
package testutil

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Main runs a package's tests inside scripts/sandbox, where they reach only loopback and cannot modify the host's network,
// mounts or cgroups. Call it from TestMain in every package whose tests listen, dial, mount or start containers.
func Main(m *testing.M) {
	if HasSubcommand() { // Running the tests again would start another such process, without end.
		fmt.Fprintf(os.Stderr, "a test binary was started with the subcommand %q, which its TestMain must handle\n", os.Args[1])
		os.Exit(2)
	}
	EnterSandbox()
	os.Exit(m.Run())
}

// HasSubcommand reports whether the code under test has started the test binary as if it were core_plugin.
func HasSubcommand() bool { return len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") }

// EnterSandbox returns only inside the sandbox. Outside, it re-executes the program in the sandbox and exits with its exit
// code.
func EnterSandbox() {
	if InSandbox() {
		return
	}
	cmd := exec.Command(filepath.Join(RepositoryRoot(), "scripts", "sandbox"), os.Args...)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "enter the sandbox:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// RequireSandbox stops the test unless it runs inside the sandbox. Call it before modifying the host.
func RequireSandbox(t testing.TB) {
	t.Helper()
	if !InSandbox() {
		t.Fatal("this test modifies the host, so its TestMain must call testutil.Main")
	}
}

// InSandbox reports whether the program runs inside the sandbox.
func InSandbox() bool { return os.Getenv("BERTH_SANDBOX") != "" }

// RepositoryRoot returns the root directory of the source tree.
func RepositoryRoot() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// CacheDir returns the directory that caches tools and expensive fixtures between runs.
func CacheDir() string {
	if dir := os.Getenv("BERTH_CACHE"); dir != "" {
		return dir
	}
	dir, _ := os.UserCacheDir() // on error the path is relative, which still works
	return filepath.Join(dir, "berth")
}
