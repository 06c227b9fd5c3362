package usage

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"berth/internal/api/supervisorapi"
	"berth/internal/api/usageapi"
	"berth/internal/platform/accounting"
	"berth/internal/platform/hostinfo"
	"berth/internal/pod"
	"berth/internal/reconciler"
)

const milliCPUsPerCore = 1000

// SampleUsage reads the counters of the pod or application name, or of all pods if name is empty. Counters that cannot be read
// yield a warning, and count as a failure of the module.
func (m *Module) SampleUsage(ctx context.Context, name pod.Name) (usageapi.Sample, error) {
	var sample usageapi.Sample
	if !m.waitForSupervisor(ctx) {
		sample.Warnings = append(sample.Warnings, "the supervisor is not responding, so containers may be missing")
	}
	snapshots := selectPods(m.deps.Pods.List(), name)
	if name != "" && len(snapshots) == 0 {
		return sample, pod.NewNotFoundError(name)
	}
	m.sampleMu.Lock()
	defer m.sampleMu.Unlock()
	sample.Time = time.Now().UTC()
	sample.ReadAt = m.deps.Now()
	sample.Host.CPUCount = runtime.NumCPU()
	sample.Host.MemoryBytes, sample.Host.AvailableMemoryBytes = hostinfo.ReadMemory()
	err := m.scope.Track(func() (err error) {
		sample.Runs, err = m.samplePods(snapshots)
		return err
	})
	if err != nil {
		sample.Warnings = append(sample.Warnings, err.Error())
	}
	m.accumulateDiskTotals(sample.Runs)
	return sample, ctx.Err()
}

// samplePods reads all runs, and returns the first error.
func (m *Module) samplePods(snapshots []reconciler.PodSnapshot) ([]usageapi.RunSample, error) {
	runsByPod := make([][]usageapi.RunSample, len(snapshots))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for index, snapshot := range snapshots {
		group.Go(func() (errs error) {
			runs, _ := m.deps.Supervisor.GetRuns(snapshot.Status.Name)
			for _, runNumber := range slices.Sorted(maps.Keys(runs)) {
				run, err := m.sampleRun(snapshot, runs[runNumber])
				errs = errors.Join(errs, err)
				if len(run.Tasks) > 0 {
					runsByPod[index] = append(runsByPod[index], run)
				}
			}
			return errs
		})
	}
	err := group.Wait()
	return slices.Concat(runsByPod...), err
}

func (m *Module) sampleRun(snapshot reconciler.PodSnapshot, status supervisorapi.RunStatus) (run usageapi.RunSample, errs error) {
	// A run that the record no longer names is being stopped, and its limits are unknown.
	spec := &pod.Spec{}
	instance := snapshot.Record.FindInstance(status.RunID.RunNumber)
	if instance != nil {
		spec = &instance.Spec
	}
	run = usageapi.RunSample{
		RunID: status.RunID, Application: snapshot.Status.Application, ReadAt: m.deps.Now(), HostNetwork: spec.HostNetwork,
	}
	for i := range status.Tasks {
		task := &status.Tasks[i]
		if !isReported(status, task) {
			continue
		}
		taskSample, err := m.sampleTask(spec, task)
		if err != nil {
			errs = errors.Join(errs, fmt.Errorf("cannot measure container %s of pod %s: %w", task.Container, status.RunID.Pod, err))
			continue
		}
		run.Tasks = append(run.Tasks, taskSample)
		if instance != nil && !spec.HostNetwork && run.Network == nil && taskSample.IsRunning() {
			if traffic, err := m.readNetwork(task.ProcessID.PID); err == nil { // It fails if the process has just exited.
				run.Network = &traffic
			}
		}
	}
	return run, errs
}

// isReported reports whether task has a process, is expected to have one, or has had an OOM kill.
func isReported(run supervisorapi.RunStatus, task *supervisorapi.TaskStatus) bool {
	isPending := run.Phase == pod.RunStarted && task.Scheduled && task.Phase != supervisorapi.TaskDone && !task.Kind.IsScript()
	return task.Phase == supervisorapi.TaskRunning || isPending || task.OOMKillCount > 0
}

func (m *Module) sampleTask(spec *pod.Spec, task *supervisorapi.TaskStatus) (usageapi.TaskSample, error) {
	sample := usageapi.TaskSample{Container: task.Container}
	if task.Name != task.Container {
		sample.Task = task.Name
	}
	if index := slices.IndexFunc(spec.Containers, func(container pod.Container) bool { return container.Name == task.Container }); index >= 0 {
		limits := spec.Containers[index].Resources.LimitTo(spec.Resources)
		sample.CPULimitCores = float64(limits.CPULimit) / milliCPUsPerCore
		sample.MemoryLimitBytes = limits.MemoryLimit
	}
	if task.Phase == supervisorapi.TaskRunning {
		counters, err := m.readCounters(m.paths, task.AttemptID)
		if err == nil {
			sample.Counters = counters
			sample.AttemptID = task.AttemptID
		} else if !errors.Is(err, os.ErrProcessDone) {
			return sample, err
		}
	}
	sample.OOMKillCount += task.OOMKillCount
	return sample, nil
}

// diskTotal makes an attempt's disk counters monotonic. On cgroup v1 they decrease when a process of `berth exec` exits.
type diskTotal struct{ lastReading, total accounting.Transfer }

// accumulateDiskTotals replaces the disk counters in runs with the sums of their increases, and discards the totals of attempts
// that have ended. The caller must hold m.sampleMu.
func (m *Module) accumulateDiskTotals(runs []usageapi.RunSample) {
	maps.DeleteFunc(m.diskTotals, func(attemptID string, _ diskTotal) bool { return !m.isAttemptRunning(attemptID) })
	if m.diskTotals == nil {
		m.diskTotals = map[string]diskTotal{}
	}
	for _, run := range runs {
		for i := range run.Tasks {
			if task := &run.Tasks[i]; task.IsRunning() {
				previous := m.diskTotals[task.AttemptID]
				total := previous.total.Add(task.Disk.ComputeIncrease(previous.lastReading))
				m.diskTotals[task.AttemptID] = diskTotal{lastReading: task.Disk, total: total}
				task.Disk = total
			}
		}
	}
}

func (m *Module) isAttemptRunning(attemptID string) bool {
	runID, _, _ := supervisorapi.SplitAttemptID(attemptID)
	runs, _ := m.deps.Supervisor.GetRuns(runID.Pod)
	for _, run := range runs { // A transferred process keeps the attempt ID of an earlier run.
		for i := range run.Tasks {
			if run.Tasks[i].AttemptID == attemptID && run.Tasks[i].Phase == supervisorapi.TaskRunning {
				return true
			}
		}
	}
	return false
}
