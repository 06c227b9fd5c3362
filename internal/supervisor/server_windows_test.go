package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"testing"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/clock"
	"berth/internal/platform/process"
	"berth/internal/platform/winservice"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/internal/supervisor/driver"
	"berth/internal/supervisor/stdio"
	"berth/test/testutil"
)

// Wine sends no shutdown notification, so this test cancels the context as the service handler would.
func TestDetectSystemShutdown_OnlyShutdownStopsPods(t *testing.T) {
	paths, err := layout.New(t.TempDir())
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, os.MkdirAll(paths.SupervisorDir(), 0o700))
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	for _, cause := range []error{context.Canceled, winservice.ErrShutdown} {
		opts := options{paths: paths, bootID: "boot", clock: clock.Open(paths.RunDir)}
		instance := newServer(logger, opts, driver.NewHost(logger, paths, process.Parent{}, stdio.NewPool()))
		shell := supervisorapi.TaskSpec{
			Name: "shell", Container: "shell", Kind: supervisorapi.KindMain, Stdin: true,
			Process:       &supervisorapi.ProcessTask{Argv: []string{os.Getenv("ComSpec")}},
			RestartPolicy: pod.RestartAlways, StopSignal: "SIGKILL",
		}
		added, err := instance.addRun(supervisorapi.RunSpec{
			RunID: pod.RunID{Pod: "web", RunNumber: 1}, StopGracePeriod: time.Minute, Tasks: []supervisorapi.TaskSpec{shell},
		})
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, instance.waitUntilCreated(added))
		added.requestStart()
		added.tasks[0].waitUntil(t.Context(), func(status *supervisorapi.TaskStatus) bool { return status.Phase == supervisorapi.TaskRunning })

		signalCtx, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		if instance.detectSystemShutdown(signalCtx) {
			instance.runShutdown()
		}
		isShutdown := errors.Is(cause, winservice.ErrShutdown)
		testutil.AssertEqual(t, "stopped after "+cause.Error(), added.state.getStatus().Phase == pod.RunStopped, isShutdown)
		_, err = os.Stat(supervisorapi.ShutdownMarkerPath(paths))
		testutil.AssertEqual(t, "marker after "+cause.Error(), err == nil, isShutdown)
		testutil.RequireNoError(t, instance.removeRun(added))
	}
}
