package supervisorapi

import "errors"

// ErrorCode classifies the error in a Response.
type ErrorCode string

// The error codes. Each one except CodeFailed has an error variable of the same name.
const (
	CodeFailed        ErrorCode = "Failed"
	CodeNotRunning    ErrorCode = "NotRunning"
	CodeRunNotFound   ErrorCode = "RunNotFound"
	CodeShuttingDown  ErrorCode = "ShuttingDown"
	CodeUnknownMethod ErrorCode = "UnknownMethod"
	CodeNotResponding ErrorCode = "NotResponding"
)

// Error is an error with a code. errors.Is matches two of them by Code, so the match works across the connection.
type Error struct {
	Code    ErrorCode
	Message string
}

func (e *Error) Error() string { return e.Message }

// Is reports whether target is an *Error with the same Code.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

var (
	// ErrNotRunning means that the attempt in a request has exited, or that its run was removed.
	ErrNotRunning error = &Error{Code: CodeNotRunning, Message: "container is not running"}
	// ErrRunNotFound means that the supervisor has no run with the ID in a request.
	ErrRunNotFound error = &Error{Code: CodeRunNotFound, Message: "run not found in the supervisor"}
	// ErrShuttingDown means that no run can be created and no supervisor can be started.
	ErrShuttingDown error = &Error{Code: CodeShuttingDown, Message: "the machine is shutting down"}
	// ErrUnknownMethod means that the supervisor does not implement the method of a request.
	ErrUnknownMethod error = &Error{Code: CodeUnknownMethod, Message: "unknown supervisor method"}
	// ErrNotResponding means that a request timed out because the supervisor was stalled. It says nothing about the pod.
	ErrNotResponding error = &Error{Code: CodeNotResponding, Message: "the supervisor does not respond"}
)

// SetError stores the message and the code of err in r. It does nothing if err is nil.
func (r *Response) SetError(err error) {
	if err == nil {
		return
	}
	r.Error = err.Error()
	r.Code = CodeFailed
	if coded, ok := errors.AsType[*Error](err); ok {
		r.Code = coded.Code
	}
}

// Err returns the error in r as an *Error, or nil if the request succeeded.
func (r *Response) Err() error {
	if r.Error == "" {
		return nil
	}
	return &Error{Code: r.Code, Message: r.Error}
}
