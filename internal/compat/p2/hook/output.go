package hook

import (
	"bytes"
	"log/slog"
)

const (
	maxLines      = 200
	maxLineLength = 2 << 10
)

// outputLogger logs the first maxLines lines of a hook's output. It discards the rest, so that the hook never blocks.
type outputLogger struct {
	log       *slog.Logger
	line      []byte
	lineCount int
}

func (o *outputLogger) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && o.lineCount <= maxLines; {
		part, after, hasNewline := bytes.Cut(rest, []byte("\n"))
		o.line = append(o.line, part[:min(len(part), maxLineLength-len(o.line))]...)
		if hasNewline {
			o.flushLine()
		}
		rest = after
	}
	return len(p), nil
}

func (o *outputLogger) flushLine() {
	line := bytes.TrimRight(o.line, "\r")
	o.line = o.line[:0]
	if len(line) == 0 {
		return
	}
	o.lineCount++
	if o.lineCount <= maxLines {
		o.log.Info("hook output", "line", string(line))
	} else {
		o.log.Warn("hook output limit reached; discarding the rest", "max_lines", maxLines)
	}
}
