// Package control implements the protocol between the berth command and the agent. It runs over a local socket that
// only the administrator can open.
//
// A connection carries one JSON request and one JSON response; a watch request gets one response per status change.
// Closing the connection cancels the context of the call. An agent that is shutting down closes the connection without
// a response, so that a client can distinguish ErrAgentUnavailable from a failed call, which returns an *Error.
package control

import (
	"context"

	"berth/internal/platform/process"
	"berth/internal/pod"
)

// SocketName is the name of the control socket in the state directory.
const SocketName = "control"

// Backend is the agent's implementation of the protocol.
//
// Methods are called concurrently, and only with valid pod names. ctx is canceled when the client disconnects, which
// need not revert the operation. The error for a missing pod must wrap pod.ErrNotFound. Errors are shown to the user
// unchanged, so an error about a pod must include the pod's name.
type Backend interface {
	UsageBackend
	JobBackend
	// Report returns the current status document.
	Report() pod.Report
	// Changed returns a channel that is closed at the next change of the status document.
	Changed() <-chan struct{}
	// Stop, Start and Restart block until the operation has completed or failed.
	Stop(ctx context.Context, name pod.Name) error
	Start(ctx context.Context, name pod.Name) error
	Restart(ctx context.Context, name pod.Name) error
	// Retry deploys a rolled-back, failed or rejected manifest again, and skips any backoff. It does not wait for the result.
	Retry(ctx context.Context, name pod.Name) (RetryResult, error)
	// WaitForUpdate blocks until the pod's update has a result, and returns an error unless that is pod.UpdateCurrent.
	WaitForUpdate(ctx context.Context, name pod.Name) error
	// ListHistory returns the pod's last revisions, oldest first.
	ListHistory(name pod.Name) ([]pod.HistoryEntry, error)
	// ReadManifest returns the manifest of the history entry number.
	ReadManifest(name pod.Name, number int) (string, error)
	// Rollback starts a rollback to the history entry number, or to the previous good revision if number is 0.
	Rollback(ctx context.Context, name pod.Name, number int) (RollbackResult, error)
	// WaitForRollback blocks until the rollback to revisionID has a result, and returns an error unless it succeeded.
	WaitForRollback(ctx context.Context, name pod.Name, revisionID pod.Hash) error
	// Wait blocks until the pod has completed. After pod.ErrNotFound, the server calls it again at each status change.
	Wait(ctx context.Context, name pod.Name) (exitCode int, err error)
	// Flush blocks until powering off the VM would lose nothing about the pod.
	Flush(ctx context.Context, name pod.Name) error
	// Prune deletes unused data. It may return a partial result together with an error.
	Prune(ctx context.Context, req PruneRequest) (PruneResult, error)
	// Pull stores images durably, and returns the digest of each.
	Pull(ctx context.Context, req PullRequest) ([]string, error)
	// Exec returns the command that the client must run to execute req.Argv in the container.
	Exec(ctx context.Context, req ExecRequest) (process.Command, error)
	// OpenSession returns what the client needs to copy the files of a container, or to run a debug container beside it.
	OpenSession(ctx context.Context, name pod.Name, req SessionRequest) (Session, error)
	// WaitForSupervisor blocks until the agent is connected to the supervisor.
	WaitForSupervisor(ctx context.Context) error
}

// PruneRequest selects the data to delete.
type PruneRequest struct {
	// Images selects the images and artifacts that no pod runs and no rollback needs.
	Images bool `json:"images,omitempty"`
	// Volumes selects the persistent volumes and home directories of removed pods.
	Volumes bool `json:"volumes,omitempty"`
	// Pod, if set, restricts Volumes to one removed pod.
	Pod pod.Name `json:"pod,omitempty"`
	// DryRun lists the selected items without deleting them.
	DryRun bool `json:"dryRun,omitempty"`
}

// PruneResult lists the items that were deleted or, in a dry run, would be deleted.
type PruneResult struct {
	Items []PruneItem `json:"items"`
}

// PruneItem describes one deleted object.
type PruneItem struct {
	// Kind is the object type shown to the user, such as "image", "artifact", "volume" or "home".
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// ExecRequest describes a command to run in a container.
type ExecRequest struct {
	Pod pod.Name `json:"pod"`
	// Container defaults to the pod's first main container.
	Container string        `json:"container,omitempty"`
	Argv      []string      `json:"argv"`
	TTY       bool          `json:"tty,omitempty"`
	Overrides ExecOverrides `json:"overrides,omitzero"`
}
