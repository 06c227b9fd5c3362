package agent

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"berth/internal/pod"
	"berth/internal/state/eventlog"
	"berth/internal/state/layout"
)

const (
	// crashFileName is in the run directory, which is writable even if the disk is full.
	crashFileName = "agent-crash.log"
	// maxTraceBytes limits the logged trace. The failed goroutine comes first.
	maxTraceBytes = 32 << 10
	// The event of a crash has these in place of a pod's and a container's name.
	crashEventPod       = "berth"
	crashEventContainer = "agent"
)

// captureCrashes reports the trace that the previous agent left in the crash file, and directs this process's trace there.
// The guest agent truncates its own copy after a crash.
func (a *Agent) captureCrashes(paths layout.Layout) error {
	path := filepath.Join(paths.RunDir, crashFileName)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, statErr := file.Stat()
	data, readErr := io.ReadAll(io.LimitReader(file, maxTraceBytes))
	if err := errors.Join(statErr, readErr); err != nil {
		return err
	}
	// A library may also have written to standard error. Only a trace lists goroutines.
	if trace := strings.TrimSpace(strings.ToValidUTF8(string(data), "")); strings.Contains(trace, "\ngoroutine ") {
		a.options.Log.Error("the previous agent crashed", "crashed_at", info.ModTime(), "trace", trace)
		eventlog.Open(layout.EventsDir(paths.StateDir)).Append(pod.Event{
			Time: info.ModTime(), Pod: crashEventPod, Container: crashEventContainer, Kind: pod.EventCrashed, Message: trace,
		})
	}
	return errors.Join(os.Truncate(path, 0), a.options.RedirectCrashOutput(file))
}
