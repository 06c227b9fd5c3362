package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/reconciler/prober"
	supervisorclient "berth/internal/supervisor/client"
	"berth/internal/supervisor/probe"
)

// probedTask is a running process together with the container whose probes or HEALTHCHECK check it.
type probedTask struct {
	instance *lifecycle.Instance
	run      supervisorapi.RunStatus
	task     *supervisorapi.TaskStatus
	// container is empty if the process has no probes.
	container   *pod.Container
	healthCheck *pod.Probe
}

func newTargetKey(run supervisorapi.RunStatus, task *supervisorapi.TaskStatus) prober.TargetKey {
	return prober.TargetKey{Run: run.RunID, Container: task.Name, Attempt: task.Attempt}
}

// findFirstProcess returns the index of the first task of container that is not a script, or -1.
func findFirstProcess(run supervisorapi.RunStatus, container string) int {
	return slices.IndexFunc(run.Tasks, func(task supervisorapi.TaskStatus) bool {
		return task.Container == container && !task.Kind.IsScript()
	})
}

// findProbedContainer returns the container whose probes check the task at taskIndex, or nil. A container's probes
// check its first process.
func findProbedContainer(instance *lifecycle.Instance, run supervisorapi.RunStatus, taskIndex int) *pod.Container {
	name := run.Tasks[taskIndex].Container
	containers := instance.Spec.Containers
	index := slices.IndexFunc(containers, func(container pod.Container) bool { return container.Name == name })
	if index < 0 || findFirstProcess(run, name) != taskIndex {
		return nil
	}
	if container := &containers[index]; container.StartupProbe != nil || container.ReadinessProbe != nil || container.LivenessProbe != nil {
		return container
	}

	// A TaskBuilder may give a container no process. Its readiness probe then checks the first process that follows the
	// pod's restart policy.
	withoutProcess := slices.IndexFunc(containers, func(container pod.Container) bool {
		return container.ReadinessProbe != nil && findFirstProcess(run, container.Name) < 0
	})
	firstService := slices.IndexFunc(containers, func(container pod.Container) bool {
		return container.RestartPolicy == "" && findFirstProcess(run, container.Name) >= 0
	})
	if withoutProcess < 0 || firstService != index {
		return nil
	}
	return &containers[withoutProcess]
}

// findHealthCheck returns the HEALTHCHECK that checks the task at taskIndex, or nil.
func findHealthCheck(instance *lifecycle.Instance, run supervisorapi.RunStatus, taskIndex int) *pod.Probe {
	name := run.Tasks[taskIndex].Container
	if healthCheck, exists := instance.HealthChecks[name]; exists && findFirstProcess(run, name) == taskIndex {
		return &healthCheck
	}
	return nil
}

// listProbedTasks returns the running processes that have probes or a HEALTHCHECK, in the runs that the record names.
func (w *worker) listProbedTasks(runs runStatuses) []probedTask {
	var probed []probedTask
	for runNumber, run := range runs {
		instance := w.record.FindInstance(runNumber)
		if instance == nil || run.Phase != pod.RunStarted {
			continue
		}
		for i := range run.Tasks {
			task := &run.Tasks[i]
			container := findProbedContainer(instance, run, i)
			healthCheck := findHealthCheck(instance, run, i)
			if (container != nil || healthCheck != nil) && task.Phase == supervisorapi.TaskRunning && task.PostStartDone {
				probed = append(probed, probedTask{
					instance: instance, run: run, task: task, container: cmp.Or(container, &pod.Container{}), healthCheck: healthCheck,
				})
			}
		}
	}
	return probed
}

func (w *worker) updateProbeTargets(runs runStatuses) {
	var targets []prober.Target
	for _, probed := range w.listProbedTasks(runs) {
		id, task, container := probed.run.RunID, probed.task, probed.container
		wasReady := w.wasReadyBeforeAgentStart(probed)
		target := prober.Target{
			Key: newTargetKey(probed.run, task), StartedAt: task.StartedAt,
			Startup: container.ExpandProbe(container.StartupProbe), Readiness: container.ExpandProbe(container.ReadinessProbe),
			Liveness: container.ExpandProbe(container.LivenessProbe), WasStalledSince: w.deps.Supervisor.WasStalledSince,
			AlreadyStarted: task.StartupProbePassed, AlreadyReady: wasReady,
			HealthCheck: w.resolveHealthCheck(probed), AlreadyHealthy: wasReady && probed.instance.HealthCheckGates,
			HasHostFault: func() bool { return w.deps.Supervisor.GetHostFault() != "" },
			Exec:         func(ctx context.Context, argv []string) error { return w.execProbe(ctx, id, task.AttemptID, argv) },
		}
		if address := w.deps.Network.GetAddress(id); address.IsValid() && probed.instance.Spec.HostNetwork {
			target.HostAddress = address.String()
		} else if address.IsValid() {
			target.Address = address.String()
		}
		targets = append(targets, target)
	}
	w.deps.Prober.SetTargets(w.name, targets)
}

// execProbe runs the command of a probe. If the supervisor did not answer, the error wraps probe.ErrNotRun.
func (r *Reconciler) execProbe(ctx context.Context, id pod.RunID, attemptID string, argv []string) error {
	err := r.deps.Supervisor.Exec(ctx, id, attemptID, argv)
	if errors.Is(err, supervisorclient.ErrNotResponding) || errors.Is(err, supervisorclient.ErrUnavailable) ||
		errors.Is(err, supervisorclient.ErrShuttingDown) {
		return fmt.Errorf("%w: %w", probe.ErrNotRun, err)
	}
	return err
}

// wasReadyBeforeAgentStart reports whether an earlier agent saw the process ready. It then stays ready until a probe
// fails, so that a restart of the agent does not interrupt traffic.
func (w *worker) wasReadyBeforeAgentStart(probed probedTask) bool {
	task, instance := probed.task, probed.instance
	return task.StartedAt.Before(w.startedAt) && instance.HasBeenReady && (task.StartupProbePassed || probed.container.StartupProbe == nil) &&
		(task.Attempt == 0 || instance.IsRunProven() || instance.Phase == lifecycle.PhaseStabilizing)
}

// applyProbeResults reports passed startup probes to the supervisor, and has it terminate unhealthy processes.
func (w *worker) applyProbeResults(ctx context.Context, runs runStatuses) error {
	ctx, cancel := context.WithTimeout(ctx, launcher.SupervisorTimeout)
	defer cancel()
	var errs error
	for _, probed := range w.listProbedTasks(runs) {
		id, task := probed.run.RunID, probed.task
		var err error
		switch state := w.deps.Prober.GetState(newTargetKey(probed.run, task)); {
		case state.Unhealthy && task.Termination == nil:
			cause := w.deps.Secrets.GetRunSecrets(id).Redact(state.FailureMessage)
			err = w.deps.Supervisor.TerminateUnhealthy(ctx, id, task.AttemptID, cause, state.StopGracePeriod)
		case state.Started && probed.container.StartupProbe != nil && !task.StartupProbePassed:
			err = w.deps.Supervisor.MarkStartupPassed(ctx, id, task.AttemptID)
		}
		// If the process has just exited, the supervisor's next status triggers another reconcile.
		if !errors.Is(err, supervisorclient.ErrNotRunning) {
			errs = errors.Join(errs, err)
		}
	}
	return errs
}
