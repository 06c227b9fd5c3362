package supervisor

import (
	"errors"
	"log/slog"
	"path/filepath"
	"sync"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/state/podlog"
)

const (
	specFileName   = "spec.json"
	statusFileName = "status.json"
)

// runDependencies is what a run and its tasks need from the server.
type runDependencies struct {
	logger  *slog.Logger
	host    processHost
	clock   *clock.Clock
	faults  *faultDetector
	cutoffs *shutdownCutoffs
	// dir holds the run's spec, status, FIFOs and bundles.
	dir           string
	logsDir       string
	publishStatus func(supervisorapi.RunStatus)
	// transferProcess offers the process of a stopping task to newer runs, and reports whether one accepted it.
	transferProcess func(source *task, status supervisorapi.TaskStatus) bool
}

// run starts and stops the tasks of one RunSpec in order.
type run struct {
	runDependencies
	spec  supervisorapi.RunSpec
	state *runState
	tasks []*task
	// logs is indexed by container name.
	logs map[string]*podlog.Writer

	// created is closed when the creation of the first containers has ended, with createErr as its result.
	created   chan struct{}
	createErr error
	// goroutines tracks every goroutine of the run and its tasks.
	goroutines sync.WaitGroup
	// removeMu is held while the run is being removed or is accepting a process.
	removeMu sync.Mutex
}

// newRunStatus returns the initial status for spec.
func newRunStatus(spec supervisorapi.RunSpec) supervisorapi.RunStatus {
	status := supervisorapi.RunStatus{RunID: spec.RunID, Phase: pod.RunProvisioning}
	for _, taskSpec := range spec.Tasks {
		status.Tasks = append(status.Tasks, supervisorapi.TaskStatus{
			Name: taskSpec.Name, Container: taskSpec.Container, Kind: taskSpec.Kind, Phase: supervisorapi.TaskIdle,
		})
	}
	return status
}

func newRun(spec supervisorapi.RunSpec, status supervisorapi.RunStatus, deps runDependencies) *run {
	result := &run{
		runDependencies: deps,
		spec:            spec,
		logs:            map[string]*podlog.Writer{},
		created:         make(chan struct{}),
		state: &runState{
			logger:        deps.logger,
			statusFile:    filepath.Join(deps.dir, statusFileName),
			publishStatus: deps.publishStatus,
			status:        status.Clone(),
			changed:       make(chan struct{}),
		},
	}
	for i, taskSpec := range spec.Tasks {
		if result.logs[taskSpec.Container] == nil {
			result.logs[taskSpec.Container] = podlog.NewWriter(deps.logsDir, spec.RunID, taskSpec.Container, spec.MaxLogBytes)
		}
		result.tasks = append(result.tasks, result.newTask(i))
	}
	return result
}

func (r *run) saveSpec() error { return r.getSpecFile().saveValue(r.spec) }

// requestStart makes runLifecycle start the tasks. It has no effect unless the run is in pod.RunCreated.
func (r *run) requestStart() {
	r.state.updateStatus(func(status *supervisorapi.RunStatus) {
		if status.Phase == pod.RunCreated {
			status.Phase = pod.RunStarted
			status.StartedAt = r.clock.Now()
		}
	})
}

// requestStop waits for the creation of the run to end, and then makes runLifecycle stop the tasks.
func (r *run) requestStop() {
	<-r.created
	r.state.updateStatus(func(status *supervisorapi.RunStatus) {
		status.PendingStart = false
		if status.Phase == pod.RunCreated || status.Phase == pod.RunStarted {
			status.Phase = pod.RunStopping
			status.StopDeadline = r.clock.Now().Add(r.spec.StopGracePeriod)
		}
	})
}

// stopAndDelete stops the run, and deletes everything that the supervisor created for it except its logs.
func (r *run) stopAndDelete() error {
	r.requestStop()
	r.goroutines.Wait()
	var errs []error
	for _, current := range r.tasks {
		errs = append(errs, current.releaseResources())
	}
	for _, log := range r.logs {
		log.Close()
	}
	// What remains is a killed process that a hung filesystem keeps from exiting, or a directory on a read-only disk. Neither may
	// block the next run: removeOrphans retries the first, and the agent deletes the second.
	warnOnError(r.logger, "failed to remove attempts", errors.Join(errs...))
	// Delete the spec first: if the rest is interrupted, loadRuns discards the directory.
	specFile := filepath.Join(r.dir, specFileName)
	if err := errors.Join(fsutil.RemoveAll(specFile+fsutil.BackupSuffix), fsutil.RemoveAll(specFile)); err != nil {
		return err
	}
	return fsutil.RemoveAll(r.dir)
}
