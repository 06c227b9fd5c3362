package cli

import (
	"context"
	"errors"

	"berth/internal/pod"
)

// RunJob returns the last run in the pod's status.
func (b *fakeBackend) RunJob(_ context.Context, name pod.Name) (pod.JobRun, error) {
	status, found := b.Report().FindPod(name)
	if !found {
		return pod.JobRun{}, pod.ErrNotFound
	}
	if status.Schedule == nil {
		return pod.JobRun{}, errors.New("not a CronJob")
	}
	return status.Schedule.Runs[len(status.Schedule.Runs)-1], nil
}

func (b *fakeBackend) WaitForJobRun(ctx context.Context, name pod.Name, _ int) (pod.JobRun, error) {
	return b.RunJob(ctx, name)
}
