//go:build linux

package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"
)

func TestRow_FormatResult(t *testing.T) {
	type samples = map[column][]float64
	for _, c := range []struct {
		requirement target
		samples     samples
		failed      column
		expected    string
	}{
		{newSpeedupTarget(3), samples{berthColumn: {90, 10, 9}, dockerColumn: {100}, podmanColumn: {20, 40}}, "", "3.0x, met"},
		{newSpeedupTarget(3), samples{berthColumn: {10}, dockerColumn: {29.9}, podmanColumn: {100}}, "", "2.9x, **missed**"},
		{newSpeedupTarget(2), samples{berthColumn: {10}, dockerColumn: {1}, podmanColumn: {25}}, dockerColumn, "2.5x, met"},
		{newSpeedupTarget(5, dockerColumn), samples{berthColumn: {10}, dockerColumn: {50}, containerdColumn: {20}}, "", "5.0x, met"},
		{newSpeedupTarget(3), samples{berthColumn: {10}, dockerColumn: {50}, containerdColumn: {20}}, "", "2.0x, **missed**"},
		{newSpeedupTarget(2), samples{berthColumn: {10}}, "", "nothing to compare"},
		{newSpeedupTarget(2), samples{berthColumn: {10}, dockerColumn: {100}}, berthColumn, "not measured"},
		{newLimitTarget(30), samples{berthColumn: {30.1}, podmanColumn: {1}}, "", "**missed**"},
		{newLimitTarget(30), samples{berthColumn: {30}}, "", "met"},
		{newBaselineTarget(10, "x"), samples{berthColumn: {105}, baselineColumn: {100}, dockerColumn: {1}}, "", "+5%, met"},
		{newBaselineTarget(0, "x"), samples{berthColumn: {105}, baselineColumn: {100}}, "", "+5%, **missed**"},
	} {
		r := row{samples: c.samples, failed: map[column]bool{c.failed: true}}
		if got := r.formatResult(c.requirement); got != c.expected {
			t.Errorf("%+v: expected %q, got %q", c, c.expected, got)
		}
	}
}

func TestReport_WriteDocsUpdatesPerformancePage(t *testing.T) {
	original, err := os.ReadFile(filepath.Join(getDocsDir(), "performance.md"))
	testutil.RequireNoError(t, err)
	dir := t.TempDir()
	page := filepath.Join(dir, "performance.md")
	testutil.RequireNoError(t, os.WriteFile(page, original, 0o600))

	memory := &row{Title: "Memory", unit: mebibytes, targets: []target{newLimitTarget(30)}, samples: map[column][]float64{berthColumn: {33}}}
	testutil.RequireNoError(t, report{Rows: []*row{memory}}.writeDocs(dir))

	updated, err := os.ReadFile(page)
	testutil.RequireNoError(t, err)
	prefix, _, _ := strings.Cut(string(original), beginMarker)
	_, suffix, _ := strings.Cut(string(original), endMarker)
	testutil.AssertContains(t, string(updated), prefix+beginMarker, endMarker+suffix,
		"| Memory | 33.0 MiB |  |  |  |  | 30 MiB | **missed** | 1 |")
	_, err = os.Stat(filepath.Join(dir, "performance.svg"))
	testutil.RequireNoError(t, err)
}

func TestReport_ChartIsToScale(t *testing.T) {
	timedRow := &row{Title: "a < b", unit: millis, samples: map[column][]float64{berthColumn: {10}, podmanColumn: {40}}}
	alone := &row{unit: millis, samples: map[column][]float64{berthColumn: {10}}}
	var svg struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.NewDecoder(strings.NewReader(report{Rows: []*row{timedRow, alone}}.renderChart())).Decode(&svg); err != nil {
		t.Fatal(err)
	}
	if bars := svg.Rects[1:]; len(bars) != 2 || bars[0].Width != "80.0" || bars[1].Width != "320.0" {
		t.Errorf("expected bars of width 80.0 and 320.0, got %v", bars)
	}
}
