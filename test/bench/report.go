//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"os"
	"path/filepath"
	"strings"

	"berth/test/testutil"
)

const (
	beginMarker = "<!-- make bench BENCH_DOCS=1 writes from here -->\n"
	endMarker   = "<!-- to here -->\n"
)

type report struct {
	Rows []*row
	// Environment describes the software versions and the hardware.
	Environment []string
	// Failures lists the names of the scenarios that returned an error.
	Failures []string
}

func (r report) renderMarkdown() string {
	var text strings.Builder
	fmt.Fprintf(&text, "| Path | Berth | %s | Target | Result | Samples |\n|%s\n",
		joinFormatted(peerColumns, " | ", func(c column) string { return columnTitles[c] }), strings.Repeat("---|", len(peerColumns)+5))
	for _, row := range r.Rows {
		fmt.Fprintln(&text, row)
	}
	fmt.Fprintf(&text, "\n%s\n", strings.Join(r.Environment, "\n"))
	if len(r.Failures) > 0 {
		fmt.Fprintf(&text, "Failed scenarios: %s.\n", strings.Join(r.Failures, ", "))
	}
	return text.String()
}

// getDocsDir returns the directory of the performance page and its chart.
func getDocsDir() string { return filepath.Join(testutil.RepositoryRoot(), "docs", "reference") }

// writeDocs replaces the text between the markers of performance.md in docsDir, and writes performance.svg beside it.
func (r report) writeDocs(docsDir string) error {
	page := filepath.Join(docsDir, "performance.md")
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), beginMarker)
	_, after, ok := strings.Cut(rest, endMarker)
	if !ok {
		return fmt.Errorf("%s: expected the markers %q and %q", page, beginMarker, endMarker)
	}
	results := "\n![Time taken by Berth and its peers on each path](performance.svg)\n\n" + r.renderMarkdown() + "\n"
	return errors.Join(
		os.WriteFile(page, []byte(before+beginMarker+results+endMarker+after), 0o644),
		os.WriteFile(filepath.Join(docsDir, "performance.svg"), []byte(r.renderChart()), 0o644),
	)
}

// renderChart returns an SVG bar chart of the timing rows that include a peer. Each row has its own scale, from zero.
func (r report) renderChart() string {
	const left, maxBarWidth, barHeight = 270, 320, 14
	colors := map[column]string{berthColumn: "#1a73e8"}

	var body strings.Builder
	y := 12
	for _, row := range r.Rows {
		var longest float64
		for _, col := range peerColumns {
			median, _ := row.computeMedian(col)
			longest = max(longest, median)
		}
		berthMedian, _ := row.computeMedian(berthColumn)
		if row.unit != millis || longest == 0 {
			continue
		}
		fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end" font-size="13">%s</text>`+"\n", left-10, y+11, html.EscapeString(row.Title))
		for _, col := range append([]column{berthColumn}, peerColumns...) {
			if value, ok := row.computeMedian(col); ok {
				width := maxBarWidth * value / max(berthMedian, longest)
				fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/><text x="%.1f" y="%d">%s %s ms</text>`+"\n",
					left, y, width, barHeight-2, cmp.Or(colors[col], "#9aa0a6"), left+width+6, y+10, columnTitles[col], formatNumber(value))
				y += barHeight
			}
		}
		y += 12
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="780" height="%d" font-family="sans-serif" font-size="11" fill="#202124">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, y, &body)
}
