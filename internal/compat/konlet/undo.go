package konlet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"berth/internal/api/control"
	"berth/internal/platform/docker"
	"berth/internal/platform/retry"
	"berth/internal/pod"
	"berth/internal/resource/volume"
	"berth/internal/state/layout"
)

const (
	undoTimeout = 5 * time.Minute
	// releasePollInterval is the period at which waitForVolumeRelease lists the agent's runs.
	releasePollInterval = 20 * time.Millisecond
)

// Undo stops Berth's pod like berth stop, restores konlet's containers and enables konlet's unit.
func (m Migration) Undo(ctx context.Context) error {
	record, unlock, err := m.lockAndLoadRecord()
	if err != nil {
		return err
	}
	defer unlock()
	if record == nil {
		return errors.New("there is no migration to undo")
	}
	return m.revertMigration(ctx, record)
}

func (m Migration) revertMigration(ctx context.Context, record *migrationRecord) error {
	agent := control.NewClient(m.StateDir)
	report, err := agent.GetReport(ctx)
	if err != nil {
		return fmt.Errorf("%w; the agent must stop its pod before konlet's container can start", err)
	}
	if getDeclarationStatus(report).Name != "" {
		m.ReportProgress("Stopping Berth's pod.")
		if err := agent.Stop(ctx, pod.KonletPodName); err != nil {
			return err
		}
		if _, err := m.waitForStatus(ctx, func(status pod.Status) (bool, error) {
			return status.Phase != pod.PhaseRunning && status.Phase != pod.PhaseTerminating, nil
		}); err != nil {
			return err
		}
		m.waitForVolumeRelease(ctx)
	}
	restored := false
	for _, container := range record.Containers {
		ok, err := m.restoreContainer(ctx, container)
		if err != nil {
			return fmt.Errorf("restore Docker container %s: %w", container, err)
		}
		restored = restored || ok
	}
	rerun := record.UnitWasActive || len(record.Containers) > 0 && !restored
	if rerun {
		m.ReportProgress("Running konlet, which creates a new container if " + pod.KeyKonletDeclaration + " is set.")
	}
	if err := enableUnit(ctx, rerun); err != nil {
		return err
	}
	return os.RemoveAll(recordPath(m.StateDir))
}

// waitForVolumeRelease waits up to queryTimeout for the agent to unmount the stopped pod's volumes. Until then,
// isKonletMountMissing would mistake the agent's mounts for konlet's.
func (m Migration) waitForVolumeRelease(ctx context.Context) {
	paths, err := layout.New(m.StateDir)
	if err != nil {
		return
	}
	volumes := volume.New(volume.Options{StateDir: paths.StateDir, RunDir: paths.RunDir})
	errNotReleased := errors.New("volumes are still mounted")
	policy := retry.Policy{
		InitialInterval: releasePollInterval,
		MaxInterval:     releasePollInterval,
		MaxElapsedTime:  queryTimeout,
		IsRetryable:     func(err error) bool { return errors.Is(err, errNotReleased) },
	}
	// Ignore a timeout: a mount that the agent cannot remove is also available to konlet's container.
	_ = policy.Retry(ctx, func() error {
		runs, err := volumes.ListRuns()
		if err == nil && slices.ContainsFunc(runs, func(run pod.RunID) bool { return run.Pod == pod.KonletPodName }) {
			return errNotReleased
		}
		return err
	})
}

// restoreContainer restores the restart policy and running state of container. It returns false if the container was
// deleted, or if one of konlet's mounts is missing, as after a reboot: the container would start on an empty directory.
func (m Migration) restoreContainer(ctx context.Context, container docker.Container) (bool, error) {
	if slices.ContainsFunc(container.Mounts, isKonletMountMissing) {
		m.ReportProgress(fmt.Sprintf("Docker container %s stays stopped, because konlet's mounts for it no longer exist.", container))
		return false, nil
	}
	client := docker.NewClient()
	err := client.SetRestartPolicy(ctx, container.ID, container.HostConfig.RestartPolicy)
	if errors.Is(err, docker.ErrNotFound) {
		m.ReportProgress(fmt.Sprintf("Docker container %s has been deleted.", container))
		return false, nil
	} else if err != nil || !container.State.Running {
		return true, err
	}
	m.ReportProgress(fmt.Sprintf("Starting Docker container %s.", container))
	if slices.ContainsFunc(container.Mounts, docker.Mount.IsAnonymousVolume) {
		m.ReportProgress("Its image volumes have their contents from before the migration. Berth keeps its own copies until they are pruned.")
	}
	return true, client.StartContainer(ctx, container.ID)
}

// isKonletMountMissing reports whether mount refers to a disk or tmpfs path of konlet on which nothing is mounted.
func isKonletMountMissing(mount docker.Mount) bool {
	if !strings.HasPrefix(mount.Source, volume.DiskMountRoot+"/") && !strings.HasPrefix(mount.Source, volume.TmpfsMountRoot+"/") {
		return false
	}
	mounted, _ := mountinfo.Mounted(mount.Source) // The error for a missing path means that it is not mounted.
	return !mounted
}
