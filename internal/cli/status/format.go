package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"berth/internal/cli/output"
	"berth/internal/pod"
)

// FormatPhase returns the table cell for a pod's phase.
func FormatPhase(phase pod.Phase) output.Cell {
	switch phase {
	case pod.PhaseRunning, pod.PhaseSucceeded, pod.PhaseScheduled:
		return output.NewColorCell(string(phase), output.Green)
	case pod.PhaseFailed:
		return output.NewColorCell(string(phase), output.Red)
	default:
		return output.NewColorCell(string(phase), output.Yellow)
	}
}

// FormatUpdateState returns the table cell for a pod's update state.
func FormatUpdateState(state pod.UpdateState) output.Cell {
	switch state {
	case pod.UpdateCurrent:
		return output.NewCell(string(state))
	case pod.UpdateProgressing, pod.UpdateRetrying:
		return output.NewColorCell(string(state), output.Yellow)
	default:
		return output.NewColorCell(string(state), output.Red)
	}
}

// FormatReadiness returns the table cell for a pod's readiness. It highlights a pod that is running but not ready.
func FormatReadiness(status pod.Status) output.Cell {
	switch {
	case status.Ready:
		return output.NewCell("yes")
	case status.Phase == pod.PhaseRunning:
		return output.NewColorCell("no", output.Yellow)
	default:
		return output.NewCell("no")
	}
}

// FormatHash returns the table cell with the short form of hash, or "-" if hash is empty.
func FormatHash(hash pod.Hash) output.Cell { return output.NewCell(cmp.Or(hash.Short(), "-")) }

func formatContainerState(container pod.ContainerStatus, podPhase pod.Phase) output.Cell {
	switch {
	case container.CrashLoop:
		return output.NewColorCell("CrashLoop", output.Red)
	case container.Running:
		return output.NewColorCell("Running", output.Green)
	case podPhase == pod.PhaseStopped:
		return output.NewCell("Stopped")
	case container.FinishedAt != nil:
		return output.NewCell("Exited")
	default:
		return output.NewColorCell("Waiting", output.Yellow)
	}
}

// moduleFailed is the pod.ModuleStatus.Status of a module whose setup has failed.
const moduleFailed = "failed"

// listFailedModules returns the modules whose setup has failed, or whose latest reconcile has an error that no pod shows.
func listFailedModules(report pod.Report) []pod.ModuleStatus {
	return slices.DeleteFunc(slices.Clone(report.Modules), func(module pod.ModuleStatus) bool {
		showsError := func(status pod.Status) bool { return strings.Contains(status.Message, module.LastError) }
		return module.Status != moduleFailed && (module.LastError == "" || slices.ContainsFunc(report.Pods, showsError))
	})
}

func formatModuleStatus(module pod.ModuleStatus) output.Cell {
	switch module.Status {
	case moduleFailed:
		return output.NewColorCell(module.Status, output.Red)
	case "skipped":
		return output.NewColorCell(module.Status, output.Faint)
	default:
		return output.NewCell(module.Status)
	}
}

func formatMilliseconds(milliseconds float64) string {
	switch {
	case milliseconds == 0:
		return "-"
	case milliseconds < 0.1:
		return "<0.1ms"
	case milliseconds < 1000:
		return fmt.Sprintf("%.1fms", milliseconds)
	default:
		return fmt.Sprintf("%.1fs", milliseconds/1000)
	}
}

func formatPullProgress(progress pod.PullProgress) string {
	if progress.TotalBytes <= 0 {
		return output.FormatSize(progress.DownloadedBytes)
	}
	percent := min(100, 100*progress.DownloadedBytes/progress.TotalBytes)
	return fmt.Sprintf("%d%% of %s", percent, output.FormatSize(progress.TotalBytes))
}
