package p2

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/compat/p2/home"
	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/volume"
)

// unlimitedGracePeriod is the stop grace period of a launchable whose restart_timeout is zero.
const unlimitedGracePeriod = 100 * 365 * 24 * time.Hour

var invalidTaskNameRune = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// BuildTasks builds the tasks of each hoist launchable, and adds the home's variables and mounts to each docker launchable.
// It runs after the before_launch hooks, which may have changed the home.
func (m *Module) BuildTasks(ctx context.Context, run *launcher.Run) error {
	unlock := m.lockHome(run.ID.Pod)
	launchables, err := m.homes.DescribeLaunchables(ctx, newHomeRevision(run.ID.Pod, run.Revision, run.Contents))
	unlock()
	if err != nil {
		return err
	}
	identity := m.homes.GetIdentity(run.ID.Pod, &run.Revision.Spec)
	run.PodID = identity.ID

	isLaunchable := func(container pod.Container) bool { return container.Launchable != nil }
	return run.ForEachContainer(isLaunchable, func(container *launcher.Container) error {
		launchable := launchables[container.Spec.Name]
		container.BaseTask.StopGracePeriod = new(cmp.Or(container.Spec.Launchable.RestartTimeout, unlimitedGracePeriod))
		container.BaseTask.IgnorePostStartFailure = true
		container.LogCommandEnv = launchable.LogEnv
		container.ExportsEnv = true
		if launcher.HasArtifact(*container.Spec) {
			return buildHoistTasks(ctx, run, container, launchable, identity.ConfigPath)
		}
		container.ExtraEnv = launchable.Env
		for _, bind := range launchable.Binds {
			container.Mounts = append(container.Mounts, volume.BindMount{Source: bind.Source, Destination: bind.Target, ReadOnly: bind.ReadOnly})
		}
		return nil
	})
}

// buildHoistTasks sets the container's tasks to its entry points and its enable and disable scripts. The post-activate
// script becomes a setup task, because those of all launchables run before any entry point starts.
func buildHoistTasks(
	ctx context.Context, run *launcher.Run, container *launcher.Container, launchable home.Launchable, configPath string,
) error {
	spec := container.Spec
	user, err := launcher.ResolveHostAccount(ctx, spec.Security)
	if err != nil {
		return err
	}
	taskCount := 0
	appendTask := func(tasks []supervisorapi.TaskSpec, task supervisorapi.TaskSpec, name string, argv, env []string) []supervisorapi.TaskSpec {
		// The number distinguishes names that differ only in replaced or truncated characters.
		task.Name = fmt.Sprintf("%.40s.%d.%.40s", spec.Name, taskCount, invalidTaskNameRune.ReplaceAllString(name, "_"))
		taskCount++
		task.Process = &supervisorapi.ProcessTask{
			Resources: spec.Resources,
			Argv:      argv, Env: env, Dir: run.Contents.Artifacts[spec.Name].Dir,
			User: launcher.ConvertAccount(user), NoNewPrivileges: spec.Security.NoNewPrivileges,
		}
		return append(tasks, task)
	}
	appendScript := func(tasks []supervisorapi.TaskSpec, kind supervisorapi.TaskKind, name string, argv []string) []supervisorapi.TaskSpec {
		if argv == nil {
			return tasks
		}
		script := supervisorapi.TaskSpec{Container: spec.Name, Kind: kind, RestartPolicy: pod.RestartNever, StopSignal: "SIGKILL"}
		return appendTask(tasks, script, name, argv, launchable.Env)
	}

	run.SetupTasks = appendScript(run.SetupTasks, supervisorapi.KindScript, "post-activate", launchable.PostActivate)
	var tasks []supervisorapi.TaskSpec
	for _, entry := range launchable.Processes {
		task := container.BaseTask
		task.TransferPolicy = buildTransferPolicy(run, spec, entry.EntryPoint, configPath)
		tasks = appendTask(tasks, task, entry.Name, entry.Argv, entry.Env)
	}
	tasks = appendScript(tasks, supervisorapi.KindScript, "enable", launchable.Enable)
	tasks = appendScript(tasks, supervisorapi.KindStopScript, "disable", launchable.Disable)
	container.SetTasks(tasks...)
	return nil
}

// buildTransferPolicy keeps an entry point's process running across updates if the launchable sets no_halt_on_update.
// The key includes the user, so that no process keeps privileges that the manifest has dropped.
func buildTransferPolicy(run *launcher.Run, container *pod.Container, entryPoint, configPath string) *supervisorapi.TransferPolicy {
	if !container.Launchable.NoHaltOnUpdate || run.Revision.Spec.Job {
		return nil
	}
	return &supervisorapi.TransferPolicy{
		Key:            fmt.Sprintf("%q %q %q", container.Name, entryPoint, container.Security.HostUser),
		Revision:       string(pod.ComputeHash(fmt.Sprint(configPath, run.Revision.Digests))),
		RejectTransfer: run.IsRecovery,
		Digest:         run.Revision.Digests[container.Name],
	}
}
