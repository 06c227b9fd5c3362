package home

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
)

// Activate makes revision the current revision of its home: it sets the owner, writes the env directories and the manifest, and
// updates the symlinks `current` and `last`. Call it at every launch, after the previous revision has stopped. It is a no-op
// for a pod that is not a p2 pod.
func (m *Manager) Activate(ctx context.Context, revision Revision) error {
	if revision.Spec.Home == nil {
		return nil
	}
	home, index, err := m.populateHome(ctx, revision, true)
	if err == nil {
		err = errors.Join(m.activateRevision(home, index, revision), home.Close())
	}
	if err != nil {
		return fmt.Errorf("activate the home: %w", err)
	}
	return nil
}

func (m *Manager) activateRevision(home homeRoot, index fileIndex, revision Revision) error {
	if err := m.writeEnv(home, index, revision); err != nil {
		return err
	}
	if err := home.writeFile(manifestFile, revision.Manifest); err != nil {
		return err
	}
	for _, container := range listLaunchables(revision.Spec) {
		if container.Artifact == nil {
			continue
		}
		current := filepath.Join(container.Name, currentLink)
		previousTarget := home.readLinkTarget(current)
		desiredTarget := filepath.Join(home.Name(), home.chooseInstallLink(container.Name, revision.Installs[container.Name]))
		if previousTarget == desiredTarget {
			continue
		}
		if previousTarget != "" && !container.Launchable.NoHaltOnUpdate {
			if err := home.replaceSymlink(filepath.Join(container.Name, lastLink), previousTarget); err != nil {
				return err
			}
		}
		if err := home.replaceSymlink(current, desiredTarget); err != nil {
			return err
		}
	}
	return home.pruneConfigFiles(maxRetainedConfigFiles, configPathPrefix(revision.Spec))
}

// writeEnv writes the env directories of revision and deletes stale variables. It adds a file to the index before creating it,
// and removes it from the index after deleting it, so that the index is complete after a crash.
func (m *Manager) writeEnv(home homeRoot, index fileIndex, revision Revision) error {
	files := map[string]string{}
	add := func(dir string, env envVars) {
		for name, value := range env {
			if filepath.IsLocal(name) && filepath.Base(name) == name && isVariableName(name) {
				files[filepath.Join(dir, name)] = value
			}
		}
	}
	add(envDir, m.buildPodEnv(revision))
	for _, container := range listLaunchables(revision.Spec) {
		add(filepath.Join(container.Name, envDir), home.buildLaunchableEnv(revision, container))
	}
	old := index.Env
	index.Launched = true
	index.Env = slices.AppendSeq(slices.Clone(old), maps.Keys(files))
	if err := m.writeFileIndex(revision.Name, index); err != nil {
		return err
	}
	var err error
	for relativePath, value := range files {
		err = errors.Join(err, home.writeFile(relativePath, value))
	}
	for _, relativePath := range old {
		if _, desired := files[relativePath]; !desired {
			err = errors.Join(err, home.removeFile(relativePath))
		}
	}
	if err != nil {
		return err
	}
	index.Env = slices.Collect(maps.Keys(files))
	return m.writeFileIndex(revision.Name, index)
}
