package launcher

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

const defaultStopSignal = "SIGTERM"

// SupervisorTimeout limits the requests that a reconcile sends, so that a stalled supervisor does not block the pod's status and commands.
const SupervisorTimeout = 30 * time.Second

// ProvisionRun does everything that can fail for a run, and leaves it in the supervisor, created but not started. The
// error contains no secret. After an error, ReleaseRun frees what was created.
func (l *Launcher) ProvisionRun(ctx context.Context, id pod.RunID, instance *lifecycle.Instance, progress Progress) error {
	run := l.newRun(id, instance, progress)
	if err := l.addRun(run); err != nil {
		return err
	}
	request := &Request{Pod: id.Pod, Revision: run.Revision, Progress: progress}
	if err := l.runFetchers(ctx, request); err != nil {
		return err
	}
	defer request.Contents.Release()
	run.Contents = request.Contents

	if err := l.waitForBoot(ctx, run); err != nil {
		return err
	}
	// Each step's error is redacted before it is tracked, because module metrics are part of the status.
	if err := runPhase(ctx, l.iterateSteps(), run.Revision, func(step Provisioner) error {
		err := step.ProvisionRun(ctx, run)
		return RedactError(err, run.Secrets)
	}); err != nil {
		return err
	}
	if err := runPhase(ctx, l.iterateStepsBackward(), run.Revision, func(step TaskBuilder) error {
		return RedactError(step.BuildTasks(ctx, run), run.Secrets)
	}); err != nil {
		return err
	}
	spec, err := l.buildRunSpec(ctx, run)
	if err != nil {
		return RedactError(err, run.Secrets)
	}
	if err := l.supervisor.WaitUntilConnected(ctx); err != nil {
		return err
	}
	if err := runPhase(ctx, l.iterateSteps(), run.Revision, func(step RunValidator) error {
		return RedactError(step.ValidateRun(ctx, run), run.Secrets)
	}); err != nil {
		return err
	}
	return RedactError(l.supervisor.CreateRun(spec), run.Secrets)
}

func (l *Launcher) waitForBoot(ctx context.Context, run *Run) error {
	if !run.Revision.Spec.Compat.WaitForBoot {
		return nil
	}
	var hostPaths []string
	for _, volume := range run.Revision.Spec.Volumes {
		if volume.HostPath != nil {
			hostPaths = append(hostPaths, volume.HostPath.Path)
		}
	}
	if err := l.bootWaiter.Wait(ctx, run.Progress.SetMessage, hostPaths...); err != nil {
		return err
	}
	run.Progress.SetMessage("")
	return nil
}

// buildRunSpec combines the results of the steps into the request for the supervisor.
func (l *Launcher) buildRunSpec(ctx context.Context, run *Run) (supervisorapi.RunSpec, error) {
	podSpec := &run.Revision.Spec
	spec := supervisorapi.RunSpec{
		RunID: run.ID, Tasks: slices.Clone(run.SetupTasks), StopGracePeriod: podSpec.StopGracePeriod, MaxRuntime: podSpec.MaxRuntime,
		MaxLogBytes: cmp.Or(getMaxLogBytes(podSpec), l.config.MaxLogBytes), SecretsFile: run.SecretsFile,
	}
	if !podSpec.HostNetwork {
		spec.PodAddress = run.Network.Address.String()
	} else if run.Network.Address.IsValid() {
		spec.HostAddress = run.Network.Address.String()
	}
	for _, container := range run.Containers {
		if !container.HasTasks {
			return spec, fmt.Errorf("container %s: no module can run it on this platform", container.Spec.Name)
		}
		for _, task := range container.Tasks {
			task.PostStart = container.Spec.ResolveHandler(task.PostStart, run.Secrets.Lookup)
			task.PreStop = container.Spec.ResolveHandler(task.PreStop, run.Secrets.Lookup)
			spec.Tasks = append(spec.Tasks, applyResources(run, container.Spec, task))
		}
	}
	for i := range spec.Tasks {
		spec.Tasks[i].StopSignal = cmp.Or(spec.Tasks[i].StopSignal, defaultStopSignal)
	}
	hasMainTask := slices.ContainsFunc(spec.Tasks, func(task supervisorapi.TaskSpec) bool { return task.Kind == supervisorapi.KindMain })
	spec.KeepRunningWithoutMain = !podSpec.Job && !hasMainTask
	err := l.addHostCommands(ctx, run, &spec)
	return spec, err
}

// getMaxLogBytes returns the largest log limit of the containers of spec, or 0 if none has one. A run has one limit for all logs.
func getMaxLogBytes(spec *pod.Spec) (limit int64) {
	for i := range spec.Containers {
		limit = max(limit, spec.Containers[i].MaxLogBytes)
	}
	return limit
}

// applyResources returns task, a task of container, with the pod's resources and, for a host process, the OOM score.
func applyResources(run *Run, container *pod.Container, task supervisorapi.TaskSpec) supervisorapi.TaskSpec {
	podSpec := &run.Revision.Spec
	if task.TransferPolicy == nil { // A process that can move to the next run must outlive this run's cgroup.
		task.PodResources = new(podSpec.ComputePodResources())
	}
	if task.Process != nil {
		task.Process = new(*task.Process)
		task.Process.Resources = task.Process.Resources.LimitTo(podSpec.Resources)
		task.Process.OOMScoreAdjust = podSpec.ComputeOOMScore(container, run.HostMemoryBytes)
	}
	return task
}

// StartRun activates and starts a provisioned run.
func (l *Launcher) StartRun(ctx context.Context, id pod.RunID, revision *lifecycle.Revision) error {
	err := runPhase(ctx, l.iterateSteps(), revision, func(step RunActivator) error { return step.ActivateRun(ctx, id, revision) })
	if err != nil {
		return err
	}
	// The activators have no timeout, because applying fsGroup to a large volume can take long.
	ctx, cancel := context.WithTimeout(ctx, SupervisorTimeout)
	defer cancel()
	return l.supervisor.StartRun(ctx, id)
}

// RunPostLaunchSteps calls every PostLauncher for a revision that has started.
func (l *Launcher) RunPostLaunchSteps(ctx context.Context, name pod.Name, revision *lifecycle.Revision) error {
	return runPhase(ctx, l.iterateSteps(), revision, func(step PostLauncher) error { return step.AfterLaunch(ctx, name, revision) })
}

// InspectRun returns the warnings of every RunInspector about a run of revision.
func (l *Launcher) InspectRun(revision *lifecycle.Revision, state *lifecycle.RunState) []string {
	var warnings []string
	for step, inspector := range selectSteps[RunInspector](l.iterateSteps()) {
		if step.AppliesTo(revision) {
			warnings = append(warnings, inspector.InspectRun(state)...)
		}
	}
	return warnings
}
