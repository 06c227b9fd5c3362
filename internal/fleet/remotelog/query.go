// Package remotelog reads the output and the events that agents have exported to Cloud Logging.
//
// It uses only entries.list, and stays below that method's quota of 60 requests per minute and project. Every value in a filter is
// a quoted string, so no name can change the filter's structure.
package remotelog

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"berth/internal/api/logentry"
	"berth/internal/pod"
)

// maxInstanceFilterBytes leaves space for the other terms within the limit of 20,000 characters per filter.
const maxInstanceFilterBytes = 16000

// Instance identifies a VM by name, so it includes deleted VMs of that name. An empty Zone matches every zone.
type Instance struct{ Name, Zone string }

// Query selects entries. The zero value of a field does not restrict the result.
type Query struct {
	// ReadsEvents selects events instead of output.
	ReadsEvents bool
	Instances   []Instance
	Region      string
	// If both Pod and Application are set, an entry must match one of them.
	Pod, Application pod.Name
	Container        string
	RunNumber        int
	EventKinds       []pod.EventKind
	Since            time.Time
	// Tail limits the already stored entries to the newest ones.
	Tail *int
}

// buildFilter returns a filter that selects at least the entries for which matchesEntry is true.
func (q Query) buildFilter() string {
	logs := []string{logentry.OutputLog, logentry.KonletLog}
	if q.ReadsEvents {
		logs = []string{logentry.EventLog}
	}
	var logTerms, subjectTerms, instanceNames []string
	for _, log := range logs {
		logTerms = append(logTerms, "log_id("+quoteValue(log)+")")
	}
	if q.Pod != "" {
		subjectTerms = append(subjectTerms, formatLabelTerm(logentry.LabelPod, string(q.Pod)))
	}
	if q.Application != "" {
		subjectTerms = append(subjectTerms, formatLabelTerm(logentry.LabelApplication, string(q.Application)))
	}
	for _, instance := range q.Instances {
		instanceNames = append(instanceNames, instance.Name)
	}
	terms := []string{formatTerm("resource.type", logentry.ResourceType), joinAlternatives(logTerms), joinAlternatives(subjectTerms)}
	// The names of a large fleet do not fit in a filter, so only matchesEntry checks them.
	if term := formatLabelTerm(logentry.LabelInstance, instanceNames...); len(term) <= maxInstanceFilterBytes {
		terms = append(terms, term)
	}
	if q.Container != "" {
		terms = append(terms, formatLabelTerm(logentry.LabelContainer, q.Container))
	}
	if q.RunNumber != 0 {
		terms = append(terms, formatLabelTerm(logentry.LabelRun, strconv.Itoa(q.RunNumber)))
	}
	terms = append(terms, formatTerm("jsonPayload.kind", q.EventKinds...), formatTimeTerm("timestamp", q.Since))
	return joinTerms(terms...)
}

// matchesEntry checks what the filter cannot: the service compares strings without regard to case, and the filter has no zones.
func (q Query) matchesEntry(entry Entry) bool {
	matchesSubject := q.Pod+q.Application == "" || q.Pod != "" && entry.Pod == q.Pod ||
		q.Application != "" && entry.Application == q.Application
	matchesInstance := len(q.Instances) == 0 || slices.Contains(q.Instances, entry.Instance) ||
		slices.Contains(q.Instances, Instance{Name: entry.Instance.Name})
	return matchesSubject && matchesInstance && (q.Container == "" || entry.Container == q.Container) &&
		(q.Region == "" || strings.HasPrefix(entry.Instance.Zone, q.Region+"-"))
}

// quoteValue returns text as a string literal of the Logging query language.
func quoteValue(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(text) + `"`
}

// formatTerm returns the term that field equals one of values, or "" if there are none.
func formatTerm[Value ~string](field string, values ...Value) string {
	if len(values) == 0 {
		return ""
	}
	literals := make([]string, len(values))
	for i, value := range values {
		literals[i] = quoteValue(string(value))
	}
	return field + "=" + joinAlternatives(literals)
}

func formatLabelTerm(label string, values ...string) string {
	return formatTerm("labels."+quoteValue(label), values...)
}

// formatTimeTerm returns the term that field is not before since, or "" if since is zero.
func formatTimeTerm(field string, since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return field + ">=" + quoteValue(since.UTC().Format(time.RFC3339Nano))
}

func joinAlternatives(terms []string) string {
	if len(terms) < 2 {
		return strings.Join(terms, "")
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// joinTerms returns the conjunction of the terms that are not empty.
func joinTerms(terms ...string) string {
	return strings.Join(slices.DeleteFunc(terms, func(term string) bool { return term == "" }), " AND ")
}
