package pod

import (
	"slices"
	"time"
)

// Event is a state change of a pod or of one of its containers. Its JSON form is stored and shown to users.
type Event struct {
	Time         time.Time `json:"time"`
	Pod          Name      `json:"pod"`
	Container    string    `json:"container,omitempty"`
	Kind         EventKind `json:"kind"`
	RevisionHash Hash      `json:"revision,omitempty"`
	ExitCode     *int      `json:"exitCode,omitempty"`
	Message      string    `json:"message,omitempty"`
	// Digests maps each container of the revision to the digest of its image or artifact.
	Digests map[string]string `json:"digests,omitempty"`
	// Application is set if the pod belongs to one.
	Application Name `json:"application,omitempty"`
	// RunNumber is set on EventLaunched.
	RunNumber int `json:"run,omitempty"`
}

// EventKind is the stable code of an event type.
type EventKind string

// The event kinds.
const (
	EventPrepared   EventKind = "Prepared"
	EventLaunched   EventKind = "Launched"
	EventReady      EventKind = "Ready"
	EventProven     EventKind = "Proven"
	EventExited     EventKind = "Exited"
	EventCrashed    EventKind = "Crashed"
	EventRetrying   EventKind = "Retrying"
	EventRejected   EventKind = "Rejected"
	EventRolledBack EventKind = "RolledBack"
	EventFailed     EventKind = "Failed"
	EventSucceeded  EventKind = "Succeeded"
	EventStopped    EventKind = "Stopped"
	EventRepaired   EventKind = "Repaired"
	EventRemoved    EventKind = "Removed"
)

// ListWarningKinds returns the event kinds that indicate a failure.
func ListWarningKinds() []EventKind {
	return []EventKind{EventCrashed, EventRetrying, EventRejected, EventRolledBack, EventFailed, EventRepaired}
}

// IsWarning reports whether the event kind indicates a failure.
func (k EventKind) IsWarning() bool { return slices.Contains(ListWarningKinds(), k) }
