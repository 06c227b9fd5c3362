package control

import (
	"context"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/platform/process"
	"berth/internal/pod"
)

const (
	methodOpenSession method = "openSession"
	// methodExecWithOverrides is methodExec for a request that has overrides, which an older agent would silently ignore.
	methodExecWithOverrides method = "execWithOverrides"
)

// ExecOverrides replace settings of the container for one command.
type ExecOverrides struct {
	// User is NAME or UID, optionally followed by :GROUP or :GID.
	User string `json:"user,omitempty"`
	// WorkDir may be relative to the container's working directory.
	WorkDir string `json:"workDir,omitempty"`
	// Env contains NAME=VALUE.
	Env []string `json:"env,omitempty"`
}

// IsZero reports whether o changes nothing.
func (o ExecOverrides) IsZero() bool { return o.User == "" && o.WorkDir == "" && len(o.Env) == 0 }

// SessionRequest asks for access to the files of a container, for `berth cp` and `berth debug`.
type SessionRequest struct {
	// Container defaults to the pod's first main container.
	Container string `json:"container,omitempty"`
	// OwnerPID is the client's process. When it exits, the agent removes what is left of the session.
	OwnerPID int           `json:"ownerPID"`
	Debug    *DebugRequest `json:"debug,omitempty"`
}

// DebugRequest describes a debug container.
type DebugRequest struct {
	Image string `json:"image"`
	// Argv replaces the image's entrypoint and command, unless it is empty.
	Argv []string `json:"argv,omitempty"`
	// User is as in ExecOverrides, and defaults to the image's.
	User string `json:"user,omitempty"`
	TTY  bool   `json:"tty,omitempty"`
	// Isolate treats a running container like one that has exited, so that the debug container survives its exit.
	Isolate bool `json:"isolate,omitempty"`
}

// Session has what a client needs to mount a container's files, and to run a debug container.
type Session struct {
	// Dir is a directory in memory for mount points. It is empty if there is nothing to mount.
	Dir       string `json:"dir,omitempty"`
	Container string `json:"container,omitempty"`
	// ProcessID is the container's main process. If it is zero or has exited, Layers and Mounts make up the container's files.
	ProcessID process.ID `json:"process,omitzero"`
	// Artifact is set for a host process.
	Artifact *ArtifactAccess `json:"artifact,omitempty"`
	// HasImage is set if Layers, lowest first, are known. An image can have no layer.
	HasImage bool           `json:"hasImage,omitempty"`
	Layers   []string       `json:"layers,omitempty"`
	Mounts   []SessionMount `json:"mounts,omitempty"`
	// Notices say how a debug container differs from one beside a running container.
	Notices []string        `json:"notices,omitempty"`
	Debug   *DebugContainer `json:"debug,omitempty"`
}

// ArtifactAccess is the working directory and the user of a host process. Dir is empty if the pod has no run.
type ArtifactAccess struct {
	Dir  string        `json:"dir,omitempty"`
	User *process.User `json:"user,omitempty"`
}

// SessionMount is a recursive bind mount of SubPath in the host path Source. Source is empty if the volume does not exist now.
type SessionMount struct {
	Source            string `json:"source,omitempty"`
	SubPath           string `json:"subPath,omitempty"`
	Destination       string `json:"destination"`
	ReadOnly          bool   `json:"readOnly,omitempty"`
	RecursiveReadOnly bool   `json:"recursiveReadOnly,omitempty"`
}

// DebugContainer is a container for the client to run. Config lacks the path of the root and the session's mounts.
type DebugContainer struct {
	RuntimePath string     `json:"runtime"`
	Layers      []string   `json:"layers,omitempty"`
	Config      specs.Spec `json:"config"`
}

// OpenSession calls Backend.OpenSession.
func (c Client) OpenSession(ctx context.Context, name pod.Name, req SessionRequest) (Session, error) {
	resp, err := c.callUnary(ctx, request{Method: methodOpenSession, Pod: name, Session: req})
	return resp.Session, err
}
