package home

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// BindMount is a host path to mount in a docker launchable.
type BindMount struct {
	Source, Target string
	ReadOnly       bool
}

// listBindMounts returns the mounts in docker_mounts.d. Unless one of them overlaps the home, it adds a read-only mount of
// the home, so that the container can read CONFIG_PATH.
func (h homeRoot) listBindMounts() ([]BindMount, error) {
	binds, err := h.readBindMounts()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(h.Name(), mountsDir), err)
	}
	home := h.Name()
	overlapsHome := func(f BindMount) bool { return isPathWithin(f.Target, home) || isPathWithin(home, f.Target) }
	if !slices.ContainsFunc(binds, overlapsHome) {
		binds = append(binds, BindMount{Source: home, Target: home, ReadOnly: true})
	}
	slices.SortStableFunc(binds, func(a, f BindMount) int { return strings.Compare(a.Target, f.Target) })
	return slices.Compact(binds), nil
}

// readBindMounts accepts only files that the agent's user owns, because a bind mount bypasses the permissions of the
// directories above its source.
func (h homeRoot) readBindMounts() ([]BindMount, error) {
	linkInfo, err := h.Lstat(mountsDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	root, err := h.OpenRoot(mountsDir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if opened, err := root.Stat("."); err != nil || !os.SameFile(linkInfo, opened) || !isOwnedBy(opened, nil) {
		return nil, errors.New("must be a directory owned by root")
	}
	names, err := listDir(root, ".")
	if err != nil {
		return nil, err
	}
	var binds []BindMount
	for _, name := range names {
		if info, err := root.Lstat(name); err == nil && info.IsDir() {
			continue
		}
		data, found, err := homeRoot{Root: root}.readTrustedFile(name, nil)
		if err != nil {
			return nil, err
		} else if !found {
			return nil, fmt.Errorf("%q must be a regular file owned by root", name)
		}
		fileBinds, err := parseBindMounts(data)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
		binds = append(binds, fileBinds...)
	}
	return binds, nil
}

func isPathWithin(child, parent string) bool { return strings.HasPrefix(child+"/", parent+"/") }

func parseBindMounts(data []byte) ([]BindMount, error) {
	var mounts map[string]struct {
		Type   string `yaml:"Type"`
		Source string `yaml:"Source"`
		Target string `yaml:"Target"`
	}
	if err := yaml.Unmarshal(data, &mounts); err != nil {
		return nil, err
	}
	var binds []BindMount
	for _, name := range slices.Sorted(maps.Keys(mounts)) {
		mount := mounts[name]
		if mount.Type == "" {
			return nil, fmt.Errorf("mount %q: Type is missing; the keys Type, Source and Target are case-sensitive", name)
		} else if mount.Type != "bind" {
			continue
		}
		// p2 passes "Source:Target" to Docker, so Target may end with Docker's mount options.
		target, options, _ := strings.Cut(mount.Target, ":")
		if !path.IsAbs(mount.Source) || !path.IsAbs(target) {
			return nil, fmt.Errorf("mount %q: Source and Target must be absolute paths", name)
		}
		binds = append(binds, BindMount{mount.Source, path.Clean(target), slices.Contains(strings.Split(options, ","), "ro")})
	}
	return binds, nil
}
