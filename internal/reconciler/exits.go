package reconciler

import (
	"maps"
	"slices"
	"sync"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
)

type taskKey struct {
	runNumber int
	taskName  string
}

// runRevision identifies a run's revision in events.
type runRevision struct {
	intentHash pod.Hash
	digests    map[string]string
}

// recordRunRevisions adds the runs that the record names to w.runRevisions.
func (w *worker) recordRunRevisions() {
	for _, instance := range w.record.ListInstances() {
		if instance.RunNumber != 0 {
			w.runRevisions[instance.RunNumber] = runRevision{intentHash: instance.IntentHash, digests: instance.Digests}
		}
	}
}

// recordExits records an event for each exit that does not have one yet. The supervisor reports only a task's last
// exit, so earlier ones between two reconciles, or while no agent ran, produce no event.
func (w *worker) recordExits(runs runStatuses) {
	getHistory := sync.OnceValue(func() []pod.Event {
		events, _ := w.deps.Events.ListPodEvents(w.name) // After an error, an exit may be recorded twice.
		return events
	})
	exitCounts := map[taskKey]int{}
	for runNumber, run := range runs {
		for i := range run.Tasks {
			task := &run.Tasks[i]
			exit := task.LastExit
			if exit == nil {
				continue
			}
			key := taskKey{runNumber, task.Name}
			exitCounts[key] = exit.Attempt + 1
			if exitCounts[key] == w.reportedExits[key] {
				continue
			}
			if exit.FinishedAt.Before(w.startedAt) && w.isAlreadyRecorded(getHistory(), task) {
				continue
			}
			w.recordEvent(w.newExitEvent(run.RunID, task))
		}
	}
	w.reportedExits = exitCounts
	maps.DeleteFunc(w.runRevisions, func(runNumber int, _ runRevision) bool {
		_, exists := runs[runNumber]
		return !exists && w.record.FindInstance(runNumber) == nil
	})
}

func (w *worker) newExitEvent(id pod.RunID, task *supervisorapi.TaskStatus) pod.Event {
	exit := task.LastExit
	revision := w.runRevisions[id.RunNumber]
	event := pod.Event{
		Time: w.deps.Clock.ToWall(exit.FinishedAt), Pod: w.name, Container: task.Container, Kind: pod.EventCrashed,
		RevisionHash: revision.intentHash, Digests: revision.digests, ExitCode: new(exit.Code),
		Message: w.deps.Secrets.GetRunSecrets(id).Redact(exit.String()),
	}
	if task.Name != task.Container {
		event.Message = task.Name + " " + event.Message
	}
	if exit.Reason == supervisorapi.ReasonCompleted || exit.Reason == supervisorapi.ReasonStopped {
		event.Kind = pod.EventExited
	}
	return event
}

// isAlreadyRecorded reports whether history has an event for the last exit of task, or has been truncated past its time.
func (w *worker) isAlreadyRecorded(history []pod.Event, task *supervisorapi.TaskStatus) bool {
	finishedAt := task.LastExit.FinishedAt
	if len(history) > 0 && history[0].Time.After(findLatest(finishedAt, w.deps.Clock.ToWall(finishedAt))) {
		return true
	}
	// The wall clock may have been stepped since the event. Clock.ToWall adds whole seconds, so the nanoseconds identify the exit.
	return slices.ContainsFunc(history, func(event pod.Event) bool {
		return event.Container == task.Container && event.Time.Nanosecond() == finishedAt.Nanosecond()
	})
}
