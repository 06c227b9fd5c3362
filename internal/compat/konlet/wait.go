package konlet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"berth/internal/api/control"
	"berth/internal/pod"
)

// waitForPrepared waits until the pod is blocked only by konlet, or is running or has succeeded, and returns its status.
func (m Migration) waitForPrepared(ctx context.Context) (pod.Status, error) {
	agent := control.NewClient(m.StateDir)
	report, err := agent.GetReport(ctx)
	if err != nil {
		return pod.Status{}, err
	}
	if getDeclarationStatus(report).Phase == pod.PhaseStopped { // Undo leaves the pod stopped.
		if err := agent.Start(ctx, pod.KonletPodName); err != nil && !isLaunchPending(ctx, agent) {
			return pod.Status{}, err
		}
	}
	if getDeclarationStatus(report).Name != "" {
		m.ReportProgress("Waiting for Berth to pull the image and check the volumes.")
	}
	return m.waitForStatus(ctx, func(status pod.Status) (bool, error) {
		return isBlocked(status) || status.Phase == pod.PhaseRunning || status.Phase == pod.PhaseSucceeded, checkPodFailure(status)
	})
}

// isLaunchPending reports whether the pod has left the phase Stopped and has not failed. Start returns an error as soon as
// konlet blocks the launch, which is the expected state before a migration.
func isLaunchPending(ctx context.Context, agent control.Client) bool {
	report, err := agent.GetReport(ctx)
	status := getDeclarationStatus(report)
	return err == nil && status.Phase != pod.PhaseStopped && checkPodFailure(status) == nil
}

// waitForProven waits up to timeout until the pod is proven or has succeeded.
func (m Migration) waitForProven(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the pod was not proven within %v", timeout))
	defer cancel()
	_, err := m.waitForStatus(ctx, func(status pod.Status) (bool, error) {
		return status.Update == pod.UpdateCurrent || status.Phase == pod.PhaseSucceeded, checkPodFailure(status)
	})
	if ctx.Err() != nil && err != nil {
		return context.Cause(ctx)
	}
	return err
}

// checkPodFailure returns an error if status shows that the pod is missing or has failed for a reason other than a conflict.
func checkPodFailure(status pod.Status) error {
	switch {
	case status.Name == "":
		return fmt.Errorf("the agent has no konlet declaration; set %s", pod.KeyContainerDeclaration)
	case isBlocked(status), status.Phase == pod.PhaseStopped:
		return nil
	case status.Phase == pod.PhaseFailed, status.Update != pod.UpdateProgressing && status.Update != pod.UpdateCurrent:
		return fmt.Errorf("the pod failed to start (%s): %s", status.Update, status.Message)
	}
	return nil
}

// waitForStatus watches the pod's status until predicate returns true or an error. It reconnects after an agent restart.
func (m Migration) waitForStatus(ctx context.Context, predicate func(pod.Status) (bool, error)) (last pod.Status, err error) {
	errDone := errors.New("predicate satisfied")
	err = control.RetryWhileUnavailable(ctx, func() error {
		return control.NewClient(m.StateDir).Watch(ctx, func(report pod.Report) error {
			last = getDeclarationStatus(report)
			if done, err := predicate(last); err != nil || !done {
				return err
			}
			return errDone
		})
	})
	if errors.Is(err, errDone) {
		err = nil
	}
	return last, err
}

// getDeclarationStatus returns the status of the konlet declaration's pod, or the zero value if there is none.
func getDeclarationStatus(report pod.Report) pod.Status {
	status, _ := report.FindPod(pod.KonletPodName)
	return status
}
