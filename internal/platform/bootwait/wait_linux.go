package bootwait

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/unit"
	"github.com/coreos/go-systemd/v22/util"
	"github.com/fsnotify/fsnotify"
)

// pollInterval is the period of the check for changes that send no notification, such as an fstab edit or a lost D-Bus
// connection.
const pollInterval = 2 * time.Second

// Wait blocks until the boot is complete, or returns ctx.Err(). It calls report whenever the reason for waiting changes.
//
// hostPaths are the host paths that the pod uses. An unmounted nofail or noauto filesystem blocks only the pods whose
// hostPaths overlap it, and does so even after the boot is complete.
func (w *Waiter) Wait(ctx context.Context, report func(reason string), hostPaths ...string) error {
	if !util.IsRunningSystemd() {
		return nil
	}
	systemd := &unitWatcher{}
	defer systemd.closeConnection()
	var markerWatcher *fsnotify.Watcher
	var markerEvents <-chan fsnotify.Event
	lastReason := ""
	for {
		reason, err := w.getBlockingReason(ctx, systemd, hostPaths)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			systemd.closeConnection()
			reason = "check whether the VM has finished booting: " + err.Error()
		case reason == "":
			return nil
		}
		if reason != lastReason {
			report(reason)
			lastReason = reason
		}
		if markerWatcher == nil {
			markerWatcher, err = fsnotify.NewWatcher()
			if err == nil {
				defer markerWatcher.Close()
				_ = markerWatcher.Add(w.runDir) // On error, polling finds the markers.
				markerEvents = markerWatcher.Events
				continue
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-markerEvents:
		case <-systemd.changes:
			systemd.drainChanges()
		case <-time.After(pollInterval):
		}
	}
}

// getBlockingReason returns what a launch must wait for, or "" if it can proceed.
func (w *Waiter) getBlockingReason(ctx context.Context, systemd *unitWatcher, hostPaths []string) (string, error) {
	bootComplete := w.hasMarker(markerBootComplete)
	if bootComplete && len(hostPaths) == 0 {
		return "", nil
	}
	// Query the units before reading fstab: a script that has exited can add no more entries.
	var starting []string
	if !bootComplete {
		var err error
		starting, err = systemd.listStartingUnits(ctx)
		if err != nil {
			return "", err
		}
	}
	for _, script := range []string{startupScriptUnit, cloudInitUnit} {
		if slices.Contains(starting, script) && !w.isStartupScriptSkipped() {
			return "waiting for the startup script to end (" + script + ")", nil
		}
	}
	missing, err := listUnmountedEntries()
	if err != nil {
		return "", err
	}
	for _, entry := range missing {
		if slices.Contains(starting, unit.UnitNamePathEscape(entry.mountPoint)+".mount") {
			return fmt.Sprintf("waiting for %s to be mounted", entry.mountPoint), nil
		} else if !bootComplete && !entry.optional {
			return entry.formatNotMounted(), nil
		}
	}
	if !bootComplete {
		_ = w.writeMarker(markerBootComplete) // On error, the next call queries systemd again.
	}
	for _, entry := range missing {
		if slices.ContainsFunc(hostPaths, entry.overlapsPath) {
			return entry.formatNotMounted(), nil
		}
	}
	return "", nil
}

// isStartupScriptSkipped reports whether waiting for a startup script would deadlock, because the script waits for a pod
// or this process is part of it. The result applies to both script units, since one may be queued behind the other.
func (w *Waiter) isStartupScriptSkipped() bool {
	return w.hasMarker(markerScriptSkipped) || InStartupScript()
}

func (w *Waiter) hasMarker(name string) bool {
	_, err := os.Stat(filepath.Join(w.runDir, name))
	return err == nil
}

// unitWatcher is a D-Bus connection to systemd, opened on first use.
type unitWatcher struct {
	conn    *dbus.Conn
	changes chan *dbus.PropertiesUpdate
	// overflows is drained only because go-systemd would otherwise log each overflow.
	overflows chan error
}

// drainChanges discards pending notifications, to coalesce a burst of changes.
func (w *unitWatcher) drainChanges() {
	for {
		select {
		case <-w.changes:
		case <-w.overflows: //nolint:errcheck // An overflow means only that a unit has changed.
		default:
			return
		}
	}
}

// listStartingUnits returns the startup script units and mount units that are activating or have a start job.
func (w *unitWatcher) listStartingUnits(ctx context.Context) ([]string, error) {
	if w.conn == nil {
		conn, err := dbus.NewWithContext(ctx)
		if err != nil {
			return nil, err
		}
		w.conn = conn
		w.changes = make(chan *dbus.PropertiesUpdate, 1)
		w.overflows = make(chan error, 4096)
		conn.SetPropertiesSubscriber(w.changes, w.overflows)
		if err := conn.Subscribe(); err != nil {
			return nil, err
		}
	}
	units, err := w.conn.ListUnitsByPatternsContext(ctx, nil, []string{startupScriptUnit, cloudInitUnit, "*.mount"})
	var names []string
	for _, status := range units {
		if status.ActiveState == "activating" || strings.HasSuffix(status.JobType, "start") {
			names = append(names, status.Name)
		}
	}
	return names, err
}

func (w *unitWatcher) closeConnection() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}
