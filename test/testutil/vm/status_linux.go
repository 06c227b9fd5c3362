package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/test/testutil"
)

// GetReport requests the status document from the agent.
func (v *VM) GetReport() (pod.Report, error) {
	if v.CLIBinary != BinaryPath("berth") {
		return v.getReportFromCLI()
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	return control.NewClient(v.StateDir).GetReport(ctx)
}

// getReportFromCLI reads the status through CLIBinary, because an agent of another build may use another control protocol.
func (v *VM) getReportFromCLI() (pod.Report, error) {
	var report pod.Report
	output, err := v.Command("status", "--json").Output()
	if err != nil {
		return report, fmt.Errorf("%s status --json: %w", v.CLIBinary, err)
	}
	err = json.Unmarshal(output, &report)
	return report, err
}

// ErrNoPod is returned for a pod that is not in the status document.
var ErrNoPod = errors.New("pod not found in the status document")

// GetStatus returns one pod's status.
func (v *VM) GetStatus(name pod.Name) (pod.Status, error) {
	report, err := v.GetReport()
	if err != nil {
		return pod.Status{}, err
	}
	if status, found := report.FindPod(name); found {
		return status, nil
	}
	return pod.Status{}, fmt.Errorf("%s: %w", name, ErrNoPod)
}

// WaitForStatus waits until the pod's status satisfies predicate, and returns that status.
func (v *VM) WaitForStatus(name pod.Name, predicate func(pod.Status) bool) (status pod.Status) {
	v.T.Helper()
	v.WaitUntil(func() (err error) {
		status, err = v.GetStatus(name)
		if err == nil && !predicate(status) {
			err = fmt.Errorf("unexpected pod status %s", ToJSON(status))
		}
		return err
	})
	return status
}

// WaitForReady waits until revision is running and all its containers are ready.
func (v *VM) WaitForReady(name pod.Name, revision pod.Hash) pod.Status {
	v.T.Helper()
	return v.WaitForStatus(name, func(s pod.Status) bool {
		return s.RevisionHash == revision && s.Ready &&
			(s.Message == "" || s.Update != pod.UpdateProgressing || s.Reason == pod.ReasonStabilizing)
	})
}

// WaitForUpdate waits until the pod reports the update state update for the manifest with the hash intent.
func (v *VM) WaitForUpdate(name pod.Name, intent pod.Hash, update pod.UpdateState) pod.Status {
	v.T.Helper()
	return v.WaitForStatus(name, func(s pod.Status) bool { return s.IntentHash == intent && s.Update == update })
}

// WaitForRemoval waits until a pod has been removed.
func (v *VM) WaitForRemoval(name pod.Name) {
	v.T.Helper()
	v.WaitUntil(func() error {
		status, err := v.GetStatus(name)
		if errors.Is(err, ErrNoPod) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("unexpected pod status %s", ToJSON(status)))
	})
}

// AssertReason fails the test unless status has the reason code expected and its message contains each of substrings.
func (v *VM) AssertReason(status pod.Status, expected pod.Reason, substrings ...string) {
	v.T.Helper()
	if status.Reason != expected {
		v.T.Errorf("reason of pod %s: got %q, expected %q; message: %s", status.Name, status.Reason, expected, status.Message)
	}
	testutil.AssertContains(v.T, status.Message, substrings...)
}
