// Package exec implements "berth exec", "berth cp" and "berth debug". The agent only describes what to run or to mount; this process
// does it, so that standard I/O, the terminal, signals and file contents do not pass through the agent.
package exec

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"berth/internal/api/control"
	"berth/internal/api/supervisorapi"
	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
)

const containerFlagUsage = "the container's `NAME` (default the first main container)"

type options struct {
	agent       cmdutil.LocalAgent
	request     control.ExecRequest
	env         []string
	interactive bool
}

// NewCommand returns the exec command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:   "exec POD [--] COMMAND [ARG...]",
		Short: "Run a command in a container",
		Long: `Run a command in a running container, with the container's user and environment.
The exit code is that of COMMAND, 126 if it cannot be executed, 127 if it is not
found, or 125 if berth itself fails.`,
		Example: `  berth exec -it web sh
  berth exec web -c proxy -- nginx -T
  berth exec -i db psql < dump.sql
  berth exec -u root -w /tmp -e LANG=C web ls`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     opts.agent.CompletePodNames(1),
		Args:                  opts.parseArgs,
		RunE:                  func(cmd *cobra.Command, _ []string) error { return translateCommandError(opts.runInContainer(cmd)) },
	})
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	opts.agent.AddContainerFlag(cmd, &opts.request.Container, containerFlagUsage)
	flags.BoolVarP(&opts.interactive, "interactive", "i", false, "forward standard input to the command")
	flags.BoolVarP(&opts.request.TTY, "tty", "t", false, "allocate a terminal for the command")
	flags.StringVarP(&opts.request.Overrides.User, "user", "u", "", "run as `USER[:GROUP]`, each a name or an ID")
	flags.StringVarP(&opts.request.Overrides.WorkDir, "workdir", "w", "", "run in the directory `DIR`")
	flags.StringArrayVarP(&opts.env, "env", "e", nil, "set `NAME=VALUE`, or pass on your own variable NAME; repeatable")
	disableFileCompletion(cmd, "user", "workdir", "env")
	return cmd
}

func disableFileCompletion(cmd *cobra.Command, flagNames ...string) {
	for _, name := range flagNames {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
	}
}

// parsePodAndCommand splits POD COMMAND. Flags may precede the pod, as with docker, or follow it, as with kubectl.
func parsePodAndCommand(cmd *cobra.Command, args []string) (name pod.Name, argv []string, err error) {
	if err := cmdutil.PodArgs(1, 1)(cmd, args[:min(1, len(args))]); err != nil {
		return "", nil, err
	}
	err = cmd.Flags().Parse(args[1:])
	return pod.Name(args[0]), cmd.Flags().Args(), err
}

func (o *options) parseArgs(cmd *cobra.Command, args []string) (err error) {
	if o.request.Pod, o.request.Argv, err = parsePodAndCommand(cmd, args); err != nil {
		return err
	}
	if len(o.request.Argv) == 0 {
		return fmt.Errorf("missing command; for example, 'berth exec -it %s sh'", o.request.Pod)
	}
	for _, entry := range o.env {
		name, _, hasValue := strings.Cut(entry, "=")
		if name == "" {
			return errors.New("--env needs NAME=VALUE or NAME, and the name is empty")
		}
		if hasValue {
			o.request.Overrides.Env = append(o.request.Overrides.Env, entry)
		} else if value, isSet := os.LookupEnv(name); isSet {
			o.request.Overrides.Env = append(o.request.Overrides.Env, name+"="+value)
		}
	}
	return nil
}

func (o *options) runInContainer(cmd *cobra.Command) error {
	if o.request.TTY && !term.IsTerminal(int(os.Stdin.Fd())) {
		cmd.PrintErrln("berth: standard input is not a terminal, so -t is ignored")
		o.request.TTY = false
	}
	command, err := o.agent.Client().Exec(cmd.Context(), o.request)
	if err != nil {
		return err
	}
	child := &exec.Cmd{Path: command.Argv[0], Args: command.Argv, Env: command.Env, Dir: command.Dir, Stdout: os.Stdout, Stderr: os.Stderr}
	if o.interactive || o.request.TTY {
		child.Stdin = os.Stdin
	}
	err = runInForeground(child, command, o.request.TTY)
	if _, hasExited := errors.AsType[*exec.ExitError](err); err == nil || hasExited {
		return err
	}
	if _, isRuntime := supervisorapi.FindProcessFile(command); isRuntime {
		return fmt.Errorf("run %s: %w", child.Path, err)
	}
	return classifyStartError(child.Path, err)
}
