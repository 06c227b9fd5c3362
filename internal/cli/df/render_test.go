package df

import (
	"strings"
	"testing"
	"unicode/utf8"

	"berth/internal/api/usageapi"
	"berth/internal/cli/output"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestRenderReport_FitsTerminal(t *testing.T) {
	const longName = "europe-west1-docker.pkg.dev/a-project/a-repository/an-image:1.2.3"
	report := usageapi.DiskReport{
		PruneBytes: 123_400_000, PruneVolumesBytes: 123_400_000,
		Filesystem: usageapi.Filesystem{SizeBytes: 123e10, FreeBytes: 1234e8, InodeCount: 1e8, FreeInodeCount: 1e7},
	}
	for range maxItemCount + 2 {
		report.Items = append(report.Items, usageapi.ItemUsage{
			Kind: usageapi.KindArtifact, Name: longName, Bytes: 123_400_000, SharedBytes: 123_400_000,
			Owners: []pod.Name{pod.Name(strings.Repeat("x", 63)), "b", "c"},
		})
	}
	text := renderer{style: output.Style{Width: 80}}.renderReport(report)
	for line := range strings.SplitSeq(text, "\n") {
		if utf8.RuneCountInString(line) > 80 {
			t.Errorf("line is wider than 80 columns: %q", line)
		}
	}
	testutil.AssertContains(t, text, "x +2  europe-west1-", "image:1.2.3\n... and 2 smaller items")
	text = renderer{style: output.Style{Width: 80}, showAll: true}.renderReport(report)
	testutil.AssertEqual(t, "full names", strings.Count(text, "x,b,c  "+longName), len(report.Items))
}
