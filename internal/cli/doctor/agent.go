package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"berth/internal/api/control"
	"berth/internal/pod"
)

// moduleFailed is the ModuleStatus.Status of a module whose setup failed.
const moduleFailed = "failed"

// checkAgent checks that the agent responds. It adds a warning for each module whose last operation failed, which covers
// errors that only the agent can observe, such as a denied write to Cloud Logging.
func (o Options) checkAgent(ctx context.Context) []Result {
	reportCtx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	report, err := control.NewClient(o.StateDir).GetReport(reportCtx)
	results := []Result{o.evaluateReport(report, err)}
	if err == nil {
		results = append(results, o.checkSupervisor(ctx)...)
	}
	for _, module := range report.Modules {
		if module.LastError != "" && module.Status != moduleFailed {
			remediation := fmt.Sprintf("Fix the reported error. Module %s retries automatically.", module.ID)
			results = append(results, newWarningResult(module.ID, module.LastError, remediation))
		}
	}
	return results
}

// evaluateReport converts the return values of Client.GetReport to the result of the agent check.
func (o Options) evaluateReport(report pod.Report, err error) Result {
	const check = "agent"
	restartCommand := o.formatRestartCommand()
	switch {
	case errors.Is(err, fs.ErrPermission):
		return newErrorResult(check, err.Error(), "Run this as root or an administrator.")
	case errors.Is(err, control.ErrAgentUnavailable):
		return newErrorResult(check, err.Error(),
			"Run "+restartCommand+", which starts it as a plugin or a service.\nIf the agent uses --state-dir, pass the same flag here.")
	case err != nil:
		return newErrorResult(check, "no response: "+err.Error(), "Restart the agent with "+restartCommand+". Pods keep running.")
	}
	var setupErrors []string
	for _, module := range report.Modules {
		if module.Status == moduleFailed {
			setupErrors = append(setupErrors, "module "+module.ID+" failed: "+module.Error)
		}
	}
	if len(setupErrors) > 0 {
		return newErrorResult(check, strings.Join(setupErrors, "\n"),
			"Fix the reported error, then restart the agent with "+restartCommand+". Pods keep running.")
	}
	return newPassResult(check, "version "+report.Version+" is running")
}
