package cmdutil

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/cfg"
	"berth/internal/platform/bootwait"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// WaitingForAgentMessage is printed by a command that waits for the agent to start.
const WaitingForAgentMessage = "The agent is not running; waiting for it."

// optionalReportTimeout limits TryGetReport.
const optionalReportTimeout = 2 * time.Second

// LocalAgent gives a command access to the agent on this machine and to its state directory.
type LocalAgent struct {
	// StateDir is the value of --state-dir.
	StateDir string
}

// ConfigureCommand adds cmd to GroupVM, adds the --state-dir flag, and wraps cmd.RunE so that agent errors get their
// exit codes. It returns cmd.
func (a *LocalAgent) ConfigureCommand(cmd *cobra.Command) *cobra.Command {
	cmd.GroupID = GroupVM
	cmd.Flags().StringVar(&a.StateDir, "state-dir", cfg.DefaultStateDir(), "the agent's state directory, `DIR`")
	cobra.CheckErr(cmd.MarkFlagDirname("state-dir"))
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return translateAgentError(run(cmd, args)) }
	return cmd
}

// translateAgentError adds a hint to err and assigns its exit code, unless it already has one.
func translateAgentError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run this as root or an administrator", err)
	}
	if _, hasCode := errors.AsType[exitError](err); hasCode {
		return err
	}
	switch {
	case errors.Is(err, control.ErrAgentUnavailable):
		return NewExitError(ExitAgentUnavailable, fmt.Errorf("%w; see 'berth doctor'", err))
	case errors.Is(err, pod.ErrNotFound):
		return NewExitError(ExitPodNotFound, err)
	}
	return err
}

// Client returns a client for the agent's control socket.
func (a *LocalAgent) Client() control.Client { return control.NewClient(a.StateDir) }

// CheckStateDir returns an error if the state directory does not exist. Commands that read it without the agent call
// this, because a mistyped path would otherwise look like an empty directory.
func (a *LocalAgent) CheckStateDir() error {
	_, err := os.Stat(a.StateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: state directory %s does not exist", control.ErrAgentUnavailable, a.StateDir)
	}
	return err
}

// TryGetReport returns the status document, or the zero value if the agent does not respond in optionalReportTimeout.
func (a *LocalAgent) TryGetReport(ctx context.Context) pod.Report {
	ctx, cancel := context.WithTimeout(ctx, optionalReportTimeout)
	defer cancel()
	report, _ := a.Client().GetReport(ctx)
	return report
}

// WaitAcrossAgentRestart calls wait. If the agent exits meanwhile, it says so and calls wait again when the agent is back.
func WaitAcrossAgentRestart(cmd *cobra.Command, wait func() error) error {
	if err := wait(); !errors.Is(err, control.ErrAgentUnavailable) {
		return err
	}
	cmd.PrintErrln(WaitingForAgentMessage)
	return control.RetryWhileUnavailable(cmd.Context(), wait)
}

// SkipStartupScriptWait must be called before waiting for a pod to launch. If this process is part of the startup script,
// it makes pods stop waiting for that script to finish, which would deadlock.
func (a *LocalAgent) SkipStartupScriptWait() error {
	if !bootwait.InStartupScript() {
		return nil
	}
	paths, err := layout.New(a.StateDir)
	if err != nil {
		return err
	}
	return bootwait.New(paths.RunDir).SkipStartupScript()
}
