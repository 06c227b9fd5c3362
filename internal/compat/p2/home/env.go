package home

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"berth/internal/platform/account"
	"berth/internal/pod"
)

const maxEnvSize = 2 << 20

// envVars is an env directory in memory. It maps each file name to the file's contents.
type envVars map[string]string

// ReadHookEnv returns the variables that hooks wrote for a pod that is not a p2 pod. The caller places them before the
// manifest's variables.
func (m *Manager) ReadHookEnv(name pod.Name) ([]pod.EnvVar, error) {
	root, err := os.OpenRoot(m.homePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer root.Close()
	index, err := m.readFileIndex(name)
	if err != nil {
		return nil, err
	}
	files, err := homeRoot{Root: root}.readEnv(envDir, index, nil, nil)
	var env []pod.EnvVar
	for _, entry := range applyEnvDirs(nil, files) {
		name, value, _ := strings.Cut(entry, "=")
		env = append(env, pod.EnvVar{Name: name, Value: value, NoExpand: true})
	}
	return env, err
}

func (m *Manager) buildPodEnv(revision Revision) envVars {
	id := m.GetIdentity(revision.Name, revision.Spec)
	prefix := filepath.Join(m.homePath(revision.Name), configPathPrefix(revision.Spec))
	env := envVars{"CONFIG_PATH": id.ConfigPath, "PLATFORM_CONFIG_PATH": prefix + platformSuffix, "POD_HOME": id.Home, "POD_ID": id.ID}
	if hasPodLimits(revision.Spec) {
		env["RESOURCE_LIMIT_PATH"] = prefix + limitsSuffix
	}
	if id.UniqueKey != "" {
		env["POD_UNIQUE_KEY"] = id.UniqueKey
	}
	return env
}

func (h homeRoot) buildLaunchableEnv(revision Revision, container *pod.Container) envVars {
	env := envVars{"LAUNCHABLE_ID": container.Name, "RESTART_TIMEOUT": strconv.Itoa(int(container.Launchable.RestartTimeout.Seconds()))}
	if container.Artifact != nil {
		env["LAUNCHABLE_ROOT"] = h.resolveLaunchableRoot(revision, container)
	}
	for _, v := range container.Env {
		env[v.Name] = v.Value
	}
	return env
}

func (h homeRoot) resolveLaunchableRoot(revision Revision, container *pod.Container) string {
	install := revision.Installs[container.Name]
	return h.launchableRoot(h.chooseInstallLink(container.Name, install), install)
}

// readEnv returns the variables that other programs added to dir, overridden by managedEnv. It skips the files in index,
// because they may belong to another revision.
func (h homeRoot) readEnv(dir string, index fileIndex, trustedUser *account.Account, managedEnv envVars) (envVars, error) {
	names, err := h.listNames(dir)
	if err != nil {
		return nil, err
	}
	env := envVars{}
	size := 0
	for _, name := range names {
		relativePath := filepath.Join(dir, name)
		if !isVariableName(name) || slices.Contains(index.Env, relativePath) {
			continue
		}
		data, found, err := h.readTrustedFile(relativePath, trustedUser)
		if err != nil {
			return nil, err
		}
		size += len(data)
		if size > maxEnvSize {
			return nil, fmt.Errorf("the files in %s exceed %d MiB in total", filepath.Join(h.Name(), dir), maxEnvSize>>20)
		}
		if found {
			// Output redirection in Windows PowerShell writes UTF-16 with a byte order mark.
			env[name], _, err = transform.String(unicode.BOMOverride(transform.Nop), string(data))
			if err != nil {
				return nil, err
			}
		}
	}
	maps.Copy(env, managedEnv)
	return env, nil
}

func isVariableName(name string) bool {
	return !strings.HasPrefix(name, ".") && !strings.Contains(name, "=")
}

// applyEnvDirs applies dirs to the environment base like envdir(8): the value is the first line of the file, without
// trailing white space and with NUL converted to newline. An empty file unsets the variable.
func applyEnvDirs(base []string, dirs ...envVars) []string {
	env := envVars{}
	for _, entry := range base {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	for _, dir := range dirs {
		for name, text := range dir {
			if text == "" {
				delete(env, name)
				continue
			}
			line, _, _ := strings.Cut(text, "\n")
			env[name] = strings.ReplaceAll(strings.TrimRight(line, " \t\r"), "\x00", "\n")
		}
	}
	return env.toEnviron()
}

func (v envVars) toEnviron() []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(v)) {
		list = append(list, name+"="+v[name])
	}
	return list
}
