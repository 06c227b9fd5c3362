package agent

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"time"

	"github.com/gofrs/flock"

	"berth/internal/api/supervisorapi"
	"berth/internal/cfg"
	"berth/internal/metadata"
	"berth/internal/platform/fsutil"
	"berth/internal/state/layout"
)

// startupLockPollInterval is how often a waiting agent tries to get the startup lock.
const startupLockPollInterval = 5 * time.Millisecond

// RunStarter runs the starter with the arguments that follow supervisorapi.StarterSubcommand. The supervisor runs it when an
// agent has died during a stop-then-start update. It is an agent with only the early stage, no source and no metadata server,
// which starts and routes the pending runs and then returns.
func RunStarter(args []string) error {
	flags := flag.NewFlagSet(supervisorapi.StarterSubcommand, flag.ContinueOnError)
	stateDir := flags.String(supervisorapi.FlagStateDir, "", "the agent's state directory")
	if err := flags.Parse(args); err != nil {
		return err
	}
	paths, err := layout.Attach(*stateDir)
	if err != nil {
		return err
	}
	lock := flock.New(paths.StartupLockFile())
	defer lock.Close()
	if locked, err := lock.TryLock(); err != nil || !locked {
		return err // An agent is starting. If it dies too, the supervisor runs the starter again.
	}
	ctx, cancel := context.WithTimeout(context.Background(), supervisorapi.StarterTimeout)
	defer cancel()

	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	starter := New(Options{Config: loadStarterConfig(paths), StateDir: paths.StateDir, Log: log})
	starter.metadata = metadata.NewWithHosts()
	defer starter.Stop(ctx)
	if err := starter.setUpEarlyModules(ctx, paths); err != nil {
		return err
	}
	return starter.assembly.Load().reconciler.StartPendingRuns(ctx)
}

// waitForStarter waits until no starter holds the state directory, and keeps a new one from taking it until unlock is
// called. It gives up after the starter's timeout or on error, and the state directory's own lock then reports any conflict.
func waitForStarter(ctx context.Context, paths layout.Layout) (unlock func()) {
	ctx, cancel := context.WithTimeout(ctx, supervisorapi.StarterTimeout)
	defer cancel()
	lock := flock.New(paths.StartupLockFile())
	_, _ = lock.TryLockContext(ctx, startupLockPollInterval)
	return func() { _ = lock.Close() }
}

// saveStarterConfig stores the settings in effect, so that a later edit of the config file cannot affect the starter. It
// omits Consul's, which enable a source and contain a token.
func saveStarterConfig(paths layout.Layout, config cfg.Config) error {
	config.Consul = cfg.Consul{}
	return fsutil.ReplaceJSON(paths.StarterConfigFile(), config)
}

// loadStarterConfig falls back to the defaults, because the run is already admitted and created, and an outage is worse.
func loadStarterConfig(paths layout.Layout) cfg.Config {
	config, err := fsutil.ReadJSON[cfg.Config](paths.StarterConfigFile())
	if err != nil {
		return cfg.Default()
	}
	return config
}
