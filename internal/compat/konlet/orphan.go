package konlet

import (
	"context"
	"fmt"
	"slices"

	"berth/internal/platform/docker"
)

// ResolveConflict is CheckConflict for a caller that is ready to launch. It first stops orphaned containers: those created
// before this boot, on a VM that no longer has konlet's key. konlet would have deleted them at boot, and only Docker's
// restart policy has started them again. They are not deleted, and Undo restores them.
func (m Migration) ResolveConflict(ctx context.Context, declared bool) error {
	conflict := CheckConflict(ctx, m.StateDir, declared)
	if conflict == nil || declared || !docker.IsDaemonRunning() {
		return conflict
	}
	record, unlock, err := m.lockAndLoadRecord()
	if err != nil {
		return conflict // berth migrate holds the lock.
	}
	defer unlock()
	if record == nil {
		record = &migrationRecord{UnitUnmodified: true}
	} else if record.Phase == phaseTransferring {
		return conflict
	}
	client := docker.NewClient()
	listCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	containers, err := client.ListContainers(listCtx, containerPrefix)
	if err != nil {
		return conflict
	}
	containers = slices.DeleteFunc(containers, func(c docker.Container) bool { return !c.State.Running && !c.WillRestart() })
	bootTime := getBootTime()
	if slices.ContainsFunc(containers, func(c docker.Container) bool { return c.Created.IsZero() || !c.Created.Before(bootTime) }) {
		return conflict
	}
	for _, container := range containers {
		if !record.hasContainer(container) {
			record.Containers = append(record.Containers, container)
			record.TransferredIDs = append(record.TransferredIDs, container.ID)
		}
		if err := record.saveWithPhase(m.StateDir, phaseDone); err != nil {
			return err
		}
		if err := m.disableContainer(ctx, container); err != nil {
			return fmt.Errorf("stop orphaned Docker container %s from a previous boot: %w", container, err)
		}
	}
	return CheckConflict(ctx, m.StateDir, declared)
}

// disableContainer sets the restart policy of container to "no" and stops it. It does not delete it.
func (m Migration) disableContainer(ctx context.Context, container docker.Container) error {
	m.ReportProgress(fmt.Sprintf("Stopping Docker container %s without deleting it.", container))
	client := docker.NewClient()
	if err := client.SetRestartPolicy(ctx, container.ID, docker.RestartPolicy{Name: "no"}); err != nil {
		return err
	}
	return client.StopContainer(ctx, container.ID, stopGracePeriod)
}
