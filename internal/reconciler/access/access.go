// Package access is the agent's side of `berth exec`, `berth cp` and `berth debug`. It only describes what the command line must run
// or mount, so no terminal and no file content passes through the agent, and a restart of the agent interrupts nothing.
package access

import (
	"context"
	"time"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/internal/resource/image"
	"berth/internal/state/layout"
)

// Config holds the settings of a Service.
type Config struct {
	Paths  layout.Layout
	BootID string
	// RuntimePath selects the OCI runtime. If it is empty, the runtime is searched for.
	RuntimePath string
}

// Supervisor is the part of the supervisor's client that a Service uses.
type Supervisor interface {
	WaitUntilConnected(ctx context.Context) error
	GetRuns(name pod.Name) (runs map[int]supervisorapi.RunStatus, connected bool)
	BuildExecCommand(ctx context.Context, id pod.RunID, attemptID string, argv []string, tty bool) (process.Command, error)
}

// Images provides images, which the caller must release.
type Images interface {
	AcquireImage(ctx context.Context, reference string, pullSecrets []pod.SecretRef) (*image.Image, error)
	AcquireStoredImage(digest string) (*image.Image, error)
}

// Dependencies are the collaborators of a Service.
type Dependencies struct {
	Pods       *reconciler.Snapshots
	Supervisor Supervisor
	Images     Images
	// GetDeclaredSpec returns the spec of a pod's admitted manifest, or nil.
	GetDeclaredSpec func(name pod.Name) *pod.Spec
	// LocateMounts returns the mounts of a container that has no run.
	LocateMounts func(name pod.Name, spec *pod.Spec, container *pod.Container) ([]control.SessionMount, error)
	// Now returns the time on the steady clock.
	Now func() time.Time
	// Go runs work until the agent stops, and repeats it after an error.
	Go func(work func(ctx context.Context) error)
}

// Service is safe for concurrent use.
type Service struct {
	config Config
	deps   Dependencies
}

// New returns a Service. It performs no I/O.
func New(config Config, deps Dependencies) *Service { return &Service{config: config, deps: deps} }
