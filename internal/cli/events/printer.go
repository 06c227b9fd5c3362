package events

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"berth/internal/cli/output"
	"berth/internal/pod"
)

// nodeEvent is an event and, if it was read from Cloud Logging, the name of its VM.
type nodeEvent struct {
	Node string `json:"node,omitempty"`
	pod.Event
}

// batchPrinter appends events to the output.
type batchPrinter func([]nodeEvent) error

func newJSONPrinter(stdout io.Writer) batchPrinter {
	return func(events []nodeEvent) (err error) {
		for _, event := range events {
			err = cmp.Or(err, json.NewEncoder(stdout).Encode(event))
		}
		return err
	}
}

// minDigestWidth is the width below which a terminal's table omits the digests, to leave space for the message.
const minDigestWidth = 120

// newTablePrinter returns a function that appends events to one table. The header is printed with the first event.
func newTablePrinter(stdout io.Writer, showNode bool) batchPrinter {
	style := output.DetectStyle(stdout)
	showDigest := style.Width == 0 || style.Width >= minDigestWidth
	headings := slices.DeleteFunc([]string{"TIME", "NODE", "POD", "EVENT", "REVISION", "DIGEST", "MESSAGE"}, func(heading string) bool {
		return heading == "NODE" && !showNode || heading == "DIGEST" && !showDigest
	})
	table := output.NewTable(style, headings...).WrapLastColumn()
	hashWidth := len(pod.ComputeHash("").Short())
	minWidths := map[string]int{"EVENT": len(pod.EventRolledBack), "REVISION": hashWidth, "DIGEST": len("sha256:") + hashWidth}
	for column, heading := range headings {
		table.ReserveWidth(column, minWidths[heading])
	}
	return func(events []nodeEvent) error {
		if len(events) == 0 {
			return nil
		}
		for _, event := range events {
			cells := formatEventCells(event)
			var row []output.Cell
			for _, heading := range headings {
				row = append(row, cells[heading])
			}
			table.AddRow(row...)
		}
		_, err := io.WriteString(stdout, table.Render())
		return err
	}
}

// formatEventCells returns the cells of event by heading.
func formatEventCells(event nodeEvent) map[string]output.Cell {
	subject := string(event.Pod)
	if event.Container != "" {
		subject += "/" + event.Container
	}
	kind := output.NewCell(string(event.Kind))
	if event.Kind.IsWarning() {
		kind.Color = output.Red
	}
	message := event.Message
	if message == "" && event.ExitCode != nil {
		message = fmt.Sprintf("exit code %d", *event.ExitCode)
	} else if message == "" && event.RunNumber != 0 {
		message = fmt.Sprintf("run %d", event.RunNumber)
	}
	return map[string]output.Cell{
		"TIME":     output.NewCell(event.Time.Local().Format(time.DateTime)),
		"NODE":     output.NewCell(event.Node),
		"POD":      output.NewCell(subject),
		"EVENT":    kind,
		"REVISION": output.NewCell(cmp.Or(event.RevisionHash.Short(), "-")),
		"DIGEST":   output.NewCell(cmp.Or(formatEventDigests(event.Event), "-")),
		"MESSAGE":  output.NewCell(message),
	}
}

// formatEventDigests returns the digest of the event's container or, for an event of the whole pod, those of all containers.
func formatEventDigests(event pod.Event) string {
	if digest := event.Digests[event.Container]; digest != "" {
		return output.ShortenDigest(digest)
	}
	return output.FormatDigests(event.Digests)
}
