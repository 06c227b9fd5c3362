package client

import (
	"context"
	"math"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"berth/internal/api/supervisorapi"
	"berth/internal/state/layout"
)

const (
	// systemdTimeout limits all D-Bus calls of one startTransientUnit together.
	systemdTimeout = 10 * time.Second
	// unitStopTimeout is the longest time for which the grace periods of pods can delay a system shutdown.
	unitStopTimeout = 15 * time.Minute
)

// startTransientUnit runs argv as a transient systemd service.
func startTransientUnit(ctx context.Context, paths layout.Layout, argv []string) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	systemState, err := conn.SystemStateContext(ctx)
	if err != nil {
		return err
	}
	if systemState.Value.Value() == "stopping" {
		return ErrShuttingDown
	}
	afterUnits, err := listAfterUnits(ctx, conn)
	if err != nil {
		return err
	}
	escapedArgv := []string{argv[0]}
	for _, arg := range argv[1:] {
		escapedArgv = append(escapedArgv, strings.ReplaceAll(arg, "$", "$$"))
	}
	// With the mode "ignore-dependencies", After= affects only the stop order and does not delay the start.
	_, err = conn.StartTransientUnitContext(ctx, supervisorapi.ServiceName(paths)+".service", "ignore-dependencies", []systemd.Property{
		systemd.PropDescription("Berth supervisor"),
		systemd.PropExecStart(escapedArgv, false),
		systemd.PropAfter(afterUnits...),
		newProperty("Restart", "on-failure"),
		newProperty("RestartUSec", uint64(0)),
		newProperty("CollectMode", "inactive-or-failed"),
		newProperty("KillMode", "mixed"),
		newProperty("TimeoutStopUSec", uint64(unitStopTimeout.Microseconds())),
		newProperty("TasksMax", uint64(math.MaxUint64)),
		newProperty("SyslogIdentifier", "berth"),
		// Delegate keeps the controllers enabled that the cgroups of pods need.
		newProperty("Delegate", true),
	}, nil)
	return err
}

// listAfterUnits returns the After= list of the unit. systemd stops units in reverse order, so at shutdown the pods stop
// while the network and their disks are still available, and while the agent can still export their logs.
func listAfterUnits(ctx context.Context, conn *systemd.Conn) ([]string, error) {
	units := []string{
		"network.target", "network-online.target", "nss-lookup.target", "local-fs.target", "remote-fs.target",
		"berth.service", "berth-fallback.service", "google-guest-agent-manager.service", "google-guest-agent.service",
	}
	// A nofail mount, which most data disks are, is not ordered before these targets, so every mount is listed too.
	mounts, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{"*.mount"})
	if err != nil {
		return nil, err
	}
	for _, mount := range mounts {
		units = append(units, mount.Name)
	}
	return units, nil
}

func newProperty[T string | uint64 | bool](name string, value T) systemd.Property {
	return systemd.Property{Name: name, Value: dbus.MakeVariant(value)}
}
