package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

const (
	pendingDirName  = "pending"
	pendingFileName = "change.json"
)

// pendingChange is a new seed or a new name for an image volume. A run's containers are created while the previous run still
// uses the volume, so the run mounts the future directory through a bind mount, and the volume is changed only when no other
// run uses it. Its JSON form is stored.
type pendingChange struct {
	// StoredAs is the container under whose name the volume was found.
	StoredAs string `json:"storedAs"`
	// HasSeed is set if a new seed replaces the volume. SeedInode identifies that directory, and Record describes it.
	HasSeed   bool       `json:"hasSeed,omitempty"`
	SeedInode uint64     `json:"seedInode,omitempty"`
	Record    seedRecord `json:"record,omitzero"`
	// RuntimePaths must not be deleted from the seed, because the created containers have mounts or working directories there.
	RuntimePaths []string `json:"runtimePaths,omitempty"`

	run    pod.RunID
	volume PersistentVolume
	// dir is in the run's scratch directory. Its name identifies volume, also if the JSON file is corrupt.
	dir string
}

// getStoredVolume returns the name that the volume had when the change was staged.
func (c pendingChange) getStoredVolume() PersistentVolume {
	return PersistentVolume{Pod: c.volume.Pod, Container: cmp.Or(c.StoredAs, c.volume.Container), Path: c.volume.Path}
}

// dataDir returns the directory that holds the seed, and after the exchange the volume's previous contents.
func (c pendingChange) dataDir() string { return filepath.Join(c.dir, "data") }

// stagePendingChange returns a bind mount of the directory that volume will have: a new seed if needsSeed is set, and
// otherwise the directory of stored.
func (m *Manager) stagePendingChange(
	ctx context.Context, req MountRequest, volume, stored PersistentVolume, needsSeed bool,
) (string, error) {
	change := pendingChange{StoredAs: stored.Container, HasSeed: needsSeed, RuntimePaths: req.listRuntimePaths(volume.Path)}
	change.dir = filepath.Join(m.scratchDir(req.Run), pendingDirName, volume.relativePath())
	mount := supervisorapi.SubPathMount{
		VolumePath: m.persistentDir(stored), SubPath: ".", Target: m.getPinPath(req, volume.Path),
	}
	stagingDir, err := createStagingDir(m.scratchDir(req.Run))
	if err != nil {
		return "", err
	}
	if needsSeed {
		var seedDir string
		if seedDir, change.Record, err = m.stageSeed(ctx, req, volume.Path); err != nil {
			return "", errors.Join(err, os.Remove(stagingDir))
		}
		change.SeedInode = getInode(seedDir)
		mount.VolumePath = change.dataDir()
		err = os.Rename(seedDir, filepath.Join(stagingDir, filepath.Base(change.dataDir())))
	}
	if err := errors.Join(err, fsutil.ReplaceJSON(filepath.Join(stagingDir, pendingFileName), change)); err != nil {
		return "", err
	}
	if err := commitStagingDir(stagingDir, change.dir); err != nil {
		return "", err
	}
	if needsSeed { // The run may write to the seed before it becomes the volume.
		if err := fsutil.SyncTree(change.dir); err != nil {
			return "", err
		}
	}
	return mount.Target, MountSubPath(mount)
}

// abandonEarlierAttempt ends the change of volume that an earlier attempt to provision the run has staged.
func (m *Manager) abandonEarlierAttempt(ctx context.Context, req MountRequest, volume PersistentVolume) error {
	changes, err := m.listPendingChanges(req.Run.Pod)
	index := slices.IndexFunc(changes, func(change pendingChange) bool { return change.run == req.Run && change.volume == volume })
	if err != nil || index < 0 {
		return err
	}
	if err := unmountRecursively(req.Run, m.getPinPath(req, volume.Path)); err != nil {
		return err
	}
	return m.abandonChange(ctx, changes[index], changes)
}

// getInode returns 0 if path does not exist.
func getInode(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Lstat(path, &stat)
	return stat.Ino
}

