//go:build windows && wine

package windows

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"berth/internal/platform/winservice"
)

// findPIDs returns the IDs of the processes whose executable has the given base name.
func findPIDs(name string) []int {
	var found []int
	for pid, file := range winservice.ListProcesses() {
		if strings.EqualFold(file, name) {
			found = append(found, pid)
		}
	}
	return found
}

func (f *fixture) waitForProcessCount(name string, expected int) []int {
	f.Helper()
	var found []int
	f.waitUntil(func() error {
		found = findPIDs(name)
		if len(found) != expected {
			return fmt.Errorf("%s: expected %d processes, got %d", name, expected, len(found))
		}
		return nil
	})
	return found
}

func (f *fixture) killProcesses(names ...string) {
	for _, name := range names {
		for _, pid := range findPIDs(name) {
			if process, err := os.FindProcess(pid); err == nil { // fails if the process has exited
				_ = process.Kill()
				_, _ = process.Wait()
			}
		}
	}
}

func (f *fixture) requireSamePIDs(name string, expectedPIDs []int) {
	f.Helper()
	actualPIDs := findPIDs(name)
	if len(expectedPIDs) == 0 || !slices.Equal(slices.Sorted(slices.Values(actualPIDs)), slices.Sorted(slices.Values(expectedPIDs))) {
		f.Fatalf("%s: expected the process IDs %v, got %v", name, expectedPIDs, actualPIDs)
	}
}

// waitForNewProcess waits until exactly one process runs the named executable, and its ID differs from previousPIDs[0].
func (f *fixture) waitForNewProcess(name string, previousPIDs []int) {
	f.Helper()
	f.waitUntil(func() error {
		if actualPIDs := findPIDs(name); len(actualPIDs) != 1 || actualPIDs[0] == previousPIDs[0] {
			return fmt.Errorf("%s: expected one process other than %v, got %v", name, previousPIDs, actualPIDs)
		}
		return nil
	})
}
