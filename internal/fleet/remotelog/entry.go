package remotelog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"google.golang.org/api/logging/v2"

	"berth/internal/api/logentry"
	"berth/internal/pod"
)

// Entry is one line of output, or one event. Any writer of the project's logs can forge it, so all its text is untrusted.
type Entry struct {
	Time             time.Time
	Instance         Instance
	Pod, Application pod.Name
	Container        string
	// Stream is "stdout", "stderr" or the name of the stream of Berth's notices.
	Stream string
	// Text has no trailing newline. A line that was a JSON object keeps its fields, but not their order or spacing.
	Text string
	// Event is set by a query for events.
	Event pod.Event

	insertID   string
	receivedAt time.Time
}

// entryKey identifies an entry, and has the fields by which the service sorts.
type entryKey struct {
	unixNano int64
	insertID string
}

func (e Entry) getKey() entryKey { return entryKey{unixNano: e.Time.UnixNano(), insertID: e.insertID} }

func (k entryKey) isAfter(other entryKey) bool {
	return cmp.Or(cmp.Compare(k.unixNano, other.unixNano), cmp.Compare(k.insertID, other.insertID)) > 0
}

// parseEntry converts stored. It returns false for an entry that no agent would have written.
func parseEntry(stored *logging.LogEntry, isEvent bool) (Entry, bool) {
	if stored == nil || stored.Resource == nil {
		return Entry{}, false
	}
	entry := Entry{
		Instance: Instance{Name: stored.Labels[logentry.LabelInstance], Zone: stored.Resource.Labels[logentry.ResourceLabelZone]},
		Pod:      pod.Name(stored.Labels[logentry.LabelPod]), Application: pod.Name(stored.Labels[logentry.LabelApplication]),
		Container: stored.Labels[logentry.LabelContainer], Stream: stored.Labels[logentry.LabelStream],
		Text: extractText(stored), insertID: stored.InsertId,
	}
	isValid := entry.Time.UnmarshalText([]byte(stored.Timestamp)) == nil &&
		entry.receivedAt.UnmarshalText([]byte(stored.ReceiveTimestamp)) == nil &&
		(!isEvent || json.Unmarshal([]byte(entry.Text), &entry.Event) == nil && entry.Event.Kind != "")
	return entry, isValid
}

func extractText(stored *logging.LogEntry) string {
	if len(stored.JsonPayload) == 0 {
		return stored.TextPayload
	}
	if strings.HasSuffix(stored.LogName, "/"+logentry.KonletLog) {
		var fields map[string]json.RawMessage
		var message string
		if json.Unmarshal(stored.JsonPayload, &fields) == nil && json.Unmarshal(fields[logentry.KonletMessageField], &message) == nil {
			return strings.TrimSuffix(message, "\n")
		}
	}
	var line bytes.Buffer
	_ = json.Compact(&line, stored.JsonPayload) // The client library has already parsed it.
	return line.String()
}
