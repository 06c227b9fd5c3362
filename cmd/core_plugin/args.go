package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"berth/internal/agent/install"
)

const usage = `core_plugin is Berth's agent. It runs the pods declared in this VM's metadata.

Usage:
  core_plugin run                 run in the foreground
  core_plugin service install     register Berth as a guest agent plugin or, if that is unavailable, as a service;
                                  run it again to restart the agent
  core_plugin service uninstall   unregister Berth and stop the pods; their data is retained
  core_plugin service start|stop  start or stop the service; the pods keep running
  core_plugin --listmodules       list the modules and their stages
  core_plugin --version           print the version
  core_plugin --protocol=unix|tcp --address=ADDRESS --errorlogfile=FILE
                                  run as a plugin; the guest agent passes these flags

In every mode:
  --config=FILE                   the config file (default: the installed agent's, or the platform's berth.cfg)
  --state-dir=DIR                 the directory for pod records, images and logs (default: the installed agent's)
`

type options struct {
	configPath   string
	stateDir     string
	listModules  bool
	printVersion bool
	// fallback is set by the fallback service.
	fallback bool
	// serviceCommand is empty unless the command is "service".
	serviceCommand serviceCommand

	// The guest agent sets these flags.
	protocol     string
	address      string
	errorLogPath string
}

// usageError indicates invalid command line arguments.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// parseArgs parses the command line. The guest agent's flags are set in the result even if it returns an error.
func parseArgs(args []string) (options, error) {
	var opts options
	flags := flag.NewFlagSet("core_plugin", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&opts.configPath, "config", "", "")
	flags.StringVar(&opts.stateDir, "state-dir", "", "")
	flags.StringVar(&opts.protocol, "protocol", "", "")
	flags.StringVar(&opts.address, "address", "", "")
	flags.StringVar(&opts.errorLogPath, "errorlogfile", "", "")
	flags.BoolVar(&opts.listModules, "listmodules", false, "")
	flags.BoolVar(&opts.printVersion, "version", false, "")
	flags.BoolVar(&opts.fallback, install.FallbackFlag, false, "")

	userArgs, guestAgentArgs := splitGuestAgentArgs(flags, args)
	positional, userErr := parseFlags(flags, userArgs)
	_, guestAgentErr := parseFlags(flags, guestAgentArgs)

	err := cmp.Or(userErr, guestAgentErr)
	switch {
	case err != nil:
	case len(positional) == 2 && positional[0] == "service" && positional[1] != "":
		opts.serviceCommand = serviceCommand(positional[1])
	case slices.Equal(positional, []string{"service"}):
		err = errors.New("service needs one of install, uninstall, start and stop")
	case len(positional) > 0 && !slices.Equal(positional, []string{"run"}):
		err = fmt.Errorf("unknown command %q", strings.Join(positional, " "))
	case len(positional) == 0 && opts.protocol == "" && !opts.listModules && !opts.printVersion:
		err = errors.New("missing command: specify run, service, --listmodules or --protocol")
	}
	if err != nil {
		return opts, usageError{err}
	}
	return opts, nil
}

// splitGuestAgentArgs splits args at --protocol, the first flag that the guest agent appends.
//
// It drops unknown flags from guestAgentArgs, because a newer guest agent may add some. Unknown flags remain in userArgs and
// cause an error: ignoring a misspelled --config could run the agent without its keyring.
func splitGuestAgentArgs(flags *flag.FlagSet, args []string) (userArgs, guestAgentArgs []string) {
	index := slices.IndexFunc(args, func(arg string) bool { return parseFlagName(arg) == "protocol" })
	if index < 0 {
		return args, nil
	}
	return args[:index], slices.DeleteFunc(slices.Clone(args[index:]), func(arg string) bool {
		name := parseFlagName(arg)
		return name != "" && flags.Lookup(name) == nil
	})
}

// parseFlags parses the flags at any position in args, and returns the positional arguments.
func parseFlags(flags *flag.FlagSet, args []string) (positional []string, err error) {
	for {
		if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
			return positional, err
		}
		positional = append(positional, flags.Arg(0))
		args = flags.Args()[1:]
	}
}

// parseFlagName returns the name in "--name" or "--name=value", or "" if arg is not a flag.
func parseFlagName(arg string) string {
	if !strings.HasPrefix(arg, "-") {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
	return name
}
