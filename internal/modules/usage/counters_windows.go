package usage

import (
	"errors"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/accounting"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
)

func readAttemptCounters(paths layout.Layout, attemptID string) (counters accounting.Counters, err error) {
	err = supervisorapi.WithAttemptJob(paths, attemptID, func(job process.Job) (err error) {
		counters, err = job.ReadCounters()
		return err
	})
	counters.PIDCount = max(counters.PIDCount-1, 0) // The job also contains the handle owner.
	return counters, err
}

// readProcessNetwork fails, because every pod is on the host's network.
func readProcessNetwork(int) (accounting.Transfer, error) {
	return accounting.Transfer{}, errors.ErrUnsupported
}
