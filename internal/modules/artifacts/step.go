package artifacts

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/executable"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/artifact"
)

var _ interface {
	launcher.Fetcher
	launcher.TaskBuilder
	launcher.PodFinalizer
} = (*Module)(nil)

// AppliesTo reports whether revision has a container with an artifact.
func (m *Module) AppliesTo(revision *lifecycle.Revision) bool {
	return slices.ContainsFunc(revision.Spec.Containers, launcher.HasArtifact)
}

// FetchContents installs the artifacts of a revision concurrently.
func (m *Module) FetchContents(ctx context.Context, request *launcher.Request) (err error) {
	request.Contents.Artifacts, err = launcher.FetchEach(ctx, &request.Revision.Spec, launcher.HasArtifact,
		func(ctx context.Context, container *pod.Container) (artifact.Installation, error) {
			return m.installArtifact(ctx, request, container)
		})
	return pod.WithReason(err, pod.ReasonArtifactFailed)
}

func (m *Module) installArtifact(ctx context.Context, request *launcher.Request, container *pod.Container) (artifact.Installation, error) {
	owner, err := launcher.ResolveHostAccount(ctx, container.Security)
	if err != nil {
		return artifact.Installation{}, err
	}
	install := artifact.InstallRequest{
		Pod: request.Pod, PodID: string(request.Pod), Artifact: *container.Artifact, Owner: owner, ReadOnly: true,
		Digest: request.Revision.Digests[container.Name], Reverify: request.Revision.NeedsVerification,
		OnProgress: func(downloadedBytes, totalBytes int64) {
			request.Progress.SetDownloaded(container.Name, downloadedBytes, totalBytes)
		},
	}
	if home := request.Revision.Spec.Home; home != nil {
		install.PodID = home.ID
		install.ReadOnly = home.ReadOnly
	}
	return m.store.Install(ctx, install)
}

// BuildTasks gives each container that has an artifact one task, which runs its command as a host process.
func (m *Module) BuildTasks(ctx context.Context, run *launcher.Run) error {
	return run.ForEachContainer(launcher.HasArtifact, func(container *launcher.Container) error {
		command, err := buildCommand(ctx, run, container.Spec)
		if err != nil {
			return err
		}
		task := container.BaseTask
		task.Process = &supervisorapi.ProcessTask{Command: command, Resources: container.Spec.Resources}
		container.SetTasks(task)
		return nil
	})
}

func buildCommand(ctx context.Context, run *launcher.Run, container *pod.Container) (process.Command, error) {
	user, err := launcher.ResolveHostAccount(ctx, container.Security)
	if err != nil {
		return process.Command{}, err
	}
	resolved, err := run.ResolveContainer(container)
	if err != nil {
		return process.Command{}, err
	}
	defaultEnv := []string{"PATH=" + executable.SystemPath, "HOSTNAME=" + run.Hostname}
	if user != nil {
		defaultEnv = append(defaultEnv, "HOME="+user.HomeDir)
	}
	installDir := run.Contents.Artifacts[container.Name].Dir
	base := process.Command{
		Dir: installDir, Env: pod.MergeEnv(defaultEnv, executable.GetBaseEnv(), resolved.Env),
		User: launcher.ConvertAccount(user), NoNewPrivileges: container.Security.NoNewPrivileges,
	}
	// The program is resolved against installDir, not the working directory. A missing one fails to start, as in a container.
	command, _ := base.WithArgv(slices.Concat(resolved.Command, resolved.Args))
	command.Dir = container.WorkingDir
	if !filepath.IsAbs(command.Dir) {
		command.Dir = filepath.Join(installDir, container.WorkingDir)
	}
	return command, nil
}

// FinalizePod deletes the pod's artifacts.
func (m *Module) FinalizePod(ctx context.Context, name pod.Name, _ *lifecycle.Revision, _ launcher.Progress) error {
	if err := m.store.RemovePod(ctx, name); err != nil {
		return fmt.Errorf("delete the artifacts: %w", err)
	}
	return nil
}
