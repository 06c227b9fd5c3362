package supervisorapi

import (
	"time"

	"berth/internal/platform/process"
	"berth/internal/pod"
)

// SocketName is the name of the supervisor's local socket. The agent writes a stream of JSON Request values to it, and
// the supervisor writes a stream of JSON Message values.
const SocketName = "keeper"

// Method selects the operation of a Request.
type Method string

// The methods. The client's method of the same name documents each one.
const (
	MethodCreateRun          Method = "create"
	MethodStartRun           Method = "start"
	MethodStopRun            Method = "stop"
	MethodRemoveRun          Method = "remove"
	MethodMarkStartupPassed  Method = "vouch"
	MethodTerminateUnhealthy Method = "condemn"
	MethodExec               Method = "exec"
	MethodBuildExecCommand   Method = "enter"
	MethodRemoveOrphans      Method = "sweep"
	MethodSetPendingStart    Method = "pendingStart"
	MethodBeginShutdown      Method = "shutdown"
	// MethodPing has no effect. The client uses it to detect a stalled supervisor.
	MethodPing Method = "ping"
	// MethodUpgrade replaces the supervisor with Request.BinaryPath. On success the connection closes without a response.
	// Every version must support it, because it is how an agent gets a supervisor of its own build.
	MethodUpgrade Method = "upgrade"
)

// Request is a call from the agent to the supervisor. Method determines which other fields are set.
type Request struct {
	// ID is unique on the connection.
	ID     int       `json:"seq"`
	Method Method    `json:"verb"`
	RunID  pod.RunID `json:"run,omitzero"`
	Spec   *RunSpec  `json:"spec,omitempty"`
	// AttemptID is a TaskStatus.AttemptID.
	AttemptID  string        `json:"attempt,omitempty"`
	Cause      string        `json:"cause,omitempty"`
	Argv       []string      `json:"argv,omitempty"`
	TTY        bool          `json:"tty,omitempty"`
	Timeout    time.Duration `json:"timeout,omitempty"`
	BinaryPath string        `json:"path,omitempty"`
	// HostFault is the fault that the agent observed together with Cause.
	HostFault string `json:"hostFault,omitempty"`
	// StopGracePeriod, unless zero, replaces the grace period of the attempt that MethodTerminateUnhealthy stops.
	StopGracePeriod time.Duration `json:"grace,omitempty"`
}

// Response is the result of a Request.
type Response struct {
	RequestID int `json:"seq"`
	// Error is the error message, and is empty on success.
	Error string `json:"error,omitempty"`
	// Code classifies Error. A supervisor that predates error codes leaves it empty.
	Code ErrorCode `json:"code,omitempty"`
	// Command is the result of MethodBuildExecCommand.
	Command *process.Command `json:"command,omitempty"`
}

// Message carries status changes and responses to the agent. The first Message of a connection has BuildID and every run.
// A response never precedes the status changes that its request made.
type Message struct {
	BuildID     string      `json:"build,omitempty"`
	Runs        []RunStatus `json:"runs,omitempty"`
	RemovedRuns []pod.RunID `json:"gone,omitempty"`
	Responses   []Response  `json:"replies,omitempty"`
	// Shutdown is set in every message from the beginning of a shutdown of the machine.
	Shutdown ShutdownPhase `json:"shutdown,omitempty"`
}
