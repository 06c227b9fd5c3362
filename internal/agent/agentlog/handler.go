package agentlog

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/GoogleCloudPlatform/guest-logging-go/logger"
)

// maxValueBytes keeps a line within the size limits of syslog and the Event Log.
const maxValueBytes = 4 << 10

// handler formats each record as one line, with control characters escaped, and queues it in sink.
type handler struct {
	sink *Sink
	// applyAttrs applies this handler's accumulated attributes and groups to a formatting handler.
	applyAttrs func(slog.Handler) slog.Handler
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.sink, func(inner slog.Handler) slog.Handler { return h.applyAttrs(inner).WithAttrs(attrs) }}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.sink, func(inner slog.Handler) slog.Handler { return h.applyAttrs(inner).WithGroup(name) }}
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	var text, fields bytes.Buffer
	opts := &slog.HandlerOptions{ReplaceAttr: sanitizeAttr}
	l := line{severity: toSeverity(r.Level), project: *h.sink.project.Load()}
	err := h.applyAttrs(slog.NewTextHandler(&text, opts)).Handle(ctx, r)
	if l.project != "" {
		err = errors.Join(err, h.applyAttrs(slog.NewJSONHandler(&fields, opts)).Handle(ctx, r))
	}
	l.text = strings.TrimSuffix(strings.TrimPrefix(text.String(), "message="), "\n")
	l.fields = fields.Bytes()
	h.sink.enqueueLine(l)
	return err
}

// sanitizeAttr drops the time and the level, which every destination records itself, and truncates long values.
func sanitizeAttr(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 {
		switch a.Key {
		case slog.TimeKey, slog.LevelKey:
			return slog.Attr{}
		case slog.MessageKey:
			a.Key = "message" // the field that Logs Explorer shows
		}
	}
	if text := a.Value.String(); len(text) > maxValueBytes {
		a.Value = slog.StringValue(strings.ToValidUTF8(text[:maxValueBytes], "") + "...")
	}
	return a
}

func toSeverity(level slog.Level) logger.Severity {
	switch {
	case level >= slog.LevelError:
		return logger.Error
	case level >= slog.LevelWarn:
		return logger.Warning
	}
	return logger.Info
}
