// Package konlet prevents Berth and konlet, Google's container startup agent, from running the same declaration at the same
// time, and migrates a running VM between them.
//
// It deletes no Docker container and no data. Each migration step is recorded before it is applied, so that a migration can
// be resumed or undone after an interruption at any point.
package konlet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"berth/internal/platform/docker"
	"berth/internal/pod"
)

const (
	unitName        = "konlet-startup.service"
	containerPrefix = "klt-"
	// queryTimeout limits a query to systemd or to dockerd, which may be starting or unresponsive.
	queryTimeout = 10 * time.Second
)

// ErrConflict is wrapped by every conflict that CheckConflict reports.
var ErrConflict = errors.New("blocked by konlet")

// newConflictError returns an error that wraps ErrConflict and has the reason code pod.ReasonBlockedByKonlet.
func newConflictError(format string, args ...any) error {
	return pod.WithReason(fmt.Errorf("%w: %s", ErrConflict, fmt.Sprintf(format, args...)), pod.ReasonBlockedByKonlet)
}

// isBlocked reports whether the pod is waiting because CheckConflict reported a conflict.
func isBlocked(status pod.Status) bool { return status.Reason == pod.ReasonBlockedByKonlet }

// CheckConflict returns an error that wraps ErrConflict if launching the konlet declaration now could run it twice. declared
// is true if the instance has the key gce-container-declaration, without which konlet starts nothing. Any other error means
// that the check failed. No error is permanent.
func CheckConflict(ctx context.Context, stateDir string, declared bool) error {
	if record, err := loadRecord(stateDir); err != nil {
		return err
	} else if record != nil && record.Phase == phaseTransferring {
		return newConflictError("berth migrate has not finished; if it was interrupted, run it again or with --undo")
	}
	// Check the unit before the containers: once the unit has exited, its container exists.
	if declared {
		if active, err := isUnitActive(ctx); err != nil {
			return fmt.Errorf("query state of %s: %w", unitName, err)
		} else if active {
			return newConflictError("%s is running or about to run; run berth migrate to take over", unitName)
		}
	}
	containers, err := listContainers(ctx)
	if err != nil {
		return fmt.Errorf("list konlet's Docker containers: %w", err)
	}
	for _, container := range containers {
		if container.State.Running && (docker.IsDaemonRunning() || container.IsProcessAlive()) {
			return newConflictError("Docker container %s is running; run berth migrate to take over", container)
		} else if container.WillRestart() && docker.IsInstalled() {
			return newConflictError("Docker container %s is set to restart; run berth migrate to take over", container)
		}
	}
	return nil
}

// listContainers returns konlet's containers without starting dockerd. It prefers the API of a running daemon, because a
// command-line flag may have changed the data root.
func listContainers(ctx context.Context) ([]docker.Container, error) {
	if docker.IsDaemonRunning() {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		if containers, err := docker.NewClient().ListContainers(ctx, containerPrefix); err == nil {
			return containers, nil
		}
	}
	return docker.ReadStoredContainers(containerPrefix)
}

// EnsureUnitDisabled disables konlet's unit again on a migrated VM, because Container-Optimized OS resets /etc at each boot.
// Call it at agent startup. On any other VM it only checks for the migration record.
func EnsureUnitDisabled(ctx context.Context, stateDir string) error {
	if record, err := loadRecord(stateDir); record == nil || record.UnitUnmodified {
		return err
	}
	return disableUnit(ctx)
}
