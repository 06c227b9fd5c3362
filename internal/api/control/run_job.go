package control

import (
	"context"

	"berth/internal/pod"
)

const (
	methodRunJob        method = "runJob"
	methodWaitForJobRun method = "waitForJobRun"
)

// JobBackend is the part of Backend that serves `berth run-job`.
type JobBackend interface {
	// RunJob starts a run of a scheduled pod, and blocks until that has been launched.
	RunJob(ctx context.Context, name pod.Name) (pod.JobRun, error)
	// WaitForJobRun blocks until the run runNumber of a scheduled pod has ended.
	WaitForJobRun(ctx context.Context, name pod.Name, runNumber int) (pod.JobRun, error)
}

// RunJob calls JobBackend.RunJob.
func (c Client) RunJob(ctx context.Context, name pod.Name) (pod.JobRun, error) {
	resp, err := c.callUnary(ctx, request{Method: methodRunJob, Pod: name})
	return resp.JobRun, err
}

// WaitForJobRun calls JobBackend.WaitForJobRun.
func (c Client) WaitForJobRun(ctx context.Context, name pod.Name, runNumber int) (pod.JobRun, error) {
	resp, err := c.callUnary(ctx, request{Method: methodWaitForJobRun, Pod: name, Number: runNumber})
	return resp.JobRun, err
}
