package cloudlog

import (
	"cmp"
	"encoding/json"
	strictjson "encoding/json/v2"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"

	"berth/internal/api/logentry"
	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

const (
	// maxTextBytes leaves space for the other fields within the entry size limit of 256 KiB.
	maxTextBytes = 240 << 10
	traceField   = "logging.googleapis.com/trace"
	spanIDField  = "logging.googleapis.com/spanId"
)

type jsonFields map[string]json.RawMessage

// entry is a LogEntry of the Cloud Logging API.
type entry struct {
	LogName  string            `json:"logName"`
	Time     time.Time         `json:"timestamp"`
	InsertID string            `json:"insertId"`
	Severity string            `json:"severity,omitempty"`
	Labels   map[string]string `json:"labels"`
	Trace    string            `json:"trace,omitempty"`
	SpanID   string            `json:"spanId,omitempty"`
	Text     *string           `json:"textPayload,omitempty"`
	JSON     jsonFields        `json:"jsonPayload,omitempty"`

	// textFallback is the same line without its parsed JSON. It is sent if Cloud Logging rejects the structured entry.
	textFallback *entry
}

// entryBuilder converts the lines of one log into entries.
type entryBuilder struct {
	identity metadata.Identity
	source   logSource
	// logName is the pod's own log name, or empty.
	logName string
	// application labels the pod's output. An event has its own.
	application pod.Name
	// hash identifies the log across all VMs.
	hash pod.Hash
}

func newEntryBuilder(identity metadata.Identity, source logSource, logName string) entryBuilder {
	// This format must not change: the hash is part of the insert IDs that deduplicate a batch resent after an upgrade.
	key := fmt.Sprintf("%s{{%s %s} %t}", identity.InstanceID, source.Run, source.Container, source.Events)
	return entryBuilder{identity: identity, source: source, logName: logName, hash: pod.ComputeHash(key)}
}

// buildEntry converts line into an entry. end is the reader's cursor after line.
func (b entryBuilder) buildEntry(line podlog.Line, end podlog.Cursor) entry {
	// Cloud Logging orders entries with equal timestamps by insert ID, so the position has a fixed width.
	e := entry{Time: line.Time, InsertID: fmt.Sprintf("%s-%016x-%d", b.hash.Short(), end[line.Stream], line.Stream)}
	e.Labels = map[string]string{logentry.LabelPod: string(b.source.Run.Pod)}
	text := strings.ToValidUTF8(string(line.Text), "\uFFFD")
	if len(text) > maxTextBytes { // only binary output expands this much, so use a one-byte replacement
		text = strings.ToValidUTF8(string(line.Text), "?")
	}
	e.Text = &text
	if line.Stream == podlog.Notice {
		e.Severity = "WARNING"
	}
	if b.source.Events {
		e.LogName = b.formatLogName(logentry.EventLog)
		return buildEventEntry(e)
	}
	e.LogName = b.formatLogName(cmp.Or(b.logName, logentry.OutputLog))
	e.Labels[logentry.LabelContainer] = b.source.Container
	e.Labels[logentry.LabelRun] = strconv.Itoa(b.source.Run.RunNumber)
	e.Labels[logentry.LabelStream] = line.Stream.String()
	if b.application != "" {
		e.Labels[logentry.LabelApplication] = string(b.application)
	}
	if b.logName != "" {
		e.Text = nil
		e.JSON = b.buildCOSFields(text, line)
	}
	return addJSONPayload(e, text)
}

func (b entryBuilder) formatLogName(log string) string {
	return "projects/" + b.identity.Project + "/logs/" + url.PathEscape(log)
}

// buildCOSFields returns the payload that Container-Optimized OS writes for a konlet container's line, including the newline.
func (b entryBuilder) buildCOSFields(text string, line podlog.Line) jsonFields {
	if !line.Partial {
		text += "\n"
	}
	return jsonFields{
		logentry.KonletMessageField:         quoteJSON(text),
		"cos.googleapis.com/container_name": quoteJSON("klt-" + b.source.Container + "-" + hexToLetters(b.hash[:4])),
		"cos.googleapis.com/container_id":   quoteJSON(string(b.hash)),
		"cos.googleapis.com/stream":         quoteJSON(line.Stream.String()),
	}
}

// hexToLetters maps hex digits to the letters a to p, because konlet's random name suffix consists of letters.
func hexToLetters(digits pod.Hash) string {
	return strings.Map(func(r rune) rune { return 'a' + rune(strings.IndexRune("0123456789abcdef", r)) }, string(digits))
}

func quoteJSON(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // marshaling a string cannot fail
	return quoted
}

func (f jsonFields) getString(key string) (text string) {
	_ = json.Unmarshal(f[key], &text) // text stays empty unless the value is a string
	return text
}

// isValidPayload reports whether no value has a duplicate key, an unpaired surrogate or a number that overflows float64.
// Any of those makes Cloud Logging reject the whole request, so that its other entries would be resent as text.
func (f jsonFields) isValidPayload() bool {
	for _, value := range f {
		if strictjson.Unmarshal(value, new(any)) != nil {
			return false
		}
	}
	return true
}

// addJSONPayload returns plain with the fields of text as its payload, if text is a non-empty JSON object, and otherwise
// unchanged. The fields that plain already has take precedence.
func addJSONPayload(plain entry, text string) entry {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return plain
	}
	var payload jsonFields
	if json.Unmarshal([]byte(text), &payload) != nil || len(payload) == 0 || !payload.isValidPayload() {
		return plain
	}
	e := plain
	e.Severity = cmp.Or(parseSeverity(payload), e.Severity)
	e.Trace = payload.getString(traceField)
	e.SpanID = payload.getString(spanIDField)
	maps.Copy(payload, plain.JSON)
	e.Text = nil
	e.JSON = payload
	e.textFallback = &plain
	return e
}

// buildEventEntry parses the text of plain as a pod.Event, and sets the payload, the severity and the container label from it.
func buildEventEntry(plain entry) entry {
	var event pod.Event
	if json.Unmarshal([]byte(*plain.Text), &event) != nil {
		return plain
	}
	e := addJSONPayload(plain, *plain.Text)
	switch kind := event.Kind; {
	case kind == pod.EventRetrying || kind == pod.EventRepaired:
		e.Severity = "WARNING"
	case kind.IsWarning():
		e.Severity = "ERROR"
	default:
		e.Severity = "INFO"
	}
	if event.Application != "" {
		e.Labels[logentry.LabelApplication] = string(event.Application)
	}
	if event.Container != "" {
		e.Labels[logentry.LabelContainer] = event.Container
	}
	return e
}

// parseSeverity maps the log levels of Google's agents, slog, zap, zerolog, logrus, Python, pino and bunyan to a severity.
func parseSeverity(f jsonFields) string {
	for _, key := range []string{"severity", "level", "levelname", "log.level"} {
		switch name := strings.ToUpper(cmp.Or(f.getString(key), string(f[key]))); name {
		case "DEBUG", "INFO", "NOTICE", "WARNING", "ERROR", "CRITICAL", "ALERT", "EMERGENCY":
			return name
		case "TRACE", "10", "20":
			return "DEBUG"
		case "30":
			return "INFO"
		case "WARN", "40":
			return "WARNING"
		case "ERR", "SEVERE", "50":
			return "ERROR"
		case "FATAL", "PANIC", "DPANIC", "CRIT", "60":
			return "CRITICAL"
		}
	}
	return ""
}
