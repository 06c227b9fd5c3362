package client

import (
	"berth/internal/api/supervisorapi"
	"berth/internal/state/layout"
)

func readAttemptMemory(paths layout.Layout, attemptID string) int64 {
	group, err := supervisorapi.LoadAttemptCgroup(paths, attemptID)
	if err != nil {
		return 0
	}
	return group.MemoryUsage()
}