// listPendingChanges returns the changes of all runs of a pod, oldest run first.
func (m *Manager) listPendingChanges(name pod.Name) ([]pendingChange, error) {
	runs, err := m.ListRuns()
	runs = slices.DeleteFunc(runs, func(run pod.RunID) bool { return run.Pod != name })
	slices.SortFunc(runs, func(a, b pod.RunID) int { return cmp.Compare(a.RunNumber, b.RunNumber) })
	var changes []pendingChange
	for _, run := range runs {
		top := filepath.Join(m.scratchDir(run), pendingDirName)
		volumes, listErr := listVolumesIn(top)
		err = errors.Join(err, listErr)
		for _, volume := range volumes {
			dir := filepath.Join(top, volume.relativePath())
			change, readErr := fsutil.ReadJSON[pendingChange](filepath.Join(dir, pendingFileName))
			change.run = run
			change.volume = volume
			change.dir = dir
			if readErr != nil {
				change.HasSeed = isDir(change.dataDir())
			}
			changes = append(changes, change)
		}
	}
	return changes, err
}

// runEvent is the reason why pending changes are applied.
type runEvent int

const (
	eventStart runEvent = iota
	eventRelease
)

// applyPendingChanges applies every change of the pod that has become possible because run is about to start, or has ended.
func (m *Manager) applyPendingChanges(ctx context.Context, run pod.RunID, event runEvent) error {
	defer m.lockImageVolumes(run.Pod)()
	changes, err := m.listPendingChanges(run.Pod)
	if err != nil {
		return err
	}
	for _, change := range changes {
		switch {
		case m.opts.IsRunAlive(change.run) && (change.run != run || event == eventStart):
			if err := m.applyChange(ctx, change, changes, false); err != nil {
				m.opts.Log.Warn("cannot update an image volume yet", "volume", change.volume.String(), "error", err)
			}
		case change.run == run && event == eventStart:
			err = m.applyChange(ctx, change, changes, true)
		case change.run == run, change.run.RunNumber < run.RunNumber && event == eventStart:
			err = m.abandonChange(ctx, change, changes)
		}
		if err != nil {
			return fmt.Errorf("image volume %s: %w", change.volume.Path, err)
		}
	}
	return nil
}

// findUsers reports whether a run other than that of change has processes that may use the volume's directory, and whether a
// later run has claimed it. The first result does not depend on claims, because one may have been deleted.
func (m *Manager) findUsers(change pendingChange, all []pendingChange) (isInUse, isClaimedLater bool, err error) {
	runs, runsErr := m.ListRuns()
	isInUse = slices.ContainsFunc(runs, func(run pod.RunID) bool {
		hasOwnSeed := slices.ContainsFunc(all, func(other pendingChange) bool {
			return other.run == run && other.getStoredVolume() == change.getStoredVolume() &&
				other.HasSeed && getInode(other.dataDir()) == other.SeedInode
		})
		return run.Pod == change.run.Pod && run != change.run && !hasOwnSeed && m.opts.IsRunAlive(run)
	})
	claimants, err := m.listClaimingRuns(subdirPersistent, hashFileName(change.getStoredVolume().relativePath()))
	isClaimedLater = slices.ContainsFunc(claimants, func(run pod.RunID) bool { return run.RunNumber > change.run.RunNumber })
	return isInUse, isClaimedLater, errors.Join(runsErr, err)
}

// locateVolume returns the name under which the volume of change exists now.
func (m *Manager) locateVolume(change pendingChange) PersistentVolume {
	if isDir(m.persistentDir(change.getStoredVolume())) {
		return change.getStoredVolume()
	}
	return change.volume
}

// applyChange applies the change of a run that is alive, or that isStarting. It does nothing while another run uses the volume.
func (m *Manager) applyChange(ctx context.Context, change pendingChange, all []pendingChange, isStarting bool) error {
	isInUse, isClaimedLater, err := m.findUsers(change, all)
	if err != nil || isInUse {
		return err
	}
	stored := m.locateVolume(change)
	// A later run was created with the old name, and has its own change if it needs the new one.
	if stored != change.volume && !isClaimedLater {
		if err := m.renameVolume(stored, change.volume); err != nil {
			return err
		}
		stored = change.volume
	}
	if change.HasSeed {
		return m.installSeed(ctx, change, stored, isStarting)
	}
	return m.deleteChange(change)
}

