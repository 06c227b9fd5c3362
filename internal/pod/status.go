package pod

import (
	"slices"
	"time"
)

// Report is the status document. Its JSON form is a public interface; see docs/reference/status.md.
type Report struct {
	Time    time.Time      `json:"time"`
	BootID  string         `json:"bootId"`
	Version string         `json:"version"`
	Pods    []Status       `json:"pods"`
	Modules []ModuleStatus `json:"modules"`
}

// FindPod returns the status of the pod with the given name.
func (r Report) FindPod(name Name) (Status, bool) {
	index := slices.IndexFunc(r.Pods, func(status Status) bool { return status.Name == name })
	if index < 0 {
		return Status{}, false
	}
	return r.Pods[index], true
}

// Status is the status of one pod.
type Status struct {
	Name   Name        `json:"name"`
	Phase  Phase       `json:"phase"`
	Ready  bool        `json:"ready"`
	Update UpdateState `json:"update"`
	// IntentHash is the SHA-256 of the desired manifest, and RevisionHash is that of the deployed one.
	IntentHash   Hash `json:"intent"`
	RevisionHash Hash `json:"revision"`
	// RevisionNumber is the history number of the deployed revision.
	RevisionNumber int `json:"number,omitempty"`
	// RevisionOrigin is that of the deployed revision's history entry.
	RevisionOrigin
	// Reason classifies Message, and is set whenever Message is.
	Reason     Reason            `json:"reason,omitempty"`
	Message    string            `json:"message"`
	Warnings   []string          `json:"warnings"`
	Containers []ContainerStatus `json:"containers"`
	Source     Source            `json:"source,omitempty"`
	// Application is set for a pod that belongs to one.
	Application Name `json:"application,omitempty"`
	// RunNumber increases with each launch of the pod.
	RunNumber int `json:"run,omitempty"`
	// RestartToken is the latest restart token whose restart has completed. RestartError is set if that restart failed.
	RestartToken string `json:"restart,omitempty"`
	RestartError string `json:"restartError,omitempty"`
	// RetryToken is the latest retry token that has been applied.
	RetryToken string `json:"retry,omitempty"`
	// RollbackToken is the latest rollback token whose rollback has completed. RollbackError is set if it failed.
	RollbackToken string `json:"rollback,omitempty"`
	RollbackError string `json:"rollbackError,omitempty"`
	// Strategy describes how the deployed revision is updated. It is nil for a job, and before the first revision.
	Strategy *UpdateStrategy `json:"strategy,omitempty"`
	// Schedule is set if the deployed revision is a CronJob.
	Schedule *ScheduleStatus `json:"schedule,omitempty"`
	// SecretVersions maps each secret in use to its version number.
	SecretVersions map[string]string `json:"secrets,omitempty"`
	Pull           *PullProgress     `json:"pull,omitempty"`
	Details
}

// UpdateStrategy states whether an update of a pod overlaps, and whether a failed one is rolled back.
type UpdateStrategy struct {
	Overlap  bool `json:"overlap"`
	Rollback bool `json:"rollback"`
	// OverlapBlocker and RollbackBlocker name the field that prevents each, and how to allow it.
	OverlapBlocker  string `json:"overlapBlocker,omitempty"`
	RollbackBlocker string `json:"rollbackBlocker,omitempty"`
}

// PullProgress counts the compressed bytes of the active downloads.
type PullProgress struct {
	DownloadedBytes int64 `json:"done"`
	TotalBytes      int64 `json:"total"`
}

// ContainerStatus describes a container's latest process. After a restart, FinishedAt, ExitCode and Reason describe
// the preceding exit.
type ContainerStatus struct {
	Name         string     `json:"name"`
	Image        string     `json:"image"`
	Digest       string     `json:"digest"`
	Running      bool       `json:"running"`
	RestartCount int        `json:"restarts"`
	StartedAt    *time.Time `json:"started"`
	FinishedAt   *time.Time `json:"finished"`
	ExitCode     *int       `json:"exitCode"`
	Reason       string     `json:"reason"`
	// TerminationMessage is the container's own text about its last exit. It can contain secrets, so it stays on the VM.
	TerminationMessage string `json:"terminationMessage,omitempty"`
	// CrashLoop is set while the container keeps failing. NextRestartAt is set while it waits for a restart.
	CrashLoop     bool       `json:"crashLoop,omitempty"`
	NextRestartAt *time.Time `json:"nextRestart,omitempty"`
}

// ModuleStatus is the status and the metrics of one module.
type ModuleStatus struct {
	ID string `json:"id"`
	// Stage is "early" or "late", InitType "blocking" or "concurrent", and Status "skipped", "failed" or "succeeded".
	Stage          string  `json:"stage"`
	InitType       string  `json:"initType"`
	Status         string  `json:"status"`
	DurationMs     float64 `json:"durationMs"`
	Error          string  `json:"error"`
	ReconcileCount uint64  `json:"reconciles"`
	FailureCount   uint64  `json:"failures"`
	// LastDurationMs and LastError describe the latest reconcile after setup.
	LastDurationMs float64 `json:"lastDurationMs,omitempty"`
	LastError      string  `json:"lastError,omitempty"`
}

// Phase summarizes the state of a pod's processes.
type Phase string

// The pod phases.
const (
	PhasePending     Phase = "Pending"
	PhaseRunning     Phase = "Running"
	PhaseStopped     Phase = "Stopped"
	PhaseSucceeded   Phase = "Succeeded"
	PhaseFailed      Phase = "Failed"
	PhaseTerminating Phase = "Terminating"
	// PhaseScheduled is a CronJob between its runs.
	PhaseScheduled Phase = "Scheduled"
)

// UpdateState is the state of the update to the latest manifest.
type UpdateState string

// The update states.
const (
	UpdateProgressing UpdateState = "Progressing"
	UpdateRetrying    UpdateState = "Retrying"
	UpdateCurrent     UpdateState = "Current"
	UpdateRejected    UpdateState = "Rejected"
	UpdateRolledBack  UpdateState = "RolledBack"
	UpdateFailed      UpdateState = "Failed"
)
