package top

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
	// A figure is highlighted from these ratios.
	highMemoryRatio    = 0.9
	highThrottledRatio = 0.25

	// figuresWidth is the greatest width of the columns after CONTAINER, with the padding of all columns.
	figuresWidth = 54
	minNameWidth = len("CONTAINER")
	// maxNoteCount keeps the table on the screen.
	maxNoteCount = 5
)

// row is one container of one run.
type row struct {
	// podLabel has the run number if the pod has several runs.
	podLabel    string
	hostNetwork bool
	container   usageapi.ContainerRates
}

type renderer struct {
	style output.Style
	name  pod.Name
	order sortOrder
}

func (r renderer) renderRates(rates usageapi.Rates) string {
	rows := listRows(rates.Pods)
	switch {
	case len(rows) == 0 && len(rates.Warnings) > 0:
		return "No container was measured.\n"
	case len(rows) == 0 && r.name != "":
		return fmt.Sprintf("No container of %s is running.\n", r.name)
	case len(rows) == 0:
		return "No container is running.\n"
	}
	r.order.sortRows(rows)
	summary := fmt.Sprintf("CPU: %.2f of %d cores. Memory: %s of %s; %s available on the VM.\n", rates.Total.CPUCores, rates.Host.CPUCount,
		formatMemory(rates.Total.MemoryBytes), formatMemory(rates.Host.MemoryBytes), formatMemory(rates.Host.AvailableMemoryBytes))
	return summary + r.renderNotes(rows) + "\n" + r.renderTable(rows)
}

func listRows(pods []usageapi.PodRates) (rows []row) {
	runCounts := map[pod.Name]int{}
	for _, run := range pods {
		runCounts[run.Name]++
	}
	for _, run := range pods {
		label := string(run.Name)
		if runCounts[run.Name] > 1 {
			label += "#" + strconv.Itoa(run.RunNumber)
		}
		for _, container := range run.Containers {
			rows = append(rows, row{podLabel: label, hostNetwork: run.HostNetwork, container: container})
		}
	}
	return rows
}

// renderNotes returns a line for each container that has had an OOM kill or is throttled.
func (r renderer) renderNotes(rows []row) string {
	var notes []string
	for _, row := range rows {
		label := row.podLabel + "/" + row.container.Name
		if count := row.container.OOMKillCount; count == 1 {
			notes = append(notes, label+": 1 OOM kill")
		} else if count > 1 {
			notes = append(notes, fmt.Sprintf("%s: %d OOM kills", label, count))
		}
		if ratio := row.container.ThrottledRatio; ratio >= highThrottledRatio {
			limit := row.container.CPULimitCores
			notes = append(notes, fmt.Sprintf("%s: throttled in %.0f%% of periods; its CPU limit is %g", label, 100*ratio, limit))
		}
	}
	if r.style.IsTerminal && len(notes) > maxNoteCount {
		notes = append(notes[:maxNoteCount-1], fmt.Sprintf("... and %d more; --json has all", len(notes)-maxNoteCount+1))
	}
	var text strings.Builder
	for _, note := range notes {
		text.WriteString(r.renderNote(note))
	}
	return text.String()
}

// renderNote returns note, escaped and wrapped, with a final newline.
func (r renderer) renderNote(note string) string {
	lines := []string{output.EscapeControlChars(note)}
	if r.style.Width > 0 {
		lines = output.WrapLine(lines[0], r.style.Width)
	}
	return r.style.Colorize(output.Yellow, strings.Join(lines, "\n")) + "\n"
}

func (r renderer) renderTable(rows []row) string {
	table := output.NewTable(r.style, "POD", "CONTAINER", "CPU", "MEMORY", "LIMIT", "NET IN/OUT", "DISK R/W", "PIDS")
	// Reserved widths keep the column offsets constant between two updates.
	for index, example := range []string{"0.00", "1000Mi", "LIMIT", "NET IN/OUT", "100k/100k"} {
		table.ReserveWidth(index+2, len(example))
	}
	podWidth, containerWidth := r.computeNameWidths(rows)
	for _, row := range rows {
		table.AddRow(slices.Concat([]output.Cell{
			output.NewCell(output.ShortenMiddle(row.podLabel, podWidth)), output.NewCell(output.ShortenMiddle(row.container.Name, containerWidth)),
		}, formatFigures(row))...)
	}
	return table.Render()
}

// computeNameWidths returns the widths at which the names leave room for the figures. Container names are shortened first.
func (r renderer) computeNameWidths(rows []row) (podWidth, containerWidth int) {
	podWidth = 1
	containerWidth = minNameWidth
	for _, row := range rows {
		podWidth = max(podWidth, utf8.RuneCountInString(row.podLabel))
		containerWidth = max(containerWidth, utf8.RuneCountInString(row.container.Name))
	}
	if r.style.Width > 0 {
		availableWidth := r.style.Width - figuresWidth
		containerWidth = max(min(containerWidth, availableWidth-podWidth), minNameWidth)
		podWidth = max(availableWidth-containerWidth, minNameWidth)
	}
	return podWidth, containerWidth
}

func formatFigures(row row) []output.Cell {
	container := row.container
	missing := output.NewColorCell("-", output.Faint)
	limit := missing
	if container.MemoryLimitBytes > 0 {
		limit = output.NewCell(formatMemory(container.MemoryLimitBytes))
	}
	if !container.Running {
		return []output.Cell{missing, missing, limit, missing, missing, output.NewCell("0")}
	}
	cpu := output.NewCell(formatCores(container.CPUCores))
	if container.ThrottledRatio >= highThrottledRatio {
		cpu.Color = output.Yellow
	}
	memory := output.NewCell(formatMemory(container.MemoryBytes))
	if container.MemoryLimitBytes > 0 && float64(container.MemoryBytes) >= highMemoryRatio*float64(container.MemoryLimitBytes) {
		memory.Color = output.Red
	}
	network := missing
	if container.Network != nil {
		network = output.NewCell(formatThroughput(*container.Network))
	} else if row.hostNetwork {
		network.Text = "host"
	}
	pids := output.NewCell(strconv.FormatInt(container.PIDCount, 10))
	return []output.Cell{cpu, memory, limit, network, output.NewCell(formatThroughput(container.Disk)), pids}
}
