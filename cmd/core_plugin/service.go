package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"berth/internal/agent"
	"berth/internal/agent/install"
	"berth/internal/cfg"
)

// serviceCommand is the argument after "service".
type serviceCommand string

const (
	serviceInstall   serviceCommand = "install"
	serviceUninstall serviceCommand = "uninstall"
	serviceStart     serviceCommand = "start"
	serviceStop      serviceCommand = "stop"
)

func runServiceCommand(ctx context.Context, opts options) error {
	binaryPath, err := os.Executable()
	if err != nil {
		return err
	}
	installation, err := install.Load(binaryPath, install.Flags{Config: opts.configPath, StateDir: opts.stateDir}, os.Stdout)
	if err != nil {
		return err
	}
	switch opts.serviceCommand {
	case serviceInstall:
		// The config is validated first, so that a running agent is not replaced with one that cannot start.
		if _, err := cfg.Load(installation.Flags.Config); err != nil {
			return err
		}
		return installation.Install(ctx)
	case serviceUninstall:
		return installation.Uninstall(ctx, func(ctx context.Context) error { return stopPods(ctx, installation.Flags) })
	case serviceStart:
		if _, err := cfg.Load(installation.Flags.Config); err != nil {
			return err
		}
		return installation.Start(ctx)
	case serviceStop:
		return installation.Stop()
	}
	return usageError{fmt.Errorf("unknown command %q: use install, uninstall, start or stop", "service "+opts.serviceCommand)}
}

// stopPods stops the pods of the uninstalled agent and releases their host resources.
func stopPods(ctx context.Context, flags install.Flags) error {
	stateDir := flags.EffectiveStateDir()
	if _, err := os.Stat(stateDir); errors.Is(err, fs.ErrNotExist) {
		return nil // No agent has ever run.
	}
	config, err := cfg.Load(flags.Config)
	if err != nil {
		config = cfg.Default() // The teardown does not depend on any setting.
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	return agent.New(agent.Options{Config: config, StateDir: stateDir, Log: log}).TeardownPods(ctx)
}
