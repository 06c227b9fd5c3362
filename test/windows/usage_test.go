//go:build windows && wine

package windows

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"berth/internal/api/usageapi"
	"berth/internal/pod"
	"berth/test/testutil"
)

// TestUsage covers what Wine implements. Its job objects report no CPU time and no I/O.
func TestUsage(t *testing.T) {
	f := newFixture(t, nil)
	f.startAgent()
	f.waitForReady("web", f.setManifest("web", f.formatServerManifest("-body=one")))
	_, err := httpGet(":8080/alloc/200")
	testutil.RequireNoError(t, err)
	f.waitUntil(func() error {
		var rates usageapi.Rates
		output := f.runCLI("top", "web", "--json", "--interval=100ms")
		testutil.RequireNoError(t, json.Unmarshal([]byte(output), &rates))
		if len(rates.Warnings) > 0 || rates.Total.MemoryBytes < 200<<20 || rates.Total.PIDCount < 1 || rates.Host.MemoryBytes == 0 {
			return fmt.Errorf("expected a process with 200 MiB, got %s", output)
		}
		return nil
	})

	getArtifact := func() usageapi.ItemUsage {
		var report usageapi.DiskReport
		testutil.RequireNoError(t, json.Unmarshal([]byte(f.runCLI("df", "--json")), &report))
		index := slices.IndexFunc(report.Items, func(item usageapi.ItemUsage) bool { return item.Kind == usageapi.KindArtifact })
		if index < 0 || len(report.Warnings) > 0 {
			t.Fatalf("expected an artifact and no warning, got %+v", report)
		}
		return report.Items[index]
	}
	artifact := getArtifact()
	testutil.AssertDeepEqual(t, artifact.Owners, []pod.Name{"web"})
	testutil.AssertEqual(t, "the artifact includes the app", artifact.Bytes > int64(len(f.readBinary(appExe))), true)
	file := filepath.Join(artifact.Path, "file")
	testutil.RequireNoError(t, os.WriteFile(file, make([]byte, 1<<20), 0o600), os.Link(file, file+".link"))
	testutil.AssertEqual(t, "MiB added by a file with two links", (getArtifact().Bytes-artifact.Bytes+1<<19)>>20, 1)
	f.removeAllPods()
}
