package konlet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"berth/internal/api/control"
	"berth/internal/platform/bootwait"
	"berth/internal/platform/docker"
	"berth/internal/pod"
	"berth/internal/resource/volume"
	"berth/internal/state/layout"
)

// stopGracePeriod gives konlet's container the same time to stop as Berth's containers have by default.
const stopGracePeriod = 30 * time.Second

// Migration moves the VM's declaration between konlet and the agent that uses StateDir.
type Migration struct {
	StateDir string
	// ReportProgress receives one line for each step.
	ReportProgress func(string)
}

// Run stops konlet's container once the agent is ready to replace it, and returns when Berth's pod is proven. It restores
// konlet's container if the pod fails, is not proven within timeout, or ctx is canceled.
func (m Migration) Run(ctx context.Context, timeout time.Duration) error {
	inScript := bootwait.InStartupScript()
	var paths layout.Layout
	if inScript { // The script may have installed Berth only moments ago.
		var err error
		paths, err = layout.New(m.StateDir)
		if err != nil {
			return err
		}
	}
	record, unlock, err := m.lockAndLoadRecord()
	if err != nil {
		return err
	}
	defer unlock()
	if inScript {
		// Unblock the agent only while holding the lock. Otherwise ResolveConflict could stop konlet's container without
		// copying its data.
		if err := bootwait.New(paths.RunDir).SkipStartupScript(); err != nil {
			return err
		}
		startupCtx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		// waitForPrepared reports the error if the pod does not appear.
		_, _ = m.waitForStatus(startupCtx, func(status pod.Status) (bool, error) { return status.Name != "", nil })
	}
	status, err := m.waitForPrepared(ctx)
	if err != nil {
		return fmt.Errorf("%w; konlet was left as it is", err)
	}
	if isBlocked(status) {
		if record == nil {
			record = &migrationRecord{}
		}
		err = m.transferWorkload(ctx, record, status)
	} else if record == nil || record.Phase == phaseDone {
		m.ReportProgress("Berth already runs the container, and there is no conflict with konlet.")
		return nil
	}
	if err == nil {
		m.ReportProgress("Waiting for Berth's pod to be proven.")
		err = m.waitForProven(ctx, timeout)
	}
	if err != nil {
		m.ReportProgress("Reverting to konlet: " + err.Error())
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		if undoErr := m.revertMigration(ctx, record); undoErr != nil {
			return fmt.Errorf("%w; reverting also failed, so run berth migrate --undo: %w", err, undoErr)
		}
		return fmt.Errorf("%w; the VM is back on konlet", err)
	}
	m.ReportProgress(fmt.Sprintf("Berth runs the container. To finish, keep the declaration in %s and remove %s, if it is set.",
		pod.KeyContainerDeclaration, pod.KeyKonletDeclaration))
	return record.saveWithPhase(m.StateDir, phaseDone)
}

// lockAndLoadRecord acquires the migration lock without blocking, and returns the record, which is nil if there is none.
func (m Migration) lockAndLoadRecord() (record *migrationRecord, unlock func(), err error) {
	lock := flock.New(recordPath(m.StateDir) + ".lock")
	if locked, err := lock.TryLock(); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%w (state directory %s)", control.ErrAgentUnavailable, m.StateDir)
	} else if err != nil {
		return nil, nil, err
	} else if !locked {
		return nil, nil, errors.New("another berth migrate is running")
	}
	record, err = loadRecord(m.StateDir)
	if err != nil {
		return nil, nil, errors.Join(err, lock.Close())
	}
	return record, func() { _ = lock.Close() }, nil
}

// transferWorkload disables konlet's unit and containers, copies their image volumes, and tells the agent to retry the launch.
func (m Migration) transferWorkload(ctx context.Context, record *migrationRecord, status pod.Status) error {
	active, err := isUnitActive(ctx)
	if err != nil {
		return err
	}
	record.UnitWasActive = record.UnitWasActive || active
	record.UnitUnmodified = false
	if err := record.saveWithPhase(m.StateDir, phaseTransferring); err != nil {
		return err
	}
	if err := disableUnit(ctx); err != nil {
		return err
	}
	containers, err := listContainers(ctx)
	if err == nil && len(containers) > 0 { // The next steps need the daemon, even if this call starts it.
		containers, err = docker.NewClient().ListContainers(ctx, containerPrefix)
	}
	if err != nil {
		return err
	}
	for _, container := range containers {
		recorded := record.hasContainer(container)
		unfinished := recorded && !slices.Contains(record.TransferredIDs, container.ID)
		if !unfinished && !container.State.Running && !container.WillRestart() {
			continue // Any data that it has is older than Berth's.
		}
		if !recorded {
			record.Containers = append(record.Containers, container)
		}
		record.TransferredIDs = slices.DeleteFunc(record.TransferredIDs, func(id string) bool { return id == container.ID })
		if err := record.saveWithPhase(m.StateDir, phaseTransferring); err != nil {
			return err
		}
		if err := m.disableContainer(ctx, container); err != nil {
			return err
		}
		if err := m.copyVolumes(ctx, container, status); err != nil {
			return err
		}
		record.TransferredIDs = append(record.TransferredIDs, container.ID)
	}
	if err := record.saveWithPhase(m.StateDir, phaseLaunched); err != nil {
		return err
	}
	_, err = control.NewClient(m.StateDir).Retry(ctx, pod.KonletPodName)
	return err
}

// copyVolumes copies the anonymous volumes of container to the pod's image volumes. Host paths, disks and named volumes are
// used in place, and a temporary image volume is not copied.
func (m Migration) copyVolumes(ctx context.Context, container docker.Container, status pod.Status) error {
	targetContainer := findTargetContainer(container, status)
	volumes := volume.New(volume.Options{StateDir: m.StateDir})
	for _, mount := range container.Mounts {
		if !mount.IsAnonymousVolume() || pod.IsTemporaryImageVolume(mount.Destination) {
			continue
		}
		target := volume.PersistentVolume{Pod: pod.KonletPodName, Container: targetContainer, Path: mount.Destination}
		err := volumes.ImportPersistent(ctx, target, mount.Source)
		switch {
		case errors.Is(err, volume.ErrNotFound):
			if files, err := os.ReadDir(mount.Source); err != nil || len(files) > 0 {
				return fmt.Errorf("the pod has no image volume at %s, so it would start without the data in %s; "+
					"move that data into the volume that covers the path", mount.Destination, mount.Source)
			}
		case err != nil:
			return fmt.Errorf("copy volume %s: %w", mount.Destination, err)
		default:
			m.ReportProgress(fmt.Sprintf(
				"Copied volume %s. Docker keeps the original, and Berth keeps any previous copy under a new name.", mount.Destination))
		}
	}
	return nil
}

// findTargetContainer returns the name of the pod container that replaces container, which konlet named klt-NAME-SUFFIX.
// That is the pod's only container, or else the one with the longest matching NAME. It returns "" if none matches.
func findTargetContainer(container docker.Container, status pod.Status) string {
	if len(status.Containers) == 1 {
		return status.Containers[0].Name
	}
	var target string
	for _, candidate := range status.Containers {
		if strings.HasPrefix(container.String(), containerPrefix+candidate.Name+"-") && len(candidate.Name) > len(target) {
			target = candidate.Name
		}
	}
	return target
}
