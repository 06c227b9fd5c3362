// Package podcmd implements the commands that control pods and applications on this VM: stop, start, restart, retry, rollback
// and wait.
package podcmd

import (
	"github.com/spf13/cobra"

	"berth/internal/api/control"
)

// NewStopCommand returns the stop command.
func NewStopCommand() *cobra.Command {
	stop := operation{call: newRequest(control.Client.Stop, "stopped"), waitsForLaunch: new(false), startsWithDependents: true}
	return stop.configureCommand(&cobra.Command{
		Use:   "stop POD|APPLICATION...",
		Short: "Stop pods until 'berth start'",
		Long: `Stop pods gracefully, each before those on which it depends. They stay stopped
across reboots and manifest changes until 'berth start'. Their volumes, logs and
revisions are retained.`,
		Example: `  berth stop db && tar -C /mnt/disks/db -czf /tmp/db.tgz . ; berth start db
  berth stop shop    # every pod of the application shop`,
	})
}

// NewStartCommand returns the start command.
func NewStartCommand() *cobra.Command {
	start := operation{call: newRequest(control.Client.Start, "started"), waitsForLaunch: new(true)}
	return start.configureCommand(&cobra.Command{
		Use:   "start POD|APPLICATION...",
		Short: "Start pods that were stopped with 'berth stop'",
		Long:  "Start pods that were stopped with 'berth stop', each after its dependencies.",
		Example: `  berth start db
  berth start shop    # every pod of the application shop`,
	})
}

// NewRestartCommand returns the restart command.
func NewRestartCommand() *cobra.Command {
	restart := operation{call: newRequest(control.Client.Restart, "restarted"), waitsForLaunch: new(true)}
	return restart.configureCommand(&cobra.Command{
		Use:   "restart POD|APPLICATION...",
		Short: "Restart pods",
		Long: `Start a new run of each pod, after its dependencies. Image tags are resolved
again, so a pod whose tag has moved is updated, and is rolled back if the new
image fails.`,
		Example: `  berth restart web worker
  berth restart shop    # every pod of the application shop`,
	})
}
