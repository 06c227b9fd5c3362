package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"berth/internal/metadata"
	"berth/internal/platform/fsutil"
)

const (
	// guestAgentRestartTimeout limits a restart of the guest agent.
	guestAgentRestartTimeout = 90 * time.Second
	// metadataProbeTimeout limits checkGuestAgentRestart.
	metadataProbeTimeout = 10 * time.Second
	// maxRemovalAttempts allows for a guest agent that records a plugin launch just before it is restarted.
	maxRemovalAttempts = 3
)

func (in Installation) writeManifest(guestAgent guestAgent) error {
	revision, err := in.computeRevision()
	if err != nil {
		return err
	}
	manifestPath := guestAgent.manifestPath()
	if err := os.MkdirAll(filepath.Dir(manifestPath), 0o755); err != nil {
		return err
	}
	// The write must be atomic and durable: a truncated manifest makes the guest agent exit before it has configured SSH.
	if err := fsutil.WriteFileDurable(manifestPath, encodeManifest(in.Binary, revision, formatArgs(in.Flags)), 0o644); err != nil {
		return err
	}
	return fsutil.SyncDir(guestAgent.pluginDir)
}

// startPlugin stops every running agent, and restarts the guest agent so that it reads the manifest. The fallback service is
// started first, so the agent runs even if the restart fails, is skipped, or kills this process.
func (in Installation) startPlugin(ctx context.Context) (startWaiter, error) {
	restartErr := checkGuestAgentRestart(ctx)
	if err := in.removeService(ServiceName); err != nil {
		return nil, err
	}
	if err := in.installService(ctx, fallbackServiceName); err != nil {
		return nil, err
	}
	restarted := false
	if restartErr == nil {
		restarted, restartErr = reloadPlugins(ctx)
	}
	if restartErr != nil {
		fmt.Fprintf(in.Output, "Warning: %v. The guest agent reads Berth's plugin manifest when it next starts.\n", restartErr)
	} else if !restarted {
		return func(context.Context) error {
			fmt.Fprintln(in.Output, "Berth is a plugin of the guest agent, and starts when the guest agent starts.")
			return nil
		}, nil
	}
	return in.waitForPlugin, nil
}

func (in Installation) waitForPlugin(ctx context.Context) error {
	if err := in.waitForAgent(ctx); err != nil {
		return err
	}
	if len(findAgents(in.Flags.EffectiveStateDir(), modePlugin)) > 0 {
		fmt.Fprintln(in.Output, "Berth is running as a plugin of the guest agent.")
	} else {
		fmt.Fprintf(in.Output, "Berth is running as a service, %s, until the guest agent launches the plugin.\n", fallbackServiceName)
	}
	return nil
}

// removePlugin deletes Berth's manifest and plugin records, restarts the guest agent if there were any, and removes the fallback
// service. It uses a restart, never a separate stop, so that an interruption cannot leave the VM without its guest agent.
func (in Installation) removePlugin(ctx context.Context, guestAgent guestAgent) error {
	for attempt := range maxRemovalAttempts {
		paths := guestAgent.listPluginRecords()
		if manifestDir := filepath.Dir(guestAgent.manifestPath()); pathExists(manifestDir) {
			paths = append(paths, manifestDir)
		}
		if len(paths) == 0 {
			return in.removeService(fallbackServiceName)
		}
		if attempt == 0 {
			if err := checkGuestAgentRestart(ctx); err != nil {
				return fmt.Errorf("remove the plugin: %w; try again later, or stop the guest agent first", err)
			}
		}
		var errs []error
		for _, path := range paths {
			errs = append(errs, fsutil.RemoveAll(path), fsutil.SyncDir(filepath.Dir(path)))
		}
		if err := errors.Join(errs...); err != nil {
			return fmt.Errorf("remove the plugin: %w", err)
		}
		if _, err := reloadPlugins(ctx); err != nil {
			fmt.Fprintf(in.Output, "Warning: check the guest agent: %v\n", err)
		}
	}
	return fmt.Errorf("the guest agent keeps launching Berth; restart it after deleting %q", guestAgent.listPluginRecords())
}

// checkGuestAgentRestart returns an error if a restart would take a running guest agent down. The guest agent does not start
// until the metadata server responds.
func checkGuestAgentRestart(ctx context.Context) error {
	client := metadata.New()
	if !client.IsAvailable() || !isGuestAgentRunning(ctx) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, metadataProbeTimeout)
	defer cancel()
	if _, err := client.GetIdentity(ctx); err != nil {
		return fmt.Errorf("the guest agent cannot be restarted while the metadata server is unavailable (%w)", err)
	}
	return nil
}

// reloadPlugins restarts the guest agent, which scans for plugins only at startup.
func reloadPlugins(ctx context.Context) (restarted bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, guestAgentRestartTimeout)
	defer cancel()
	restarted, err = restartGuestAgent(ctx)
	if err != nil {
		return false, fmt.Errorf("restart the guest agent: %w", err)
	}
	return restarted, nil
}
