package client

import (
	"berth/internal/api/supervisorapi"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
)

func readAttemptMemory(paths layout.Layout, attemptID string) (committedBytes int64) {
	_ = supervisorapi.WithAttemptJob(paths, attemptID, func(job process.Job) error { // fails if the attempt has just exited
		committedBytes = job.MemoryUsage()
		return nil
	})
	return committedBytes
}
