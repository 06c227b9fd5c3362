package agent

import (
	"time"

	"berth/internal/manager"
	"berth/internal/platform/version"
	"berth/internal/pod"
)

// Report returns the status document. It can be called at any time.
func (a *Agent) Report() pod.Report {
	report := pod.Report{Time: time.Now().UTC(), Version: version.String(), Pods: []pod.Status{}, Modules: []pod.ModuleStatus{}}
	if reason := a.missingMount.Load(); reason != nil {
		report.Modules = append(report.Modules,
			pod.ModuleStatus{ID: "state", Stage: manager.EarlyStage.String(), InitType: "blocking", Status: "failed", Error: *reason})
	}
	modules := a.assembly.Load()
	if modules == nil {
		return report
	}
	if a.EarlyDone() {
		report.BootID = modules.bootID
		report.Pods = modules.snapshots.ListStatuses()
	}
	metrics := a.manager.Metrics()
	for _, module := range modules.listByStage() {
		if metric := metrics[module.ID]; metric != nil {
			report.Modules = append(report.Modules, convertMetric(metric))
		}
	}
	return report
}

func convertMetric(metric *manager.ModuleMetric) pod.ModuleStatus {
	return pod.ModuleStatus{
		ID: metric.Module.ID, Stage: metric.Stage.String(), InitType: metric.InitType.String(), Status: metric.Status.String(),
		DurationMs: toMilliseconds(metric.End.Sub(metric.Start)), Error: formatError(metric.Err),
		ReconcileCount: metric.Reconciles, FailureCount: metric.Failures,
		LastDurationMs: toMilliseconds(metric.LastDuration), LastError: formatError(metric.LastErr),
	}
}

func toMilliseconds(duration time.Duration) float64 { return float64(duration.Microseconds()) / 1000 }

func formatError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
