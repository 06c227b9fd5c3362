package network

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

// The tests in this file pin the files below RunDir, which an upgraded agent reads while the pods keep running.

// installGoldenFile copies testdata/name to path and returns its contents.
func installGoldenFile(t *testing.T, name, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	return strings.TrimSpace(string(data))
}

func assertFileContents(t *testing.T, path, expected string) {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, strings.TrimSpace(string(data)), expected)
}

// assertRecord uses reflect.DeepEqual, because cmp.Diff rejects the unexported fields of netip.Addr.
func assertRecord[T any](t *testing.T, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("expected %+v, got %+v", expected, actual)
	}
}

func TestFormat_PodRecord(t *testing.T) {
	runDir := t.TempDir()
	path := filepath.Join(runDir, "network/pods/web.json")
	golden := installGoldenFile(t, "pod.json", path)
	manager := New(Options{ID: "0000000a", RunDir: runDir})
	testutil.RequireNoError(t, manager.allocations.ensureLoaded())
	assertRecord(t, manager.allocations.pods["web"], podRecord{RoutedRun: 2, Stabilizing: true, Runs: map[int]runRecord{2: {
		HostNetwork:  true,
		Address:      netip.MustParseAddr("198.18.0.2"),
		Ports:        []portBinding{{Protocol: pod.UDP, IP: netip.MustParseAddr("192.0.2.1"), Port: 8080, ContainerPort: 80}},
		OpenFirewall: true,
		Released:     true,
	}}})
	testutil.RequireNoError(t, os.Remove(path))
	manager.allocations.updatePod("web", func(*podRecord) {})
	assertFileContents(t, path, golden)
}

func TestFormat_SharedRecord(t *testing.T) {
	runDir := t.TempDir()
	path := filepath.Join(runDir, "network/shared.json")
	golden := installGoldenFile(t, "shared.json", path)
	manager := New(Options{ID: "0000000a", RunDir: runDir})
	manager.loadRouting()
	assertRecord(t, manager.routing, routingRecord{
		Range:    netip.MustParsePrefix("198.18.0.0/20"),
		Resolver: netip.MustParseAddr("127.0.0.53"),
		Uplinks:  []string{"eth0"},
	})
	testutil.RequireNoError(t, os.Remove(path))
	manager.saveRouting(manager.routing)
	assertFileContents(t, path, golden)
}

func TestFormat_NamespacePath(t *testing.T) {
	manager := New(Options{ID: "0000000a", RunDir: "/run/berth"})
	actual := manager.newPodNetwork(pod.RunID{Pod: "web", RunNumber: 3}, runRecord{}).NamespacePath
	testutil.AssertDeepEqual(t, actual, "/run/berth/network/namespaces/web.3")
}
