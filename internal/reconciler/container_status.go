package reconciler

import (
	"slices"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// A task is in a crash loop after crashLoopFailureCount failures within crashLoopWindow, or as many exits without a reset of its
// backoff. The loop ends when a process has run twice as long as any of those, and for at least minStableUptime.
const (
	crashLoopFailureCount = 3
	crashLoopWindow       = 10 * time.Minute
	minStableUptime       = 10 * time.Second
)

// buildContainerStatuses returns one status per container, main containers first. It merges the tasks of a container. Only users
// read its times, so they are on the wall clock.
func (w *worker) buildContainerStatuses(instance *lifecycle.Instance, run supervisorapi.RunStatus, now time.Time) []pod.ContainerStatus {
	toWall := w.deps.Clock.ToWall
	statuses := instance.BuildInitialContainerStatuses()
	for i := range run.Tasks {
		task := &run.Tasks[i]
		index := slices.IndexFunc(statuses, func(status pod.ContainerStatus) bool { return status.Name == task.Container })
		if index < 0 || task.Kind.IsScript() {
			continue
		}
		status := &statuses[index]
		status.Running = status.Running || task.Phase == supervisorapi.TaskRunning
		status.RestartCount += task.Attempt
		if startedAt := toWall(task.StartedAt); task.HasStarted() && (status.StartedAt == nil || startedAt.After(*status.StartedAt)) {
			status.StartedAt = &startedAt
		}
		if exit := task.LastExit; exit != nil && (status.FinishedAt == nil || toWall(exit.FinishedAt).After(*status.FinishedAt)) {
			status.FinishedAt = new(toWall(exit.FinishedAt))
			status.ExitCode = new(exit.Code)
			status.Reason = string(exit.Reason)
		}
		isLooping, _ := detectCrashLoop(task, now)
		status.CrashLoop = status.CrashLoop || isLooping
		isWaiting := task.Phase == supervisorapi.TaskBackoff && !task.IsStopping()
		if retryAt := toWall(task.RetryAt); isWaiting && (status.NextRestartAt == nil || retryAt.Before(*status.NextRestartAt)) {
			status.NextRestartAt = &retryAt
		}
	}
	return statuses
}

// detectCrashLoop reports whether task is in a crash loop. If so and it has a process, endsAt is when that counts as stable.
func detectCrashLoop(task *supervisorapi.TaskStatus, now time.Time) (isLooping bool, endsAt time.Time) {
	if task.Phase == supervisorapi.TaskDone || task.IsStopping() || task.LastExit == nil {
		return false, time.Time{}
	}
	failureCount := 0
	stableUptime := minStableUptime
	for _, exit := range slices.Backward(task.RecentFailures) {
		if failureCount == crashLoopFailureCount || task.LastExit.FinishedAt.Sub(exit.FinishedAt) > crashLoopWindow {
			break
		}
		if exit.Reason == supervisorapi.ReasonCompleted {
			break
		}
		failureCount++
		if !exit.StartedAt.IsZero() {
			stableUptime = max(stableUptime, 2*exit.FinishedAt.Sub(exit.StartedAt))
		}
	}
	if failureCount < crashLoopFailureCount {
		if task.ConsecutiveFailures < crashLoopFailureCount {
			return false, time.Time{}
		}
		stableUptime = minStableUptime
	}
	if task.Phase != supervisorapi.TaskRunning {
		return true, time.Time{}
	}
	endsAt = task.StartedAt.Add(min(stableUptime, crashLoopWindow))
	if now.Before(endsAt) {
		return true, endsAt
	}
	return false, time.Time{}
}

// findCrashLoopEnd returns the earliest time at which a crash loop in runs ends without a further event, or the zero time.
func findCrashLoopEnd(runs runStatuses, now time.Time) time.Time {
	var earliest time.Time
	for _, run := range runs {
		for i := range run.Tasks {
			if _, endsAt := detectCrashLoop(&run.Tasks[i], now); !endsAt.IsZero() && (earliest.IsZero() || endsAt.Before(earliest)) {
				earliest = endsAt
			}
		}
	}
	return earliest
}
