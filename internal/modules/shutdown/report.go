package shutdown

import (
	"slices"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
)

// GetReport returns the status document with the effects of a shutdown. The records do not have them, because the next boot
// must find each pod as it was.
func (m *Module) GetReport() pod.Report {
	report := m.deps.GetReport()
	phase, _ := m.deps.Supervisor.WatchShutdown()
	if phase == "" {
		return report
	}
	runs := m.deps.Supervisor.GetShutdownRuns()
	report.Pods = slices.Clone(report.Pods)
	for i := range report.Pods {
		status := &report.Pods[i]
		if !isInterrupted(*status) {
			continue
		}
		status.Phase = pod.PhaseTerminating
		if phase == supervisorapi.ShutdownStopped {
			status.Phase = pod.PhaseStopped
		}
		status.Ready = false
		status.Reason = pod.ReasonShuttingDown
		status.Message = m.describeCause()
		status.Containers = m.applyExits(status.Containers, runs[pod.RunID{Pod: status.Name, RunNumber: status.RunNumber}])
	}
	return report
}

// applyExits returns a copy of containers with the exits of the tasks that have ended in run.
func (m *Module) applyExits(containers []pod.ContainerStatus, run supervisorapi.RunStatus) []pod.ContainerStatus {
	containers = slices.Clone(containers)
	for _, task := range run.Tasks {
		index := slices.IndexFunc(containers, func(container pod.ContainerStatus) bool { return container.Name == task.Container })
		if index < 0 || task.Kind.IsScript() || task.Phase != supervisorapi.TaskDone || task.LastExit == nil {
			continue
		}
		container := &containers[index]
		container.Running = false
		container.FinishedAt = new(m.deps.ToWall(task.LastExit.FinishedAt))
		container.ExitCode = new(task.LastExit.Code)
		container.Reason = string(task.LastExit.Reason)
		container.NextRestartAt = nil
	}
	return containers
}

// isInterrupted reports whether a shutdown changes the phase of a pod.
func isInterrupted(status pod.Status) bool {
	return status.Phase == pod.PhaseRunning || status.Phase == pod.PhasePending
}

func (m *Module) describeCause() string {
	if m.preempted.Load() {
		return "the VM is being preempted"
	}
	return "the VM is shutting down"
}
