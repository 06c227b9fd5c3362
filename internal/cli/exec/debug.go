package exec

import (
	"errors"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// pullNoticeDelay is how long the command waits for the agent before it says why.
const pullNoticeDelay = 2 * time.Second

type debugOptions struct {
	agent       cmdutil.LocalAgent
	pod         pod.Name
	container   string
	request     control.DebugRequest
	interactive bool
}

// NewDebugCommand returns the debug command.
func NewDebugCommand() *cobra.Command {
	var opts debugOptions
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:   "debug POD --image IMAGE [--] [COMMAND [ARG...]]",
		Short: "Run a temporary container with tools beside a pod",
		Long: `Run COMMAND, or the image's own command, in a temporary container that has the
pod's network, and the processes and volumes of one of its containers. That
container's files are at /target. The pod need not have a shell or be running.

The exit code is that of COMMAND, 126 if it cannot be executed, 127 if it is not
found, or 125 if berth itself fails.`,
		Example: `  berth debug web --image busybox
  berth debug web --image busybox -- ls -l /target/etc
  berth debug web -c proxy --image nicolaka/netshoot -- ss -tlnp`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     opts.agent.CompletePodNames(1),
		Args:                  opts.parseArgs,
		RunE:                  func(cmd *cobra.Command, _ []string) error { return translateCommandError(opts.debugPod(cmd)) },
	})
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	opts.agent.AddContainerFlag(cmd, &opts.container, containerFlagUsage)
	flags.StringVar(&opts.request.Image, "image", "", "the `IMAGE` with the tools, which is pulled unless it is stored")
	flags.StringVarP(&opts.request.User, "user", "u", "", "run as `USER[:GROUP]` (default the image's user)")
	flags.BoolVar(&opts.request.Isolate, "isolate", false, "do not share the container's processes, so that its exit does not end COMMAND")
	flags.BoolVarP(&opts.interactive, "interactive", "i", true, "forward standard input to the command")
	flags.BoolVarP(&opts.request.TTY, "tty", "t", true, "allocate a terminal if standard input and output are one")
	disableFileCompletion(cmd, "image", "user")
	return cmd
}

func (o *debugOptions) parseArgs(cmd *cobra.Command, args []string) (err error) {
	if o.pod, o.request.Argv, err = parsePodAndCommand(cmd, args); err != nil {
		return err
	}
	if o.request.Image == "" {
		return errors.New("missing --image; for example, 'berth debug " + string(o.pod) + " --image busybox'")
	}
	return nil
}

func (o *debugOptions) debugPod(cmd *cobra.Command) error {
	if runtime.GOOS != "linux" {
		return errors.New("berth debug needs containers, which run only on Linux; use 'berth exec'")
	}
	o.request.TTY = o.request.TTY && o.interactive && term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
	notice := time.AfterFunc(pullNoticeDelay, func() {
		if term.IsTerminal(int(os.Stderr.Fd())) {
			cmd.PrintErrf("Waiting for the image %s.\n", output.EscapeMultiline(o.request.Image))
		}
	})
	request := control.SessionRequest{Container: o.container, OwnerPID: os.Getpid(), Debug: &o.request}
	session, err := o.agent.Client().OpenSession(cmd.Context(), o.pod, request)
	notice.Stop()
	if err != nil {
		return err
	}
	cmdutil.PrintWarnings(cmd, session.Notices...)
	return o.runContainer(cmd, session)
}
