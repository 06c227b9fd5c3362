package lifecycle

import "berth/internal/pod"

// Intent is the desired state of one pod, merged from all sources.
type Intent struct {
	Presence Presence
	pod.Declaration
	// Hash is the SHA-256 of the manifest.
	Hash pod.Hash
	// Spec is nil if admission rejected the manifest. RejectionMessage and Reason then describe the rejection.
	Spec             *pod.Spec
	RejectionMessage string
	Reason           pod.Reason
	Warnings         []string
	// TrustGeneration identifies the keyring and policy that admission used.
	TrustGeneration string
	// RestartToken requests a restart whenever it changes to a non-empty value.
	RestartToken string
	// RetryToken requests a retry in the same way.
	RetryToken string
	// RollbackToken requests a rollback in the same way. pod.ParseRollbackToken returns its target.
	RollbackToken string
	// Membership is set if Key is that of an application, also if admission rejected the manifest.
	Membership Membership
}

// Presence indicates whether a source declares a pod.
type Presence int

const (
	// PresenceUnknown means that the pod's source has not delivered a valid snapshot. It never causes a deletion.
	PresenceUnknown Presence = iota
	// PresenceAbsent means that a valid snapshot of the pod's source lacks the manifest key.
	PresenceAbsent
	// PresencePresent means that a source has the manifest key.
	PresencePresent
)
