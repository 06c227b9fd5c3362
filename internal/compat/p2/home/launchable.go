package home

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"berth/internal/platform/account"
	"berth/internal/platform/executable"
	"berth/internal/pod"
)

// Launchable describes the processes and environment of one container of a p2 pod.
type Launchable struct {
	// Root is LAUNCHABLE_ROOT. For a docker launchable, Root, Processes and the scripts are empty.
	Root      string
	Processes []Process
	// PostActivate, Enable and Disable are the argv of each script, or nil if the script does not exist.
	PostActivate, Enable, Disable []string
	// Env is the complete environment of the scripts. For a docker launchable, it is added to the image's environment.
	Env []string
	// LogEnv is the complete environment of the log command.
	LogEnv []string
	// Binds is set only for a docker launchable.
	Binds []BindMount
}

// Process is one entry point.
type Process struct {
	// Name is unique in the launchable and safe as a file name.
	Name string
	// EntryPoint is relative to Root.
	EntryPoint string
	Argv       []string
	// Env is the complete environment of the process and of its finish command.
	Env []string
}

// DescribeLaunchables returns the launchables of a p2 pod by container name, or nil for any other pod. It modifies nothing.
// Call it after Prepare and the before_launch hooks. It does not require Activate, so it can run while the previous
// revision is still current.
func (m *Manager) DescribeLaunchables(ctx context.Context, revision Revision) (map[string]Launchable, error) {
	if revision.Spec.Home == nil {
		return nil, nil
	}
	user, err := account.Lookup(ctx, revision.Spec.Home.RunAs)
	if err != nil {
		return nil, err
	}
	index, err := m.readFileIndex(revision.Name)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(m.homePath(revision.Name))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	home := homeRoot{Root: root}
	podEnv, err := home.readEnv(envDir, index, user, m.buildPodEnv(revision))
	if err != nil {
		return nil, err
	}
	all := map[string]Launchable{}
	for _, container := range listLaunchables(revision.Spec) {
		env, err := home.readEnv(filepath.Join(container.Name, envDir), index, user, home.buildLaunchableEnv(revision, container))
		if err == nil {
			all[container.Name], err = home.describeLaunchable(revision, container, podEnv, env)
		}
		if err != nil {
			return nil, fmt.Errorf("launchable %s: %w", container.Name, err)
		}
	}
	return all, nil
}

func (h homeRoot) describeLaunchable(revision Revision, container *pod.Container, podEnv, env envVars) (launchable Launchable, err error) {
	launchable.LogEnv = applyEnvDirs(baseProcessEnv(), podEnv)
	if container.Artifact == nil {
		// p2 passes the whole contents of each file to a container, not only the first line.
		merged := maps.Clone(podEnv)
		maps.Copy(merged, env)
		launchable.Env = merged.toEnviron()
		launchable.Binds, err = h.listBindMounts()
		return launchable, err
	}
	install := revision.Installs[container.Name].Dir
	programs, err := listEntryPoints(container, install)
	if err != nil {
		return launchable, err
	}
	launchable.Root = h.resolveLaunchableRoot(revision, container)
	launchable.Env = applyEnvDirs(executable.GetBaseEnv(), podEnv, env)
	for i, name := range deriveProcessNames(programs) {
		launchable.Processes = append(launchable.Processes, Process{
			Name:       name,
			EntryPoint: programs[i],
			Argv:       executable.BuildArgv(filepath.Join(launchable.Root, programs[i])),
			Env:        applyEnvDirs(baseProcessEnv(), podEnv, env, envVars{"ENTRY_POINT": programs[i]}),
		})
	}
	findScript := func(name string) []string {
		found, info, err := executable.Find(filepath.Join(install, "bin", name))
		if err != nil || info.IsDir() {
			return nil
		}
		return executable.BuildArgv(filepath.Join(launchable.Root, "bin", filepath.Base(found)))
	}
	launchable.PostActivate = findScript("post-activate")
	if extractUniqueKey(revision.Name) == "" {
		launchable.Enable = findScript("enable")
		launchable.Disable = findScript("disable")
	}
	return launchable, nil
}
