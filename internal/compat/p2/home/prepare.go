package home

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// Create creates the home directories whose paths hooks receive, for a pod of any manifest format.
func (m *Manager) Create(ctx context.Context, name pod.Name, spec *pod.Spec) error {
	// Ignore a failed lookup: a hook may create the user later. Until then the agent's user owns the home.
	owner, _ := lookupHomeOwner(ctx, spec)
	home, _, err := m.createHome(name, spec, homeRoot{owner: owner}, false)
	if err != nil {
		return fmt.Errorf("create the home: %w", err)
	}
	return home.Close()
}

// Prepare adds the config files and install symlinks of revision to its home, and validates its entry points. It is a no-op for a
// pod that is not a p2 pod.
func (m *Manager) Prepare(ctx context.Context, revision Revision) error {
	if revision.Spec.Home == nil {
		return nil
	}
	home, _, err := m.populateHome(ctx, revision, false)
	if err != nil {
		return fmt.Errorf("prepare the home: %w", err)
	}
	return home.Close()
}

// populateHome creates the files of revision that are missing, and returns the open home. If takeOwnership is true, it first
// changes the owner of existing directories to the owner of revision.
func (m *Manager) populateHome(ctx context.Context, revision Revision, takeOwnership bool) (homeRoot, fileIndex, error) {
	owner, err := lookupHomeOwner(ctx, revision.Spec)
	if err != nil {
		return homeRoot{}, fileIndex{}, err
	}
	for _, container := range listLaunchables(revision.Spec) {
		if container.Name == manifestFile || container.Name == mountsDir {
			return homeRoot{}, fileIndex{}, errdefs.Permanent(fmt.Errorf("launchable name %q is reserved in the pod home", container.Name))
		}
		if container.Artifact != nil {
			if _, err := listEntryPoints(container, revision.Installs[container.Name].Dir); err != nil {
				return homeRoot{}, fileIndex{}, fmt.Errorf("launchable %s: %w", container.Name, err)
			}
		}
	}
	home, index, err := m.createHome(revision.Name, revision.Spec, homeRoot{owner: owner}, takeOwnership)
	if err != nil {
		return homeRoot{}, fileIndex{}, err
	}
	if err := errors.Join(home.writeConfig(revision.Spec), home.linkInstalls(revision)); err != nil {
		return homeRoot{}, fileIndex{}, errors.Join(err, home.Close())
	}
	return home, index, nil
}

// createHome creates the pod's home and its subdirectories, and returns home with its Root opened.
func (m *Manager) createHome(name pod.Name, spec *pod.Spec, home homeRoot, takeOwnership bool) (homeRoot, fileIndex, error) {
	index, err := m.readFileIndex(name)
	if err != nil {
		return home, index, err
	}
	dirs := []string{".", configDir, envDir}
	for _, container := range listLaunchables(spec) {
		index.Launchables = append(index.Launchables, container.Name)
		dirs = append(dirs, container.Name, filepath.Join(container.Name, envDir), filepath.Join(container.Name, installsDir))
	}
	// Chmod overrides the umask, so that the pods' users can traverse the directory.
	if err := errors.Join(os.MkdirAll(m.dir, 0o711), os.Chmod(m.dir, 0o711), m.writeFileIndex(name, index)); err != nil {
		return home, index, err
	}
	if err := os.Mkdir(m.homePath(name), 0o755); err == nil {
		takeOwnership = true
	} else if !errors.Is(err, fs.ErrExist) {
		return home, index, err
	}
	home.Root, err = os.OpenRoot(m.homePath(name))
	if err != nil {
		return home, index, err
	}
	if err := home.ensureDirs(dirs, takeOwnership || !index.Launched && home.owner != nil); err != nil {
		return home, index, errors.Join(err, home.Close())
	}
	return home, index, nil
}

// ensureDirs requires dirs to list parents before their children, so that a previous owner loses write access to a
// directory before its entries are used.
func (h homeRoot) ensureDirs(dirs []string, takeOwnership bool) error {
	for _, dir := range dirs {
		if err := h.ensureDir(dir, takeOwnership); err != nil {
			return err
		}
	}
	return nil
}

func (h homeRoot) linkInstalls(revision Revision) error {
	for _, container := range listLaunchables(revision.Spec) {
		if container.Artifact == nil {
			continue
		}
		if err := h.removeDanglingInstallLinks(container.Name); err != nil {
			return err
		}
		install := revision.Installs[container.Name]
		if link := h.chooseInstallLink(container.Name, install); h.readLinkTarget(link) != install.Dir {
			if err := h.replaceSymlink(link, install.Dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// chooseInstallLink returns the relative path of the symlink for install. It uses p2's name, with a hash suffix if that name
// refers to another install.
func (h homeRoot) chooseInstallLink(launchable string, install Install) string {
	name := launchable
	if install.Version != "" {
		name += "_" + sanitizeFileName(install.Version)
	}
	baseName := filepath.Join(launchable, installsDir, name)
	hashedName := baseName + "-" + pod.ComputeHash(install.Dir).Short()
	if _, err := h.Lstat(baseName); h.readLinkTarget(hashedName) == "" && (err != nil || h.readLinkTarget(baseName) == install.Dir) {
		return baseName
	}
	return hashedName
}

func (h homeRoot) removeDanglingInstallLinks(launchable string) error {
	dir := filepath.Join(launchable, installsDir)
	names, err := h.listNames(dir)
	for _, name := range names {
		link := filepath.Join(dir, name)
		if target := h.readLinkTarget(link); filepath.IsAbs(target) {
			if _, statErr := os.Lstat(target); errors.Is(statErr, fs.ErrNotExist) {
				err = errors.Join(err, h.removeFile(link))
			}
		}
	}
	return err
}

// readLinkTarget returns the target of a symlink, or "" if relativePath is not a symlink.
func (h homeRoot) readLinkTarget(relativePath string) string {
	target, _ := h.Readlink(relativePath)
	return target
}

func listLaunchables(spec *pod.Spec) []*pod.Container {
	var found []*pod.Container
	for i := range spec.Containers {
		if container := &spec.Containers[i]; container.Launchable != nil {
			found = append(found, container)
		}
	}
	return found
}

// sanitizeFileName truncates untrusted text and replaces the characters that are unsafe in a file name.
func sanitizeFileName(text string) string {
	const maxLength = 100
	return strings.Map(func(char rune) rune {
		isAlphanumeric := 'a' <= char && char <= 'z' || 'A' <= char && char <= 'Z' || '0' <= char && char <= '9'
		if isAlphanumeric || char == '.' || char == '-' || char == '+' {
			return char
		}
		return '_'
	}, text[:min(len(text), maxLength)])
}