// abandonChange ends the change of a run that has ended or never started. It keeps whatever the run wrote to its seed.
func (m *Manager) abandonChange(ctx context.Context, change pendingChange, all []pendingChange) error {
	stored := m.locateVolume(change)
	switch {
	case !change.HasSeed || change.Record.isUnwritten(ctx, change.dataDir()):
		return m.deleteChange(change)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	isInUse, _, err := m.findUsers(change, all)
	if err != nil {
		return err
	}
	isExchanged := change.SeedInode != 0 && getInode(m.persistentDir(stored)) == change.SeedInode
	if isExchanged || !isInUse && change.SeedInode != 0 && m.readSeedRecord(stored).isUnwritten(ctx, m.persistentDir(stored)) {
		return m.installSeed(ctx, change, stored, false)
	}
	record := m.readSeedRecord(stored)
	if err := m.salvageFiles(change.dataDir(), stored, &record); err != nil {
		return err
	}
	m.saveSeedRecord(stored, record)
	return m.deleteChange(change)
}

// installSeed makes the seed of change the directory of stored. If the previous run has written to the volume since the seed
// was staged, a run that isStarting gets the whole volume in place of the seed, and any other run gets the files that it lacks.
func (m *Manager) installSeed(ctx context.Context, change pendingChange, stored PersistentVolume, isStarting bool) error {
	dir, previous := m.persistentDir(stored), m.readSeedRecord(stored)
	previousDir := change.dataDir()
	if getInode(change.dataDir()) == change.SeedInode {
		previousDir = dir
	} else if getInode(dir) != change.SeedInode {
		return fmt.Errorf("%s is corrupt; restart the pod", filepath.Join(change.dir, pendingFileName))
	}
	hasData := isDir(previousDir) && !previous.isUnwritten(ctx, previousDir)
	if err := ctx.Err(); err != nil {
		return err
	}
	record := change.Record
	record.Warnings = previous.Warnings
	if hasData && isStarting && previousDir == dir {
		if err := replaceContents(ctx, change.dataDir(), dir, change.RuntimePaths); err != nil {
			return err
		}
		if previous.Seed.Files != record.Seed.Files {
			m.addWarnings(change.run, m.newOutdatedWarning(change.volume))
		}
		record = previous
		hasData = false
	}
	if previousDir == dir {
		if err := exchangeDirs(change.dataDir(), dir); err != nil {
			return err
		}
	}
	if hasData {
		if err := m.salvageFiles(change.dataDir(), stored, &record); err != nil {
			return err
		}
	}
	err := m.deleteChange(change)
	m.saveSeedRecord(stored, record)
	return err
}

// deleteChange renames the directory first, because a partly deleted seed would look as if a container had changed it.
func (m *Manager) deleteChange(change pendingChange) error {
	trash := filepath.Join(m.scratchDir(change.run), "trash")
	if err := fsutil.RemoveAll(trash); err != nil {
		return err
	}
	if err := os.Rename(change.dir, trash); err != nil {
		return err
	}
	return fsutil.RemoveAll(trash)
}

func (m *Manager) renameVolume(from, to PersistentVolume) error {
	if err := commitStagingDir(m.persistentDir(from), m.persistentDir(to)); err != nil {
		return err
	}
	_ = os.Rename(m.seedRecordPath(from), m.seedRecordPath(to)) // A volume needs no record.
	_ = os.Remove(filepath.Dir(m.persistentDir(from)))          // This fails if the container had other volumes.
	return nil
}

// exchangeDirs atomically and durably swaps seed and dir. If dir does not exist, it moves seed there.
func exchangeDirs(seed, dir string) error {
	err := unix.Renameat2(unix.AT_FDCWD, seed, unix.AT_FDCWD, dir, unix.RENAME_EXCHANGE)
	if errors.Is(err, fs.ErrNotExist) {
		return commitStagingDir(seed, dir)
	} else if err != nil {
		return &os.LinkError{Op: "exchange", Old: seed, New: dir, Err: err}
	}
	return fsutil.SyncDir(filepath.Dir(dir))
}
