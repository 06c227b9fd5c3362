package top

import (
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"berth/internal/api/usageapi"
	"berth/internal/cli/output"
	"berth/internal/pod"
	"berth/test/testutil"
)

func TestFormatMemory(t *testing.T) {
	for byteCount, expected := range map[int64]string{
		0: "0", 999: "999", 1000: "1.0Ki", 10<<20 - 1: "10Mi", 512 << 20: "512Mi", 1023 << 20: "1.0Gi", math.MaxInt64: "8.0Ei",
	} {
		testutil.AssertEqual(t, expected, formatMemory(byteCount), expected)
	}
}

func TestRenderRates_FitsTerminal(t *testing.T) {
	throughput := usageapi.Throughput{ReadBytesPerSecond: 999_000, WriteBytesPerSecond: 9_900_000}
	usage := usageapi.Usage{
		CPUCores: 123.456, MemoryBytes: 999 << 30, PIDCount: 98304, Network: &throughput, Disk: throughput, OOMKillCount: 12,
	}
	rates := usageapi.Rates{Total: usage, Host: usageapi.Host{CPUCount: 416, MemoryBytes: 999 << 30, AvailableMemoryBytes: 999 << 30}}
	for _, name := range []string{"a", "shop-a-service-with-a-long-name-1", strings.Repeat("x", 63)} {
		rates.Pods = append(rates.Pods, usageapi.PodRates{Name: pod.Name(name), Containers: []usageapi.ContainerRates{
			{Name: name, Running: true, Usage: usage, MemoryLimitBytes: 999 << 30, CPULimitCores: 0.125, ThrottledRatio: 1},
		}})
	}
	text := renderer{style: output.Style{Width: 80}}.renderRates(rates)
	for line := range strings.SplitSeq(text, "\n") {
		if utf8.RuneCountInString(line) > 80 {
			t.Errorf("line is wider than 80 columns: %q", line)
		}
	}
	testutil.AssertContains(t, text, "shop-a-s…g-name-1", "98304")
}
