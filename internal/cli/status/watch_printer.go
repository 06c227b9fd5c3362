package status

import (
	"encoding/json"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// watchPrinter displays a stream of status documents.
type watchPrinter interface {
	printReport(pod.Report) error
	// printDisconnect is called when the connection to the agent is lost.
	printDisconnect() error
	// refreshOutput is called once per second.
	refreshOutput() error
}

// newWatchPrinter returns a printer that shows the pod or application name, or all pods if name is empty.
func (o *options) newWatchPrinter(cmd *cobra.Command, name pod.Name) watchPrinter {
	stdout := cmd.OutOrStdout()
	switch style := output.DetectStyle(stdout); {
	case o.asJSON:
		return jsonPrinter{streamPrinter{cmd: cmd, name: name}}
	case style.SupportsANSI:
		terminal := stdout.(*os.File)
		return &terminalPrinter{terminal: terminal, screen: output.NewScreen(terminal), style: style, name: name, showModules: o.showModules}
	default:
		table := renderer{}.newPodTable()
		table.ReserveWidth(phaseColumn, len(pod.PhaseTerminating))
		table.ReserveWidth(updateColumn, len(pod.UpdateProgressing))
		table.ReserveWidth(ageColumn, len("100s"))
		table.ReserveWidth(revisionColumn, len(pod.ComputeHash("").Short()))
		return &rowPrinter{cmd: cmd, name: name, table: table}
	}
}

// streamPrinter implements the methods that the append-only printers share.
type streamPrinter struct {
	cmd  *cobra.Command
	name pod.Name
}

func (streamPrinter) refreshOutput() error { return nil }

func (p streamPrinter) printDisconnect() error {
	p.cmd.PrintErrln(cmdutil.WaitingForAgentMessage)
	return nil
}

// jsonPrinter prints one status document per line.
type jsonPrinter struct{ streamPrinter }

func (p jsonPrinter) printReport(report pod.Report) error {
	return json.NewEncoder(p.cmd.OutOrStdout()).Encode(FilterReport(report, p.name))
}

// rowPrinter prints a pod's table row whenever the row changes.
type rowPrinter struct {
	streamPrinter
	table    *output.Table
	lastRows map[pod.Name][]output.Cell
}

func (p *rowPrinter) printReport(report pod.Report) error {
	previousRows := p.lastRows
	p.lastRows = map[pod.Name][]output.Cell{}
	for _, status := range FilterReport(report, p.name).Pods {
		// At the zero time every age is 0s, so a change of age alone does not print the row.
		p.lastRows[status.Name] = renderer{}.formatPodRow(status)
		if !slices.Equal(p.lastRows[status.Name], previousRows[status.Name]) {
			p.table.AddRow(renderer{now: time.Now()}.formatPodRow(status)...)
		}
		delete(previousRows, status.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(previousRows)) {
		p.table.AddRow(output.NewCell(string(name)), output.NewCell("Removed"))
	}
	_, err := io.WriteString(p.cmd.OutOrStdout(), p.table.Render())
	return err
}

// terminalPrinter redraws the whole output in place.
type terminalPrinter struct {
	terminal     *os.File
	screen       *output.Screen
	style        output.Style
	name         pod.Name
	showModules  bool
	report       *pod.Report
	disconnected bool
}

func (p *terminalPrinter) printReport(report pod.Report) error {
	p.report = &report
	p.disconnected = false
	return p.refreshOutput()
}

func (p *terminalPrinter) printDisconnect() error {
	p.disconnected = true
	return p.refreshOutput()
}

func (p *terminalPrinter) refreshOutput() error {
	if p.report == nil {
		return nil
	}
	p.style.MaxWidth = output.DetectWidth(p.terminal)
	p.style.Width = p.style.MaxWidth
	text := renderer{style: p.style, now: time.Now(), showModules: p.showModules}.renderReport(*p.report, p.name)
	if p.disconnected {
		text = p.style.Colorize(output.Yellow, cmdutil.WaitingForAgentMessage) + "\n\n" + text
	}
	return p.screen.Draw(text)
}
