//go:build linux

package workloads

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/vm"
)

func TestExamples_Validate(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(testutil.RepositoryRoot(), "examples", "*.yaml"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no examples: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		args := []string{"validate", file}
		if key := regexp.MustCompile(`(?m)^# Key: (\S+)`).FindSubmatch(text); key != nil {
			args = append(args, "--key="+string(key[1]))
		}
		// Only the update strategy and its note may follow the result, so a warning fails the test.
		expected := regexp.MustCompile(`\A` + regexp.QuoteMeta(file) + ` is valid\n(  (Overlap:|Rollback:|An image's VOLUME) .*\n)*\z`)
		if output, err := exec.Command(vm.BinaryPath("berth"), args...).CombinedOutput(); err != nil || !expected.Match(output) {
			t.Errorf("%v: %s", err, output)
		}
	}
}

func TestExamples_RunBusybox(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		readExample := func(name string) string {
			text, err := os.ReadFile(filepath.Join(testutil.RepositoryRoot(), "examples", name))
			f.RequireNoError(err)
			return strings.ReplaceAll(string(text), "busybox:1.37", "REGISTRY/box:1")
		}
		f.StartAgent()
		f.declarePod("report", readExample("job.yaml"))
		f.deployPod("clock", readExample("sidecar.yaml"))
		f.WaitForResponse(":8080/vm", f.runOnHost("uname -n"))
		f.WaitForResponse(":8080/", "UTC")
		f.RunBerth("wait", "report")
		f.WaitForLog("/host-logs", "report")
	})
}
