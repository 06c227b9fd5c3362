package logforward

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"berth/internal/platform/process"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
	"berth/internal/state/podlog"
	"berth/internal/supervisor/driver"
)

// stateFilePrefix precedes the container name in the name of a state file. No task name contains '+'.
const stateFilePrefix = "+relay."

// Host starts and adopts log commands. *driver.Host implements it.
type Host interface {
	StartHelper(command process.Command, stdin *os.File) (driver.HelperProcess, error)
	// AdoptHelper returns nil if the process has exited.
	AdoptHelper(id process.ID) driver.HelperProcess
}

// Config describes the log commands of one run.
type Config struct {
	Logger *slog.Logger
	Host   Host
	RunID  pod.RunID
	// Commands is indexed by container name.
	Commands map[string]process.Command
	LogsDir  string
	// StateDir receives one state file per container.
	StateDir string
}

// Start forwards the logs in goroutines of group. Call finish when the run writes no more output; the goroutines then
// deliver the rest, stop the commands and return.
func Start(group *sync.WaitGroup, config Config) (finish func()) {
	if len(config.Commands) == 0 {
		return func() {}
	}
	outputCtx, finish := context.WithCancel(context.Background())
	// The watch begins before the first read, so that no write is missed.
	watcher, err := podlog.NewWatcher(config.LogsDir, config.RunID.Pod)
	var notifiers []syncutil.Notifier
	for container, command := range config.Commands {
		containerForwarder := &forwarder{
			logger:        config.Logger.With("container", container),
			host:          config.Host,
			logsDir:       config.LogsDir,
			logID:         podlog.ID{Run: config.RunID, Container: container},
			command:       command,
			stateFile:     filepath.Join(config.StateDir, stateFilePrefix+container),
			dataAvailable: syncutil.NewNotifier(),
		}
		notifiers = append(notifiers, containerForwarder.dataAvailable)
		group.Go(func() { containerForwarder.logFailure(containerForwarder.forwardLog(outputCtx)) })
	}
	group.Go(func() {
		if err == nil {
			defer watcher.Close()
		}
		for err == nil {
			_, err = watcher.Wait(outputCtx)
			for _, notifier := range notifiers {
				notifier.Notify()
			}
		}
		if outputCtx.Err() == nil {
			config.Logger.Warn("log watch failed; log commands get no more output until the run ends", "error", err)
		}
	})
	return finish
}
