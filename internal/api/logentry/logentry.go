// Package logentry names the logs, labels and fields of the entries that the agent writes to Cloud Logging and that the command
// line reads back. Users' queries depend on them too, so none may change.
package logentry

// EnabledKey is the metadata key that switches the export on.
const EnabledKey = "google-logging-enabled"

// The log names. A konlet pod's output goes to KonletLog.
const (
	OutputLog = "berth_pods"
	KonletLog = "cos_containers"
	EventLog  = "berth_events"
)

// The monitored resource, and its label for the VM's zone.
const (
	ResourceType      = "gce_instance"
	ResourceLabelZone = "zone"
)

// The labels of an entry.
const (
	LabelInstance    = "compute.googleapis.com/resource_name"
	LabelApplication = "application"
	LabelPod         = "pod"
	LabelContainer   = "container"
	LabelRun         = "run"
	LabelStream      = "stream"
)

// KonletMessageField is the payload field that has the original line in KonletLog.
const KonletMessageField = "message"
