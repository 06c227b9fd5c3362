// Command core_plugin is Berth's agent. It runs as a plugin of the Compute Engine guest agent, as a service, or in the
// foreground. The agent also starts this executable as the supervisor, which in turn can start it as the starter.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"
	"text/tabwriter"

	"berth/internal/agent"
	"berth/internal/agent/agentlog"
	"berth/internal/agent/install"
	"berth/internal/agent/plugin"
	"berth/internal/api/supervisorapi"
	"berth/internal/cfg"
	"berth/internal/platform/process"
	"berth/internal/platform/version"
	"berth/internal/supervisor"
)

func main() {
	if err := runCommand(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "core_plugin:", err)
		if _, ok := errors.AsType[usageError](err); ok {
			fmt.Fprintln(os.Stderr, "Run 'core_plugin --help' for usage.")
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func runCommand(args []string) error {
	// The supervisor is dispatched before the flags and the config are parsed, so an error in those cannot affect running pods.
	if len(args) > 0 && args[0] == supervisorapi.Subcommand {
		return supervisor.Main(args[1:])
	}
	if len(args) > 0 && args[0] == supervisorapi.StarterSubcommand {
		process.ProtectFromOOMKiller()
		return agent.RunStarter(args[1:])
	}
	opts, argsErr := parseArgs(args)
	if opts.protocol == "" && errors.Is(argsErr, flag.ErrHelp) {
		fmt.Print(usage)
		return nil
	}
	defer runtime.KeepAlive(detachStderr())
	log := agentlog.Open()
	defer log.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal terminates the process.

	if opts.serviceCommand == "" && argsErr == nil { // A service command saves only an explicit --state-dir.
		opts.stateDir, argsErr = filepath.Abs(cmp.Or(opts.stateDir, cfg.DefaultStateDir()))
	}
	switch {
	case opts.protocol != "":
		servePlugin(ctx, opts, argsErr, log)
		return nil
	case argsErr != nil:
		return argsErr
	case opts.printVersion:
		fmt.Println(version.String())
		return nil
	case opts.serviceCommand != "":
		return runServiceCommand(ctx, opts)
	case opts.listModules:
		return printModules(opts, log)
	}
	return runUnderServiceManager(ctx, log, func(ctx context.Context) error { return runAgent(ctx, opts, log) })
}

// printModules loads the config, which validates it, and prints each module's ID, stage and description.
func printModules(opts options, log *agentlog.Sink) error {
	instance, err := newAgent(opts, log)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, module := range instance.ListModules() {
		description := module.Description
		if module.Enabled != nil && !*module.Enabled {
			description += " (off)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", module.ID, module.Stage, description)
	}
	return table.Flush()
}

func runAgent(ctx context.Context, opts options, log *agentlog.Sink) error {
	process.ProtectFromOOMKiller()
	if opts.fallback {
		install.WaitForPluginAbsence(ctx, opts.stateDir)
		if ctx.Err() != nil {
			return nil
		}
		log.Warn("the guest agent is not running Berth's plugin; starting the agent from the fallback service")
	}
	instance, err := newAgent(opts, log)
	if err != nil {
		return err
	}
	return plugin.RunAgent(ctx, instance, func() { log.Info("started", "version", version.String()) })
}

// servePlugin serves the guest agent until ctx is done. A plugin that exits delays the guest agent, and therefore sshd, so
// even argsErr is reported through GetStatus instead of an exit code.
func servePlugin(ctx context.Context, opts options, argsErr error, log *agentlog.Sink) {
	process.ProtectFromOOMKiller()
	_ = os.Unsetenv("NOTIFY_SOCKET") // This is the guest agent's sd_notify socket, which no child process may inherit.
	// Standard error is the null device. The guest agent sends the end of this file to Google after a crash.
	errorLog := io.Discard
	if file, err := os.OpenFile(opts.errorLogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		defer file.Close()
		errorLog = file
		if err := debug.SetCrashOutput(file, debug.CrashOptions{}); err != nil {
			log.Warn("failed to redirect crash output to the error log", "path", opts.errorLogPath, "error", err)
		}
	}
	var claim install.PluginClaim
	plugin.Serve(ctx, plugin.Options{
		Protocol: opts.protocol,
		Address:  opts.address,
		Logger:   slog.New(slog.NewMultiHandler(log.Handler(), slog.NewTextHandler(errorLog, nil))),
		NewAgent: func() (plugin.Agent, error) {
			if argsErr != nil {
				return nil, argsErr
			}
			instance, err := newAgent(opts, log)
			if err != nil {
				return nil, err
			}
			return instance, claim.Acquire(ctx, opts.stateDir)
		},
	})
}

func newAgent(opts options, log *agentlog.Sink) (*agent.Agent, error) {
	config, err := cfg.Load(opts.configPath)
	if err != nil {
		return nil, err
	}
	// The runtime has one extra destination for a trace, which a plugin uses for the guest agent's error log.
	redirectCrashOutput := func(file *os.File) error { return debug.SetCrashOutput(file, debug.CrashOptions{}) }
	if opts.protocol != "" {
		redirectCrashOutput = redirectRuntimeOutput
	}
	return agent.New(agent.Options{
		Config: config, StateDir: opts.stateDir, StateMount: install.GetRequiredMount(cfg.ReadInstalled(), opts.stateDir),
		Log: log.Logger, SetLogProject: log.SetCloudProject, RedirectCrashOutput: redirectCrashOutput,
	}), nil
}
