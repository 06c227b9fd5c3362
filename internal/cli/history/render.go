package history

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"berth/internal/cli/output"
	"berth/internal/pod"
)

const (
	lineWidth = 80
	// detailIndent aligns the lines below a row with its second column.
	detailIndent = "        "
	// continuationIndent is added to detailIndent for the rest of a wrapped line.
	continuationIndent = "  "
)

// renderHistory returns one table row per entry. Each is followed by the entry's images and cause, wrapped to lineWidth.
func renderHistory(style output.Style, entries []pod.HistoryEntry) string {
	table := output.NewTable(style, "NUMBER", "DEPLOYED", "REVISION", "RESULT")
	for _, entry := range entries {
		table.AddRow(formatRow(entry)...)
	}
	rows := slices.Collect(strings.Lines(table.Render()))
	var text strings.Builder
	text.WriteString(rows[0])
	for i, entry := range entries {
		text.WriteString(rows[i+1])
		for _, detail := range formatDetails(entry) {
			lines := output.WrapLine(detail, lineWidth-len(detailIndent)-len(continuationIndent))
			text.WriteString(detailIndent + strings.Join(lines, "\n"+detailIndent+continuationIndent) + "\n")
		}
	}
	return text.String()
}

func formatRow(entry pod.HistoryEntry) []output.Cell {
	deployedAt := "-"
	if !entry.Time.IsZero() {
		deployedAt = entry.Time.Local().Format(time.DateTime)
	}
	result := output.NewCell(string(entry.Result))
	switch entry.Result {
	case pod.ResultProven, pod.ResultSucceeded, pod.ResultScheduled:
		result.Color = output.Green
	case pod.ResultProgressing:
		result.Color = output.Yellow
	case pod.ResultRolledBack, pod.ResultFailed:
		result.Color = output.Red
	case pod.ResultSuperseded:
		result.Color = output.Faint
	}
	if entry.Current {
		result.Text += " (current)"
	}
	return []output.Cell{
		output.NewCell(strconv.Itoa(entry.Number)), output.NewCell(deployedAt), output.NewCell(entry.ManifestHash.Short()), result,
	}
}

// formatDetails returns one escaped line per image, and then one per line of the cause.
func formatDetails(entry pod.HistoryEntry) []string {
	var details []string
	for _, image := range entry.Images {
		reference := strings.TrimSuffix(image.Image, "@"+image.Digest)
		details = append(details, image.Container+": "+reference+" "+output.ShortenDigest(image.Digest))
	}
	label := "cause: "
	for line := range strings.Lines(cmp.Or(entry.Cause, string(entry.Reason))) {
		details = append(details, label+strings.TrimRight(line, "\r\n"))
		label = continuationIndent
	}
	for i := range details {
		details[i] = output.EscapeControlChars(details[i])
	}
	return details
}
