package cmdutil

import (
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"berth/internal/cli/output"
)

// The exit codes that all commands share.
const (
	ExitFailure          = 1
	ExitUsage            = 2
	ExitAgentUnavailable = 3
	ExitPodNotFound      = 4
	ExitTimeout          = 124
	ExitInternalError    = 125
	ExitInterrupted      = 130
)

// exitError selects the exit code of the process. cause may be nil.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Unwrap() error { return e.cause }

func (e exitError) Error() string {
	if e.cause == nil {
		return "exit code " + strconv.Itoa(e.code)
	}
	return e.cause.Error()
}

// NewExitError returns an error that makes berth print cause and exit with code. If cause is nil, nothing is printed.
func NewExitError(code int, cause error) error { return exitError{code: code, cause: cause} }

// NewUsageError returns an error that makes berth exit with ExitUsage.
func NewUsageError(cause error) error { return NewExitError(ExitUsage, cause) }

// NewInternalError returns an error that makes berth exit with ExitInternalError. The commands wait and exec use it to
// distinguish their own failures from the exit codes that they forward.
func NewInternalError(cause error) error { return NewExitError(ExitInternalError, cause) }

// IgnoreInterrupt returns err, or nil if ctx is done. An interrupt is the normal end of a streaming command.
func IgnoreInterrupt(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// ReportError prints err, the result of cmd, to standard error and returns the exit code of the process.
func ReportError(ctx context.Context, cmd *cobra.Command, err error) int {
	exit, hasCode := errors.AsType[exitError](err)
	switch {
	case err == nil:
		return 0
	case hasCode && exit.cause == nil:
		return exit.code
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return ExitInterrupted
	}
	cmd.PrintErrln("berth:", output.EscapeMultiline(err.Error()))
	if !hasCode {
		return ExitFailure
	}
	if exit.code == ExitUsage {
		cmd.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return exit.code
}

// PrintWarnings prints each warning to the standard error of cmd.
func PrintWarnings(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", output.EscapeMultiline(warning))
	}
}
