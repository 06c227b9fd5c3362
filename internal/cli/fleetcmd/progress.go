package fleetcmd

import (
	"io"
	"strings"
	"time"

	"berth/internal/cli/output"
	"berth/internal/fleet"
)

// progressPrinter prints one line for each change of a node's result.
type progressPrinter struct {
	writer    io.Writer
	table     *output.Table
	startedAt time.Time
	// showPodName is set if the events can refer to more than one pod.
	showPodName bool
}

func newProgressPrinter(writer io.Writer, nodeNames []string) *progressPrinter {
	const elapsedColumn, nodeColumn, outcomeColumn = 0, 1, 2
	table := output.NewTable(output.DetectStyle(writer))
	for _, name := range nodeNames {
		table.ReserveWidth(nodeColumn, len(name))
	}
	table.ReserveWidth(elapsedColumn, len("10m00s"))
	table.ReserveWidth(outcomeColumn, len(fleet.OutcomeWaiting))
	return &progressPrinter{writer: writer, table: table, startedAt: time.Now()}
}

// startPlanProgress returns a printer for plan, after printing the nodes that need no change.
func startPlanProgress(writer io.Writer, plan fleet.Plan) *progressPrinter {
	var nodeNames []string
	for _, step := range plan.Steps {
		nodeNames = append(nodeNames, step.Node.Name)
	}
	printer := newProgressPrinter(writer, nodeNames)
	for _, step := range plan.FilterSteps(fleet.ActionNone) {
		printer.printRow(step.Node.Name, output.NewColorCell("as is", output.Faint), step.State)
	}
	return printer
}

func (p *progressPrinter) printEvent(event fleet.ProgressEvent) {
	colors := map[fleet.Outcome]output.Color{
		fleet.OutcomeDone:    output.Green,
		fleet.OutcomeSkipped: output.Yellow,
		fleet.OutcomeFailed:  output.Red,
	}
	reason := event.Reason
	if event.Undo {
		reason = "undo: " + reason
	} else if p.showPodName && !event.IsApplication {
		reason = "pod " + string(event.Pod) + ": " + reason
	}
	p.printRow(event.Node, output.NewColorCell(string(event.Outcome), colors[event.Outcome]), reason)
}

func (p *progressPrinter) printRow(nodeName string, outcome output.Cell, reason string) {
	firstLine, _, _ := strings.Cut(reason, "\n")
	elapsed := time.Since(p.startedAt).Round(time.Second)
	p.table.AddRow(output.NewColorCell(elapsed.String(), output.Faint), output.NewCell(nodeName), outcome, output.NewCell(firstLine))
	_, _ = io.WriteString(p.writer, p.table.Render()) // A closed terminal must not abort the rollout.
}
