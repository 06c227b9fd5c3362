package process

import "errors"

// The reasons for which a user's command cannot be started. Shells and Docker report them with the exit codes 127 and 126.
var (
	ErrCommandNotFound = errors.New("command not found")
	ErrCannotExecute   = errors.New("cannot execute")
)
