package supervisorapi

import (
	"path/filepath"
	"time"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// ShutdownPhase is the progress of the supervisor in a shutdown of the machine. It is empty before the shutdown.
type ShutdownPhase string

// The shutdown phases, in order.
const (
	// ShutdownStopping means that the supervisor is stopping all runs. The agent must not react to their exits.
	ShutdownStopping ShutdownPhase = "stopping"
	// ShutdownStopped means that the runs have stopped. The supervisor delays the shutdown until the agent disconnects.
	ShutdownStopped ShutdownPhase = "stopped"
)

func getShutdownLimitFile(paths layout.Layout) string {
	return filepath.Join(paths.RunDir, "shutdown-limit.json")
}

// WriteShutdownLimit stores the time from the beginning of a shutdown until the machine loses power. It is a file and not a
// request, so that it also applies if the supervisor is replaced and no agent is running.
func WriteShutdownLimit(paths layout.Layout, limit time.Duration) error {
	return fsutil.ReplaceJSON(getShutdownLimitFile(paths), limit)
}

// ReadShutdownLimit returns the value of WriteShutdownLimit, or 0 if there is no limit.
func ReadShutdownLimit(paths layout.Layout) time.Duration {
	limit, _ := fsutil.ReadJSON[time.Duration](getShutdownLimitFile(paths)) // the file exists only on Compute Engine
	return limit
}

func getStopOrderFile(paths layout.Layout) string {
	return filepath.Join(paths.RunDir, "stop-order.json")
}

// WriteStopOrder stores the order in which a shutdown stops the pods. It is not part of a RunSpec, because an edit of the
// dependencies starts no new run.
func WriteStopOrder(paths layout.Layout, order pod.StopOrder) error {
	return fsutil.ReplaceJSON(getStopOrderFile(paths), order)
}

// ReadStopOrder returns the value of WriteStopOrder, or nil if there is none.
func ReadStopOrder(paths layout.Layout) pod.StopOrder {
	order, _ := fsutil.ReadJSON[pod.StopOrder](getStopOrderFile(paths)) // the file exists only once a pod has had a dependency
	return order
}
