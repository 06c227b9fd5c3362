// Package install registers Berth with the system: as a plugin of the Compute Engine guest agent if that loads local
// plugins, and as a service otherwise. A plugin has a fallback service, which runs the agent while the guest agent does not.
//
// The state directory's lock admits one agent at a time. Every operation can be repeated after an interruption. Pods are not
// affected, except by the callback of Uninstall.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"berth/internal/api/control"
	"berth/internal/platform/bootwait"
	"berth/internal/platform/version"
)

// agentStartTimeout limits the wait for a started agent to respond on its control socket. It includes fallbackDelay.
const agentStartTimeout = 2 * time.Minute

// Installation is one core_plugin executable and the flags to run it with.
type Installation struct {
	// Binary is an absolute path without symbolic links; otherwise the guest agent would not recognize the plugin's process.
	Binary string
	Flags  Flags
	// Output receives progress messages and warnings.
	Output io.Writer

	// otherBinary is the registered executable, if that is not Binary.
	otherBinary string
}

// Install registers Berth, or updates an existing registration, and replaces every running agent with one of this version.
func (in Installation) Install(ctx context.Context) error {
	guestAgent, err := loadGuestAgent()
	if err != nil {
		return err
	}
	if !isOfflineRoot() && in.describeMissingMount() == "" {
		in.Flags.StateMount = bootwait.FindMountPoint(in.Flags.EffectiveStateDir())
	}
	if err := in.saveFlags(); err != nil {
		return err
	}
	if err := linkSavedFlags(getFlagsPath(in.Binary)); err != nil {
		fmt.Fprintf(in.Output, "Warning: a berth command in another directory will need --state-dir: %v\n", err)
	}
	waitForStart, err := in.registerAgent(ctx, guestAgent)
	if err != nil {
		return err
	}
	if err := in.removeOtherCopy(); err != nil {
		return err
	}
	if reason := in.describeMissingMount(); reason != "" && !isOfflineRoot() {
		fmt.Fprintf(in.Output, "Berth is installed, and waits for its state directory: %s.\n", reason)
		return nil
	}
	return waitForStart(ctx)
}

// startWaiter waits for a registered agent to start, if it can start now, and prints how it runs.
type startWaiter func(context.Context) error

// registerAgent registers and starts the plugin or, if that is unavailable, the service. It removes the other registration.
func (in Installation) registerAgent(ctx context.Context, guestAgent guestAgent) (startWaiter, error) {
	if guestAgent.supportsPlugins(ctx) {
		err := in.writeManifest(guestAgent)
		if err == nil {
			return in.startPlugin(ctx)
		}
		fmt.Fprintf(in.Output, "Berth cannot be a plugin of the guest agent: %v\n", err)
	}
	if err := in.removePlugin(ctx, guestAgent); err != nil {
		return nil, err
	}
	return in.waitForService, in.installService(ctx, ServiceName)
}

// Uninstall stops the agent and removes its registration. It then calls stopPods, because nothing would manage the pods. It
// has no effect on another copy of Berth that is registered in place of this one.
func (in Installation) Uninstall(ctx context.Context, stopPods func(context.Context) error) error {
	if in.otherBinary != "" {
		fmt.Fprintf(in.Output, "This copy is not in use. %s is the installed one, and its pods keep running.\n", in.otherBinary)
		return deleteSavedFlags(in.Binary)
	}
	guestAgent, err := loadGuestAgent()
	if err != nil {
		return err
	}
	if err := in.removePlugin(ctx, guestAgent); err != nil {
		return err
	}
	if err := errors.Join(in.removeService(ServiceName), in.terminateAgents(ctx)); err != nil {
		return err
	}
	if err := stopPods(ctx); err != nil {
		return fmt.Errorf("stop the pods: %w", err)
	}
	fmt.Fprintf(in.Output, "Berth and its pods are stopped. Their data stays in %s.\n", in.Flags.EffectiveStateDir())
	return deleteSavedFlags(in.Binary)
}

// Start starts the service and waits for the agent to respond.
func (in Installation) Start(ctx context.Context) error {
	if _, err := in.requireService(); err != nil {
		return err
	}
	if err := startService(ctx, ServiceName); err != nil {
		return fmt.Errorf("start the service: %w", err)
	}
	return in.waitForAgent(ctx)
}

// Stop stops the service. The pods keep running.
func (in Installation) Stop() error {
	handle, err := in.requireService()
	if err != nil {
		return err
	}
	return stopService(handle)
}

func (in Installation) describeMissingMount() string {
	stateDir := in.Flags.EffectiveStateDir()
	return bootwait.DescribeMissingMount(stateDir, GetRequiredMount(in.Flags, stateDir))
}

// waitForAgent waits for an agent of this version to respond. It prints a warning for each failed module, which may block deploys.
func (in Installation) waitForAgent(ctx context.Context) error {
	waitCtx, cancel := context.WithTimeout(ctx, agentStartTimeout)
	defer cancel()
	timeoutErr := fmt.Errorf("the agent did not respond within %v; see its log, which has the tag berth", agentStartTimeout)
	err := control.RetryWhileUnavailable(waitCtx, func() error {
		report, err := control.NewClient(in.Flags.EffectiveStateDir()).GetReport(waitCtx)
		if err == nil && report.Version != version.String() {
			timeoutErr = fmt.Errorf("an agent of version %s still runs on %s, in place of %s; stop it and whatever restarts it",
				report.Version, in.Flags.EffectiveStateDir(), version.String())
			return control.ErrAgentUnavailable
		}
		for _, module := range report.Modules {
			if module.Error != "" {
				fmt.Fprintf(in.Output, "Warning: module %s failed: %s\n", module.ID, module.Error)
			}
		}
		return err
	})
	if err != nil && waitCtx.Err() != nil && ctx.Err() == nil {
		return timeoutErr
	}
	return err
}
