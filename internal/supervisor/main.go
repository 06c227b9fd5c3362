// Package supervisor implements the process that is the parent of all pod processes.
//
// The supervisor starts the tasks of a run in order, restarts them, stores their output and stops them gracefully, all
// without the agent. It stores each step in the run directory before it performs the step. After a crash or an upgrade,
// the next supervisor therefore continues from the stored state, and no running process is affected.
//
// Package supervisorapi defines the protocol and the stored state, and package client is the agent's side.
package supervisor

import (
	"flag"
	"os"
	"runtime"

	"github.com/gofrs/flock"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/state/layout"
)

// options holds the parsed command line.
type options struct {
	paths  layout.Layout
	bootID string
	clock  *clock.Clock
	// upgradeStateFile is set if this process was a supervisor before it called exec.
	upgradeStateFile string
}

// Main runs the supervisor with the arguments that follow supervisorapi.Subcommand. It returns when there is no run and no
// agent, when the process is asked to terminate, or immediately if another supervisor holds the lock. It stops the pods
// only if the machine is shutting down.
func Main(args []string) error {
	if handled, err := runSubcommand(args); handled {
		return err
	}
	flags := flag.NewFlagSet(supervisorapi.Subcommand, flag.ContinueOnError)
	stateDir := flags.String(supervisorapi.FlagStateDir, "", "the agent's state directory")
	bootID := flags.String(supervisorapi.FlagBootID, "", "the current boot ID")
	upgradeStateFile := flags.String(supervisorapi.FlagUpgradeState, "", "the state file of an in-place upgrade")
	if err := flags.Parse(args); err != nil {
		return err
	}
	paths, err := layout.Attach(*stateDir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(paths.SupervisorDir(), 0o700); err != nil {
		return err
	}
	lock := flock.New(paths.SupervisorLockFile())
	if locked, err := lock.TryLock(); err != nil || !locked {
		return err
	}
	holdUntilExit(lock)
	return runServer(options{paths: paths, bootID: *bootID, clock: clock.Open(paths.RunDir), upgradeStateFile: *upgradeStateFile})
}

// holdUntilExit keeps the garbage collector from releasing lock. The kernel releases it, so a process that waits for the lock
// never finds this one still running.
func holdUntilExit(lock *flock.Flock) {
	go func() {
		defer runtime.KeepAlive(lock)
		select {}
	}()
}
