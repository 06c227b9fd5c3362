//go:build linux

// Package e2e tests deploys, rollbacks, boots and the supervisor through the built binaries, with a real registry and OCI
// runtime.
package e2e

import (
	"testing"

	"berth/test/testutil/vm"
)

func TestMain(m *testing.M) { vm.Main(m) }

// requireSingleProcess returns the PID of the process whose command line contains text. It stops the test unless exactly
// one matches.
func requireSingleProcess(t testing.TB, text string) int {
	t.Helper()
	pids := vm.FindProcesses(text)
	if len(pids) != 1 {
		t.Fatalf("processes with %q: got %v, expected one", text, pids)
	}
	return pids[0]
}
