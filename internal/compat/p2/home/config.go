package home

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v4"

	"berth/internal/pod"
)

const (
	configSuffix   = ".yaml"
	platformSuffix = ".platform.yaml"
	limitsSuffix   = ".resource_limits.yaml"

	// maxRetainedConfigFiles covers ten previous revisions with three files each.
	maxRetainedConfigFiles = 30
)

type cgroupConfig struct {
	CPUs   int64 `yaml:"cpus"`
	Memory int64 `yaml:"memory"`
}

type platformConfig struct {
	Cgroup cgroupConfig `yaml:"cgroup"`
}

type resourceLimits struct {
	Pod         map[string]cgroupConfig   `yaml:"pod"`
	Launchables map[string]platformConfig `yaml:"launchables"`
}

// newCgroupConfig converts resources back to the values in the p2 manifest, whose memory value is the soft limit if there
// is one.
func newCgroupConfig(resources pod.Resources) cgroupConfig {
	return cgroupConfig{CPUs: resources.CPULimit / 1000, Memory: cmp.Or(resources.MemoryRequest, resources.MemoryLimit)}
}

func hasPodLimits(spec *pod.Spec) bool { return spec.Home.Resources != pod.Resources{} }

// writeConfig writes the config files of spec. It does not overwrite an existing file, because a hook may have edited it.
func (h homeRoot) writeConfig(spec *pod.Spec) error {
	platforms := map[string]platformConfig{}
	for _, container := range listLaunchables(spec) {
		platforms[container.Name] = platformConfig{newCgroupConfig(container.Resources)}
	}
	platformText, err := yaml.Marshal(platforms)
	files := map[string]string{configSuffix: cmp.Or(spec.Home.Config, "{}\n"), platformSuffix: string(platformText)}
	if hasPodLimits(spec) {
		podLimits := map[string]cgroupConfig{spec.Home.ID: newCgroupConfig(spec.Home.Resources)}
		text, limitsErr := yaml.Marshal(resourceLimits{podLimits, platforms})
		files[limitsSuffix] = string(text)
		err = errors.Join(err, limitsErr)
	}
	if err != nil {
		return err
	}
	prefix := configPathPrefix(spec)
	for suffix, text := range files {
		// A power failure can leave a new file empty.
		if info, err := h.Lstat(prefix + suffix); err == nil && isTrustedFile(info, h.owner) && info.Size() > 0 {
			continue
		}
		if err := h.writeFile(prefix+suffix, text); err != nil {
			return err
		}
	}
	return nil
}

// pruneConfigFiles deletes the config files that Berth wrote, except those with activePrefix and the retainCount newest
// of the others.
func (h homeRoot) pruneConfigFiles(retainCount int, activePrefix string) error {
	managedName := regexp.MustCompile(`^(.+_[0-9a-f]{64})(\.platform|\.resource_limits)?\.yaml$`)
	names, err := h.listNames(configDir)
	var files []fs.FileInfo
	for _, name := range names {
		if match := managedName.FindStringSubmatch(name); match != nil && filepath.Join(configDir, match[1]) != activePrefix {
			if info, err := h.Lstat(filepath.Join(configDir, name)); err == nil {
				files = append(files, info)
			}
		}
	}
	slices.SortStableFunc(files, func(a, f fs.FileInfo) int { return f.ModTime().Compare(a.ModTime()) })
	for _, info := range files[min(retainCount, len(files)):] {
		err = errors.Join(err, h.removeFile(filepath.Join(configDir, info.Name())))
	}
	return err
}
