package logs

import (
	"bufio"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/output"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

const timestampLayout = "2006-01-02T15:04:05.000000000Z"

// linePrinter writes pod output to stdout and Berth's notices to stderr. Pod output is escaped only for a terminal; a file
// or a pipe receives the original bytes.
type linePrinter struct {
	stdout        *bufio.Writer
	stderr        io.Writer
	style         output.Style
	showTimestamp bool
	showPod       bool
	// node, unless empty, is the VM of the next line.
	node string
	// containers has the known containers of each pod. A line's prefix has its container if there are several.
	containers map[pod.Name][]string
	// openLine is the origin of the last printed line if that line was partial, and the zero value otherwise.
	openLine lineOrigin
}

// lineOrigin identifies the stream that produced a line.
type lineOrigin struct {
	log     podlog.ID
	attempt int
	stream  podlog.Stream
}

func newLinePrinter(cmd *cobra.Command, showTimestamp bool) *linePrinter {
	stdout := cmd.OutOrStdout()
	return &linePrinter{
		stdout:        bufio.NewWriterSize(stdout, 64<<10),
		stderr:        cmd.ErrOrStderr(),
		style:         output.DetectStyle(stdout),
		showTimestamp: showTimestamp,
		containers:    map[pod.Name][]string{},
	}
}

func (p *linePrinter) addContainer(name pod.Name, container string) {
	if !slices.Contains(p.containers[name], container) {
		p.containers[name] = append(p.containers[name], container)
	}
}

// formatSource returns as much of "NODE POD/CONTAINER" as distinguishes log from the others, and the container in any case if
// includeContainer is set.
func (p *linePrinter) formatSource(log podlog.ID, includeContainer bool) string {
	var parts []string
	if p.showPod {
		parts = append(parts, string(log.Run.Pod))
	}
	if includeContainer || len(p.containers[log.Run.Pod]) > 1 {
		parts = append(parts, log.Container)
	}
	return output.EscapeControlChars(strings.TrimSpace(p.node + " " + strings.Join(parts, "/")))
}

// printLine prints line. It continues the previous line if that was partial and has the same origin.
func (p *linePrinter) printLine(log podlog.ID, line podlog.Line) error {
	origin := lineOrigin{log: log, attempt: line.Attempt, stream: line.Stream}
	if origin != p.openLine {
		p.terminateLine()
		if line.Stream == podlog.Notice {
			err := p.flushOutput()
			_, _ = io.WriteString(p.stderr, output.EscapeControlChars("berth: "+p.formatSource(log, true)+": "+string(line.Text))+"\n")
			return err
		}
		if source := p.formatSource(log, false); source != "" {
			p.writeString(p.style.Colorize(output.Cyan, "["+source+"]") + " ")
		}
		if p.showTimestamp {
			p.writeString(p.style.Colorize(output.Faint, line.Time.UTC().Format(timestampLayout)) + " ")
		}
	}
	text := line.Text
	if p.style.IsTerminal {
		text = []byte(output.EscapeLogLine(strings.TrimSuffix(string(text), "\r"), p.style.UseColor))
	}
	_, err := p.stdout.Write(text)
	p.openLine = origin
	if !line.Partial {
		p.terminateLine()
	}
	return err
}

// writeString ignores the error, because bufio.Writer returns it again from the next Write or Flush.
func (p *linePrinter) writeString(text string) { _, _ = p.stdout.WriteString(text) }

// terminateLine writes a newline if a line is open.
func (p *linePrinter) terminateLine() {
	if p.openLine != (lineOrigin{}) {
		p.writeString("\n")
	}
	p.openLine = lineOrigin{}
}

func (p *linePrinter) flushOutput() error { return p.stdout.Flush() }

// Close terminates a partial line on a terminal, so that the shell prompt starts on a new line.
func (p *linePrinter) Close() {
	if p.style.IsTerminal {
		p.terminateLine()
		_ = p.flushOutput()
	}
}
