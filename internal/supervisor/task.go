package supervisor

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/resource/secret"
	"berth/internal/state/podlog"
	"berth/internal/supervisor/driver"
	"berth/internal/supervisor/stdio"
)

// task runs the attempts of one TaskSpec.
type task struct {
	logger  *slog.Logger
	spec    *supervisorapi.TaskSpec
	runSpec *supervisorapi.RunSpec
	// index is the task's position in RunSpec.Tasks and RunStatus.Tasks.
	index      int
	state      *runState
	goroutines *sync.WaitGroup

	host            processHost
	clock           *clock.Clock
	faults          *faultDetector
	cutoffs         *shutdownCutoffs
	driver          driver.Driver
	containerLog    *podlog.Writer
	fifoPathPrefix  string
	transferProcess func(source *task, status supervisorapi.TaskStatus) bool

	// mainProcess belongs to the goroutine that runs createFirstAttempt or runStateMachine. It is nil between attempts.
	mainProcess driver.Process
	// diskFaultAtCreation belongs to the same goroutine. It is the fault before the latest attempt used the disk reserve.
	diskFaultAtCreation string

	mu sync.Mutex
	// failedRemovals has the attempts that releaseResources must remove again.
	failedRemovals map[driver.Attempt]bool
	// lastErrorOutput is the output of the last failed exec.
	lastErrorOutput string
}

func (r *run) newTask(index int) *task {
	spec := &r.spec.Tasks[index]
	result := &task{
		logger:          r.logger.With("task", spec.Name),
		spec:            spec,
		runSpec:         &r.spec,
		index:           index,
		state:           r.state,
		goroutines:      &r.goroutines,
		host:            r.host,
		clock:           r.clock,
		cutoffs:         r.cutoffs,
		faults:          r.faults,
		containerLog:    r.logs[spec.Container],
		fifoPathPrefix:  filepath.Join(r.dir, spec.Name),
		transferProcess: r.transferProcess,
		failedRemovals:  map[driver.Attempt]bool{},
	}
	result.driver = r.host.NewDriver(driver.Config{
		Task:   spec,
		RunDir: r.dir,
		Stdio: stdio.Config{
			Pod:        r.spec.RunID.Pod,
			PathPrefix: result.fifoPathPrefix,
			Stdin:      spec.Stdin,
			TTY:        spec.TTY,
			Log:        result.containerLog,
			Redact:     result.redactSecrets,
		},
	})
	return result
}

func (t *task) getStatus() supervisorapi.TaskStatus { return t.state.getStatus().Tasks[t.index] }

func (t *task) updateStatus(mutate func(*supervisorapi.TaskStatus)) {
	t.state.updateStatus(func(status *supervisorapi.RunStatus) { mutate(&status.Tasks[t.index]) })
}

// waitUntil is runState.waitUntil for the status of this task.
func (t *task) waitUntil(ctx context.Context, predicate func(*supervisorapi.TaskStatus) bool) supervisorapi.TaskStatus {
	return t.state.waitUntil(ctx, func(status *supervisorapi.RunStatus) bool { return predicate(&status.Tasks[t.index]) }).Tasks[t.index]
}

// scheduleOnce starts the task's state machine, unless the task is already scheduled.
func (t *task) scheduleOnce() {
	if !t.getStatus().Scheduled {
		t.updateStatus(func(status *supervisorapi.TaskStatus) { status.Scheduled = true })
		t.goroutines.Go(t.runStateMachine)
	}
}

// runStateMachine takes the task from any stored phase to TaskDone.
func (t *task) runStateMachine() {
	for {
		status := t.getStatus()
		switch {
		case status.Phase == supervisorapi.TaskDone:
			return
		case status.Phase == supervisorapi.TaskRunning:
			t.monitorProcess(status)
		case status.Phase == supervisorapi.TaskStarting:
			t.recoverStart(status) // only a stored status has this phase here
		case status.IsStopping():
			t.discardAttempt(status)
			t.storePhase(supervisorapi.TaskDone)
		case status.Phase == supervisorapi.TaskBackoff:
			t.waitForBackoff(status)
		case status.Phase == supervisorapi.TaskCreated && (t.mainProcess == nil || !t.mainProcess.HasExited()):
			t.startAttempt(status)
		default: // TaskIdle, an interrupted TaskCreating, or TaskCreated with a process that died before its start
			if err := t.createAttempt(status); err != nil {
				t.recordStartFailure(err)
			}
		}
	}
}

// writeNotice writes a message from the supervisor to the container's log.
func (t *task) writeNotice(message string) {
	t.containerLog.Write(podlog.Notice, []byte(t.redactSecrets(message+"\n")))
}

// redactSecrets removes the run's secrets from text, which goes to the log but is not the container's own output.
func (t *task) redactSecrets(text string) string {
	if t.runSpec.SecretsFile == "" {
		return text
	}
	secrets, err := secret.LoadSet(t.runSpec.SecretsFile)
	if err != nil {
		return "[message omitted: failed to load secrets for redaction]\n"
	}
	return secrets.Redact(text)
}
