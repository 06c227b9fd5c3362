package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// maxNamedDirectories limits the warnings about left-over data for one volume. They are part of the pod's status.
const maxNamedDirectories = 3

// prepareImageVolume returns the host directory for the image's VOLUME at mountPath.
func (m *Manager) prepareImageVolume(ctx context.Context, req MountRequest, mountPath string) (string, error) {
	volume := PersistentVolume{Pod: req.Run.Pod, Container: req.Container, Path: mountPath}
	if pod.IsTemporaryImageVolume(mountPath) {
		parent := filepath.Join(m.scratchDir(req.Run), hashFileName(volume.relativePath()))
		return populateAtomically(parent, func(dir string) error { return m.newImageDirectory(req, mountPath).copyTo(ctx, dir) })
	}
	defer m.lockImageVolumes(req.Run.Pod)()
	if err := m.abandonEarlierAttempt(ctx, req, volume); err != nil {
		return "", err
	}
	exists, err := m.claimPersistent(req.Run, volume)
	if err != nil {
		return "", err
	} else if exists {
		return m.reuseImageVolume(ctx, req, volume, volume)
	}
	others, err := m.listPersistentNames()
	if err != nil {
		return "", err
	}
	others = slices.DeleteFunc(others, func(other PersistentVolume) bool { return other.Path != mountPath })
	if renamed, found := findRenamedVolume(req, volume, others); found {
		if exists, err := m.claimPersistent(req.Run, renamed); err != nil {
			return "", err
		} else if exists {
			return m.reuseImageVolume(ctx, req, volume, renamed)
		}
	}
	return m.createImageVolume(ctx, req, volume, others)
}

func (m *Manager) lockImageVolumes(name pod.Name) (unlock func()) {
	return m.lockResource("image volumes " + string(name))
}

// findRenamedVolume returns the volume that the container had under an earlier name, among the volumes at the same path. There
// must be exactly one such volume without a container, and exactly one container without such a volume.
func findRenamedVolume(req MountRequest, volume PersistentVolume, samePath []PersistentVolume) (PersistentVolume, bool) {
	for _, container := range req.Spec.Containers {
		sibling := PersistentVolume{Pod: volume.Pod, Container: container.Name, Path: volume.Path}
		if sibling == volume || slices.Contains(samePath, sibling) {
			continue
		}
		if slices.Contains(FilterUncoveredPaths(req.ListImageVolumes(&container), container.Mounts), volume.Path) {
			return PersistentVolume{}, false
		}
	}
	unclaimed := slices.DeleteFunc(slices.Clone(samePath), func(other PersistentVolume) bool { return !req.hasLostContainer(other) })
	if len(unclaimed) != 1 {
		return PersistentVolume{}, false
	}
	return unclaimed[0], true
}

// hasLostContainer reports whether volume belongs to the pod, but to none of its containers.
func (req MountRequest) hasLostContainer(volume PersistentVolume) bool {
	isOwner := func(container pod.Container) bool { return container.Name == volume.Container }
	return volume.Pod == req.Run.Pod && !slices.ContainsFunc(req.Spec.Containers, isOwner)
}

func (m *Manager) createImageVolume(
	ctx context.Context, req MountRequest, volume PersistentVolume, samePath []PersistentVolume,
) (string, error) {
	stagingDir, record, err := m.stageSeed(ctx, req, volume.Path)
	if err != nil {
		return "", err
	}
	record.Warnings = m.describeLeftOverData(ctx, req, volume, samePath)
	m.saveSeedRecord(volume, record)
	if err := commitStagingDir(stagingDir, m.persistentDir(volume)); err != nil {
		return "", errors.Join(err, fsutil.RemoveAll(stagingDir))
	}
	m.addWarnings(req.Run, record.Warnings...)
	return m.persistentDir(volume), nil
}

// stageSeed copies the image's directory at mountPath to the run's scratch directory.
func (m *Manager) stageSeed(ctx context.Context, req MountRequest, mountPath string) (string, seedRecord, error) {
	stagingDir, err := m.newImageDirectory(req, mountPath).stageCopy(ctx, m.scratchDir(req.Run))
	if err != nil {
		return "", seedRecord{}, err
	}
	record, err := computeSeedRecord(ctx, stagingDir, req.listRuntimePaths(mountPath))
	if err != nil {
		return "", seedRecord{}, errors.Join(err, fsutil.RemoveAll(stagingDir))
	}
	record.MatchingImage = req.ImageDigest
	return stagingDir, record, nil
}

// describeLeftOverData returns a warning for each volume of samePath in which a removed pod or container left data.
func (m *Manager) describeLeftOverData(
	ctx context.Context, req MountRequest, volume PersistentVolume, samePath []PersistentVolume,
) []warning {
	var warnings []warning
	for _, other := range samePath {
		dir := m.persistentDir(other)
		isPodRemoved := other.Pod != volume.Pod && !m.opts.IsPodDeclared(other.Pod)
		if !isPodRemoved && !req.hasLostContainer(other) || isEmptyDir(dir) || m.readSeedRecord(other).isUnwritten(ctx, dir) {
			continue
		}
		result := warning{Directory: dir}
		owner, remedy := "container "+other.Container, "delete that directory"
		if isPodRemoved {
			result.RemovedPod = other.Pod
			owner = "pod " + string(other.Pod)
			remedy = "run berth prune --volumes " + string(other.Pod)
		}
		result.Message = fmt.Sprintf("%s is new, and the removed %s left data for that path in %s; "+
			"to use the data, stop this pod and move it to %s; otherwise %s",
			volume.formatSubject(), owner, dir, m.persistentDir(volume), remedy)
		warnings = append(warnings, result)
		if len(warnings) == maxNamedDirectories {
			break
		}
	}
	return warnings
}

