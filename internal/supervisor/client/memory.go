package client

import (
	"berth/internal/api/supervisorapi"
	"berth/internal/state/layout"
)

// GetMemoryUsage returns the memory in bytes that the running tasks of a run use. It reads the kernel's counters and sends
// no request. An attempt whose usage cannot be read counts as zero.
func GetMemoryUsage(paths layout.Layout, status supervisorapi.RunStatus) int64 {
	var totalBytes int64
	for _, task := range status.Tasks {
		if task.Phase == supervisorapi.TaskRunning {
			totalBytes += readAttemptMemory(paths, task.AttemptID)
		}
	}
	return totalBytes
}
