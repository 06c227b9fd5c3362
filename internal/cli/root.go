// Package cli assembles the berth command tree. Each subpackage implements one command or one group of commands;
// cmdutil and output contain the code that they share.
//
// Results go to standard output and diagnostics to standard error. Untrusted text from a manifest, a registry or a probe
// is escaped, so that it cannot move the cursor or forge a line.
package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"berth/internal/cli/bootstrap"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/dev"
	"berth/internal/cli/df"
	"berth/internal/cli/doctor"
	"berth/internal/cli/events"
	"berth/internal/cli/exec"
	"berth/internal/cli/fleetcmd"
	"berth/internal/cli/history"
	"berth/internal/cli/logs"
	"berth/internal/cli/migrate"
	"berth/internal/cli/podcmd"
	"berth/internal/cli/prune"
	"berth/internal/cli/pull"
	"berth/internal/cli/run"
	"berth/internal/cli/status"
	"berth/internal/cli/top"
	"berth/internal/cli/validate"
)

func newSubcommands() []*cobra.Command {
	return []*cobra.Command{
		// cmdutil.GroupVM
		fleetcmd.ExtendStatusCommand(status.NewCommand()),
		logs.NewCommand(),
		events.NewCommand(),
		history.NewCommand(),
		top.NewCommand(),
		df.NewCommand(),
		exec.NewCommand(),
		exec.NewDebugCommand(),
		exec.NewCopyCommand(),
		podcmd.NewStopCommand(),
		podcmd.NewStartCommand(),
		podcmd.NewRestartCommand(),
		fleetcmd.ExtendRetryCommand(podcmd.NewRetryCommand()),
		fleetcmd.ExtendRollbackCommand(podcmd.NewRollbackCommand()),
		podcmd.NewRunJobCommand(),
		podcmd.NewWaitCommand(),
		pull.NewCommand(),
		prune.NewCommand(),
		migrate.NewCommand(),
		doctor.NewCommand(),

		// cmdutil.GroupManifest
		validate.NewCommand(),
		dev.NewCommand(),

		// cmdutil.GroupFleet
		run.NewCommand(),
		bootstrap.NewCommand(),
		fleetcmd.NewApplyCommand(),
		fleetcmd.NewDeleteCommand(),
		fleetcmd.NewRolloutCommand(),

		newVersionCommand(),
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "berth",
		Short:         "Run pods on Compute Engine VMs from metadata keys",
		Version:       formatVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		// checkCommandName makes the suggestions.
		DisableSuggestions: true,
	}
	root.AddGroup(
		&cobra.Group{ID: cmdutil.GroupVM, Title: "On the VM:"},
		&cobra.Group{ID: cmdutil.GroupManifest, Title: "With manifests:"},
		&cobra.Group{ID: cmdutil.GroupFleet, Title: "From a workstation:"},
	)
	root.AddCommand(newSubcommands()...)
	root.SetVersionTemplate("{{.Version}}\n")
	addBuiltinCommands(root)
	wrapFlagUsages(root)
	return root
}

// addBuiltinCommands adds Cobra's help and completion commands and makes an unknown argument a usage error. By default
// both print their help and exit with code 0.
func addBuiltinCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error { return checkCommandName(root, args) }
		case "completion":
			cmd.RunE = func(*cobra.Command, []string) error {
				return cmdutil.NewUsageError(errors.New("specify a shell: bash, fish, powershell or zsh"))
			}
		}
	}
}

// Main runs the command in os.Args and returns the process exit code. The first SIGINT or SIGTERM cancels the command's
// context, and a second one terminates the process.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root := newRootCommand()
	// Cobra validates the command name, flags and arguments before PersistentPreRunE, so any earlier error is a usage error.
	usageValid := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmd.ValidateRequiredFlags(); err != nil {
			return err
		}
		err := cmd.ValidateFlagGroups()
		usageValid = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && cmd == root {
		err = cmp.Or(checkCommandName(root, os.Args[1:]), err)
	}
	if err != nil && !usageValid {
		err = cmdutil.NewUsageError(err)
	}
	return cmdutil.ReportError(ctx, cmd, err)
}
