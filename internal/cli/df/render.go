package df

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"berth/internal/api/usageapi"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

const (
	// maxItemCount is the number of items in the short list, with which the report fits on 24 lines.
	maxItemCount = 8
	// minOtherBytes is the size from which Berth's own files are listed.
	minOtherBytes = 1e6
	maxOwnerWidth = 22
	minNameWidth  = 16
	// highUsageRatio is the use of the filesystem from which it is highlighted.
	highUsageRatio = 0.9
)

type renderer struct {
	style output.Style
	// showAll lists every item, and shortens no name.
	showAll bool
	// isFiltered is set if the report covers only one pod or application.
	isFiltered bool
}

func (r renderer) renderReport(report usageapi.DiskReport) string {
	if len(report.Items) == 0 {
		return "Nothing is stored.\n" + r.renderFilesystem(report.Filesystem)
	}
	text := r.renderItems(report.Items) + "\n" + r.renderKinds(report) + "\n" + r.renderFilesystem(report.Filesystem)
	if r.isFiltered { // `berth prune` would free more than the report covers.
		return text
	}
	return text + formatPruneAdvice(report)
}

func (r renderer) renderItems(items []usageapi.ItemUsage) string {
	items = slices.DeleteFunc(slices.Clone(items), func(item usageapi.ItemUsage) bool {
		return item.Kind == usageapi.KindOther && item.Bytes < minOtherBytes
	})
	var footer string
	if !r.showAll && len(items) > maxItemCount+1 {
		footer = fmt.Sprintf("... and %d smaller items; --all lists them\n", len(items)-maxItemCount)
		items = items[:maxItemCount]
	}
	headings := []string{"KIND", "SIZE", "SHARED", "OWNER"}
	rows := make([][]output.Cell, len(items))
	for i, item := range items {
		rows[i] = []output.Cell{
			output.NewCell(string(item.Kind)), output.NewCell(output.FormatSize(item.Bytes)),
			formatOptionalSize(item.SharedBytes), r.formatOwner(item),
		}
	}
	nameWidth := r.style.Width
	for column, heading := range headings {
		columnWidth := len(heading)
		for _, row := range rows {
			columnWidth = max(columnWidth, utf8.RuneCountInString(row[column].Text))
		}
		nameWidth -= columnWidth + len("  ")
	}
	table := output.NewTable(r.style, append(headings, "NAME")...)
	for i, item := range items {
		name := item.Name
		if !r.showAll && name == item.Digest {
			name = output.ShortenDigest(name)
		}
		if !r.showAll && r.style.Width > 0 {
			name = output.ShortenMiddle(name, max(nameWidth, minNameWidth))
		}
		table.AddRow(append(rows[i], output.NewCell(name))...)
	}
	return table.Render() + footer
}

// formatOwner names all owners or, in the short list, the first one and the number of the others.
func (r renderer) formatOwner(item usageapi.ItemUsage) output.Cell {
	owners := joinNames(item.Owners)
	switch {
	case item.Reclaimable && owners == "":
		return output.NewColorCell("(unused)", output.Yellow)
	case item.Reclaimable:
		return output.NewColorCell(r.shortenOwner(owners, " (unused)"), output.Yellow)
	case owners == "":
		return output.NewColorCell("-", output.Faint)
	case r.showAll || len(item.Owners) == 1 || len(owners) <= maxOwnerWidth:
		return output.NewCell(r.shortenOwner(owners, ""))
	}
	return output.NewCell(r.shortenOwner(string(item.Owners[0]), " +"+strconv.Itoa(len(item.Owners)-1)))
}

func (r renderer) shortenOwner(owner, suffix string) string {
	if r.showAll {
		return owner + suffix
	}
	return output.ShortenMiddle(owner, maxOwnerWidth-len(suffix)) + suffix
}

func joinNames(names []pod.Name) string {
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = string(name)
	}
	return strings.Join(texts, ",")
}

func formatOptionalSize(byteCount int64) output.Cell {
	if byteCount == 0 {
		return output.NewColorCell("-", output.Faint)
	}
	return output.NewCell(output.FormatSize(byteCount))
}

func (r renderer) renderKinds(report usageapi.DiskReport) string {
	table := output.NewTable(r.style, "KIND", "COUNT", "SIZE", "INODES", "RECLAIMABLE")
	addRow := func(usage usageapi.KindUsage) {
		table.AddRow(output.NewCell(string(usage.Kind)), output.NewCell(strconv.Itoa(usage.ItemCount)),
			output.NewCell(output.FormatSize(usage.Bytes)), output.NewCell(strconv.FormatInt(usage.InodeCount, 10)),
			formatOptionalSize(usage.ReclaimableBytes))
	}
	total := usageapi.KindUsage{Kind: "total", Bytes: report.Bytes, ReclaimableBytes: report.PruneBytes + report.PruneVolumesBytes}
	for _, usage := range report.Kinds {
		if usage.ItemCount > 0 {
			addRow(usage)
		}
		total.ItemCount += usage.ItemCount
		total.InodeCount += usage.InodeCount
	}
	addRow(total)
	return table.Render()
}

func (r renderer) renderFilesystem(filesystem usageapi.Filesystem) string {
	if filesystem.SizeBytes == 0 {
		return ""
	}
	usedRatio := 1 - float64(filesystem.FreeBytes)/float64(filesystem.SizeBytes)
	text := fmt.Sprintf("Filesystem: %s of %s free", output.FormatSize(filesystem.FreeBytes), output.FormatSize(filesystem.SizeBytes))
	if filesystem.InodeCount > 0 {
		usedRatio = max(usedRatio, 1-float64(filesystem.FreeInodeCount)/float64(filesystem.InodeCount))
		text += fmt.Sprintf("; %d of %d inodes free", filesystem.FreeInodeCount, filesystem.InodeCount)
	}
	if filesystem.ReadOnly {
		text += "; read-only"
	}
	color := output.NoColor
	if usedRatio >= highUsageRatio || filesystem.ReadOnly {
		color = output.Red
	}
	return r.style.Colorize(color, text+".") + "\n"
}

func formatPruneAdvice(report usageapi.DiskReport) string {
	advice := "'berth prune' would free nothing.\n"
	if report.PruneBytes > 0 {
		advice = fmt.Sprintf("'berth prune' would free %s.\n", output.FormatSize(report.PruneBytes))
	}
	if report.PruneVolumesBytes > 0 {
		advice += fmt.Sprintf("'berth prune --volumes' would also delete %s of data permanently.\n", output.FormatSize(report.PruneVolumesBytes))
	}
	return advice
}
