package consulkv

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"berth/internal/pod"
)

// HealthStatus is the Status field of p2's health document.
type HealthStatus string

// The statuses. HealthUnknown means that the pod's health is flapping.
const (
	HealthPassing  HealthStatus = "passing"
	HealthCritical HealthStatus = "critical"
	HealthUnknown  HealthStatus = "unknown"
)

const maxMessageBytes = 2048

// Health is the part of a pod's status that a node publishes. It is comparable, and any difference causes a write.
type Health struct {
	Status       HealthStatus    `json:"-"`
	Phase        pod.Phase       `json:"phase"`
	Ready        bool            `json:"ready"`
	Update       pod.UpdateState `json:"update"`
	IntentHash   pod.Hash        `json:"intent"`
	RevisionHash pod.Hash        `json:"revision"`
	Message      string          `json:"message,omitempty"`
	Source       pod.Source      `json:"source,omitempty"`
	RestartToken string          `json:"restart,omitempty"`
	RestartError string          `json:"restartError,omitempty"`

	RevisionNumber int        `json:"number,omitempty"`
	Reason         pod.Reason `json:"reason,omitempty"`
	RetryToken     string     `json:"retry,omitempty"`
	RollbackToken  string     `json:"rollback,omitempty"`
	RollbackError  string     `json:"rollbackError,omitempty"`
	Application    pod.Name   `json:"application,omitempty"`
	pod.RevisionOrigin
	// Strategy is zero if the status has none.
	Strategy pod.UpdateStrategy `json:"strategy,omitzero"`
}

// NewHealth extracts the published fields from status, and truncates its messages to maxMessageBytes.
func NewHealth(status *pod.Status) Health {
	truncate := func(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], "") }
	h := Health{
		Status:       HealthCritical,
		Phase:        status.Phase,
		Ready:        status.Ready,
		Update:       status.Update,
		IntentHash:   status.IntentHash,
		RevisionHash: status.RevisionHash,
		Message:      truncate(status.Message),
		Source:       status.Source,
		RestartToken: status.RestartToken,
		RestartError: truncate(status.RestartError),

		RevisionNumber: status.RevisionNumber,
		Reason:         status.Reason,
		RetryToken:     status.RetryToken,
		RollbackToken:  status.RollbackToken,
		RollbackError:  truncate(status.RollbackError),
		Application:    status.Application,
		RevisionOrigin: status.RevisionOrigin,
	}
	if status.Strategy != nil {
		h.Strategy = *status.Strategy
	}
	if status.Ready || status.Phase == pod.PhaseSucceeded || status.Schedule != nil && status.Reason != pod.ReasonRunFailed {
		h.Status = HealthPassing
	}
	return h
}

// healthDocument is p2's health result, extended with the field Berth.
type healthDocument[Detail Health | pod.Status] struct {
	ID      pod.Name     `json:"Id"`
	Node    string       `json:"Node"`
	Service pod.Name     `json:"Service"`
	Status  HealthStatus `json:"Status"`
	Time    time.Time    `json:"Time"`
	Expires time.Time    `json:"Expires"`
	Berth   *Detail      `json:"Berth"`
}

// Encode returns the health document of the pod name on node, with the timestamp now.
func (h Health) Encode(node string, name pod.Name, now time.Time) ([]byte, error) {
	// Expires is far in the future, because the key is deleted with its session.
	return json.Marshal(healthDocument[Health]{
		ID: name, Node: node, Service: name, Status: h.Status, Time: now.UTC(), Expires: now.UTC().AddDate(100, 0, 0), Berth: &h,
	})
}

// DecodeHealth parses the health document of the pod name. It fails if the document has no Berth field.
func DecodeHealth(name pod.Name, data []byte) (pod.Status, error) {
	var doc healthDocument[pod.Status]
	if err := json.Unmarshal(data, &doc); err != nil || doc.Berth == nil {
		return pod.Status{}, fmt.Errorf("the health of pod %s was not written by Berth", name)
	}
	status := *doc.Berth
	status.Name = name
	if doc.Status == HealthUnknown {
		status.Message = strings.TrimSuffix("flapping; "+status.Message, "; ")
	}
	return status, nil
}

// Matches reports whether the health document data encodes h. It ignores the timestamps.
func (h Health) Matches(data []byte) bool {
	var doc healthDocument[Health]
	if json.Unmarshal(data, &doc) != nil || doc.Berth == nil {
		return false
	}
	doc.Berth.Status = doc.Status
	return *doc.Berth == h
}
