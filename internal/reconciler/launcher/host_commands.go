package launcher

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/account"
	"berth/internal/platform/executable"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

const hostCommandUser = "nobody"

// HostCommands are programs of the host that the supervisor runs beside every pod. An empty argv disables one.
type HostCommands struct {
	// LogArgv receives a container's output on standard input.
	LogArgv []string
	// LogExemptPods lists the names or IDs of the pods for which LogArgv is not run.
	LogExemptPods []string
	// FinishArgv runs after each exit of a container's process.
	FinishArgv    []string
	FinishTimeout time.Duration
}

// addHostCommands adds the log command and the finish command to spec. Neither receives a secret: a step sets
// ExportsEnv only for a manifest format that cannot reference one.
func (l *Launcher) addHostCommands(ctx context.Context, run *Run, spec *supervisorapi.RunSpec) error {
	commands := l.config.Commands
	if slices.Contains(commands.LogExemptPods, string(run.ID.Pod)) || slices.Contains(commands.LogExemptPods, run.PodID) {
		commands.LogArgv = nil
	}
	if len(commands.LogArgv) == 0 && len(commands.FinishArgv) == 0 {
		return nil
	}
	user, err := account.Lookup(ctx, hostCommandUser)
	if err != nil {
		return fmt.Errorf("look up the user of the log and finish commands: %w", err)
	}
	base := process.Command{
		Dir:  filepath.VolumeName(l.config.Paths.StateDir) + string(filepath.Separator),
		Env:  pod.MergeEnv([]string{"PATH=" + executable.SystemPath}, executable.GetBaseEnv()),
		User: ConvertAccount(user),
	}
	buildCommand := func(argv []string, container string, env []string) process.Command {
		command, _ := base.WithArgv(argv) // A missing program fails when it is run, and must not block the pod.
		identity := []string{"POD_NAME=" + string(run.ID.Pod), "POD_ID=" + run.PodID, "LAUNCHABLE_ID=" + container}
		command.Env = pod.MergeEnv(command.Env, env, identity)
		return command
	}

	spec.LogCommands = map[string]process.Command{}
	for i := range spec.Tasks {
		task := &spec.Tasks[i]
		container := run.Containers[slices.IndexFunc(run.Containers, func(c *Container) bool { return c.Spec.Name == task.Container })]
		if len(commands.LogArgv) > 0 {
			spec.LogCommands[task.Container] = buildCommand(commands.LogArgv, task.Container, container.LogCommandEnv)
		}
		if len(commands.FinishArgv) > 0 && !task.Kind.IsScript() {
			command := buildCommand(commands.FinishArgv, task.Container, container.getExportedEnv(task))
			task.ExitHook = &supervisorapi.ExitHook{Command: command, Timeout: commands.FinishTimeout}
		}
	}
	return nil
}

// getExportedEnv returns the part of task's environment that the finish command receives.
func (c *Container) getExportedEnv(task *supervisorapi.TaskSpec) []string {
	switch {
	case !c.ExportsEnv:
		return nil
	case task.Process != nil:
		return task.Process.Env
	default:
		return c.ExtraEnv
	}
}