// reuseImageVolume returns the directory to mount for volume, whose data exists under the name stored. It does not modify
// that data, because an earlier run may still use it.
func (m *Manager) reuseImageVolume(ctx context.Context, req MountRequest, volume, stored PersistentVolume) (string, error) {
	dir := m.persistentDir(stored)
	saved := m.readSeedRecord(stored)
	record, isOutdated, err := m.compareWithImage(ctx, req, stored, saved)
	if err != nil {
		return "", err
	}
	record.addMountPoints(dir, req.listRuntimePaths(volume.Path))
	if !reflect.DeepEqual(record, saved) {
		m.saveSeedRecord(stored, record)
	}
	m.addWarnings(req.Run, record.Warnings...)
	pending, err := m.listPendingChanges(req.Run.Pod)
	if err != nil {
		return "", err
	}
	// The seed of another run may yet replace the directory, so a container must not be created with it.
	mayBeReplaced := slices.ContainsFunc(pending, func(change pendingChange) bool {
		return change.HasSeed && change.getStoredVolume() == stored
	})
	switch {
	case isOutdated || mayBeReplaced:
		return m.stagePendingChange(ctx, req, volume, stored, true)
	case volume != stored:
		return m.stagePendingChange(ctx, req, volume, stored, false)
	}
	return dir, nil
}

// compareWithImage reports whether stored must be seeded again, and returns its updated record. If the image has other files
// but the pod has written to the volume, it adds a warning to the run.
func (m *Manager) compareWithImage(
	ctx context.Context, req MountRequest, stored PersistentVolume, record seedRecord,
) (updated seedRecord, isOutdated bool, err error) {
	if record.MatchingImage != "" && record.MatchingImage == req.ImageDigest {
		return record, false, nil
	}
	dir, image := m.persistentDir(stored), m.newImageDirectory(req, stored.Path)
	latest, err := image.computeRecord(ctx, req.listRuntimePaths(stored.Path))
	if err != nil {
		return record, false, err
	}
	if !latest.Seed.isEquivalent(record.Seed) {
		if seed, found := m.findUnwrittenSeed(ctx, req, stored, record, latest); found {
			record.Seed = seed.Seed
			record.MountPoints = seed.MountPoints
			if !latest.Seed.isEquivalent(record.Seed) {
				return record, true, nil
			}
		}
	}
	hasImageFiles := latest.Seed.Files == record.Seed.Files
	if record.Seed == (treeDigest{}) {
		err = image.withSource(func(source string) (err error) {
			hasImageFiles, err = containsFiles(ctx, dir, source)
			return err
		})
	}
	if err := errors.Join(err, ctx.Err()); err != nil {
		return record, false, err
	}
	if !hasImageFiles {
		m.addWarnings(req.Run, m.newOutdatedWarning(PersistentVolume{Pod: stored.Pod, Container: req.Container, Path: stored.Path}))
	} else if latest.Seed.isEquivalent(record.Seed) || record.Seed == (treeDigest{}) {
		record.MatchingImage = req.ImageDigest
	}
	return record, false, nil
}

// findUnwrittenSeed returns the seed that stored still equals, if any: one of candidates, or the directory of the image that
// the pod ran last. The latter identifies the seed of a volume that has no record.
func (m *Manager) findUnwrittenSeed(
	ctx context.Context, req MountRequest, stored PersistentVolume, candidates ...seedRecord,
) (seedRecord, bool) {
	dir := m.persistentDir(stored)
	for _, candidate := range candidates {
		if candidate.isUnwritten(ctx, dir) {
			return candidate, true
		}
	}
	if req.WithPreviousRootfs == nil {
		return seedRecord{}, false
	}
	image := m.newImageDirectory(req, stored.Path)
	image.withRootfs = func(use func(root string) error) error { return req.WithPreviousRootfs(stored.Container, use) }
	previous, err := image.computeRecord(ctx, req.listRuntimePaths(stored.Path))
	return previous, err == nil && previous.isUnwritten(ctx, dir)
}

func (m *Manager) newOutdatedWarning(volume PersistentVolume) warning {
	return warning{Message: fmt.Sprintf("%s has been written to, so it is kept and hides the image's different files; "+
		"to start from the image's files, stop the pod, move %s away and start the pod", volume.formatSubject(), m.persistentDir(volume))}
}

// formatSubject names an image volume in a warning about its pod.
func (v PersistentVolume) formatSubject() string {
	return fmt.Sprintf("container %s: the image volume %q", v.Container, v.Path)
}

func isEmptyDir(dir string) bool {
	file, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer file.Close()
	names, _ := file.Readdirnames(1)
	return len(names) == 0
}
