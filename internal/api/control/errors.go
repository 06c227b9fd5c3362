package control

import (
	"errors"

	"berth/internal/platform/process"
	"berth/internal/pod"
)

// ErrAgentUnavailable indicates that the agent is not running, or that it exited before it responded.
var ErrAgentUnavailable = errors.New("the agent is not running")

// ErrorCode is the machine-readable class of an Error.
type ErrorCode string

const (
	// CodeInvalidRequest indicates a request that cannot be decoded or that contains an invalid pod name.
	CodeInvalidRequest ErrorCode = "InvalidRequest"
	// CodeUnknownMethod indicates a method that the agent does not implement.
	CodeUnknownMethod ErrorCode = "UnknownMethod"
	// CodePodNotFound indicates that the agent has no pod with the requested name.
	CodePodNotFound ErrorCode = "PodNotFound"
	// CodeRevisionNotFound indicates a revision number that is not in the pod's history.
	CodeRevisionNotFound ErrorCode = "RevisionNotFound"
	// CodeRollbackRefused indicates that the pod has no such rollback target, or cannot be rolled back in its present state.
	CodeRollbackRefused ErrorCode = "RollbackRefused"
	// CodeManifestUnavailable indicates that the stored manifest of a revision is missing or corrupt.
	CodeManifestUnavailable ErrorCode = "ManifestUnavailable"
	// CodeManifestRejected indicates that admission rejects the manifest of a retry or a rollback.
	CodeManifestRejected ErrorCode = "ManifestRejected"
	// CodeCommandNotFound indicates that the command of an exec does not exist.
	CodeCommandNotFound ErrorCode = "CommandNotFound"
	// CodeCannotExecute indicates that the command of an exec exists and cannot be started.
	CodeCannotExecute ErrorCode = "CannotExecute"
	// CodeInternal indicates a panic in the Backend.
	CodeInternal ErrorCode = "Internal"
	// CodeOperationFailed indicates any other error from the Backend.
	CodeOperationFailed ErrorCode = "OperationFailed"
)

// Error is an error response from the agent.
type Error struct {
	Code    ErrorCode `json:"code"`
	Message string    `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Is makes an Error match the sentinel that its code stands for.
func (e *Error) Is(target error) bool {
	return e.Code == CodePodNotFound && target == pod.ErrNotFound ||
		e.Code == CodeCommandNotFound && target == process.ErrCommandNotFound ||
		e.Code == CodeCannotExecute && target == process.ErrCannotExecute
}

// encodeError converts err, the result of a request for the pod name, to its wire format.
func encodeError(err error, name pod.Name) *Error {
	if coded, ok := errors.AsType[*Error](err); ok {
		return &Error{Code: coded.Code, Message: err.Error()}
	}
	switch {
	case errors.Is(err, process.ErrCommandNotFound):
		return &Error{Code: CodeCommandNotFound, Message: err.Error()}
	case errors.Is(err, process.ErrCannotExecute):
		return &Error{Code: CodeCannotExecute, Message: err.Error()}
	case !errors.Is(err, pod.ErrNotFound):
		return &Error{Code: CodeOperationFailed, Message: err.Error()}
	}
	if name != "" {
		err = pod.NewNotFoundError(name) // The backend may return the bare sentinel, which lacks the name.
	}
	return &Error{Code: CodePodNotFound, Message: err.Error()}
}
