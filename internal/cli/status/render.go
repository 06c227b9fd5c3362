package status

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// renderer formats a status document as text.
type renderer struct {
	style output.Style
	// now is the reference time for ages.
	now time.Time
	// showModules selects the table of all modules.
	showModules bool
}

// renderReport returns the details of the pod or application name or, if name is empty, the table of all pods and that of the
// modules that have failed.
func (r renderer) renderReport(report pod.Report, name pod.Name) string {
	var text string
	var modules []pod.ModuleStatus
	switch subject := cmdutil.ResolveSubject(report.Pods, name); {
	case name == "":
		text = r.renderPods(report.Pods)
		modules = listFailedModules(report)
	case subject.IsApplication:
		text = r.renderApplication(subject.Name, subject.Pods)
	case len(subject.Pods) > 0:
		text = r.renderPodDetails(subject.Pods[0], report)
	default:
		text = fmt.Sprintf("There is no pod %s.\n", name)
	}
	if r.showModules {
		modules = report.Modules
	}
	if len(modules) == 0 {
		return text
	}
	return text + "\n" + r.renderModules(modules)
}

func (r renderer) renderPods(pods []pod.Status) string {
	if len(pods) == 0 {
		return "No pods. Set the metadata key " + pod.KeyPodPrefix + "NAME, or a key in Consul, to run one.\n"
	}
	table := r.newPodTable()
	for _, status := range pods {
		table.AddRow(r.formatPodRow(status)...)
	}
	return table.Render()
}

// The indexes of the pod table's columns whose width varies with the pod's state.
const (
	phaseColumn    = 1
	updateColumn   = 3
	ageColumn      = 5
	revisionColumn = 6
)

func (r renderer) newPodTable() *output.Table {
	return output.NewTable(r.style, "POD", "PHASE", "READY", "UPDATE", "RESTARTS", "AGE", "REVISION", "MESSAGE").WrapLastColumn()
}

func (r renderer) formatPodRow(status pod.Status) []output.Cell {
	var (
		restartCount  int
		lastStartedAt *time.Time
	)
	for _, container := range status.Containers {
		restartCount += container.RestartCount
		if container.StartedAt != nil && (lastStartedAt == nil || container.StartedAt.After(*lastStartedAt)) {
			lastStartedAt = container.StartedAt
		}
	}
	return []output.Cell{
		output.NewCell(string(status.Name)),
		FormatPhase(status.Phase),
		FormatReadiness(status),
		FormatUpdateState(status.Update),
		output.NewCell(strconv.Itoa(restartCount)),
		output.NewCell(r.formatAge(lastStartedAt)),
		FormatHash(status.RevisionHash),
		r.formatSummary(status),
	}
}

// formatSummary returns the MESSAGE cell of a pod. A crash loop precedes the rest.
func (r renderer) formatSummary(status pod.Status) output.Cell {
	// The message of a failed run is in the details.
	if status.Schedule != nil && status.Update == pod.UpdateCurrent && (status.Message == "" || status.Reason == pod.ReasonRunFailed) {
		return r.formatScheduleSummary(status.Schedule)
	}
	message, _, _ := strings.Cut(status.Message, "\n")
	if status.Pull != nil {
		message = "pulling " + formatPullProgress(*status.Pull)
	} else if message == "" && len(status.Warnings) > 0 {
		message = "has warnings"
	}
	index := slices.IndexFunc(status.Containers, func(container pod.ContainerStatus) bool { return container.CrashLoop })
	if index < 0 {
		return output.NewCell(message)
	}
	summary := output.FormatRestartState(status.Containers[index], r.formatDelay)
	// While the update has no failure, a message with one of these reasons describes the same crash loop.
	isRedundant := (status.Update == pod.UpdateCurrent || status.Update == pod.UpdateProgressing) &&
		(status.Reason == pod.ReasonNotReady || status.Reason == pod.ReasonCrashLoop)
	if message != "" && !isRedundant {
		summary += "; " + message
	}
	return output.NewColorCell(summary, output.Red)
}

// formatDelay formats the time until next, rounded up to a second.
func (r renderer) formatDelay(next time.Time) string {
	return fmt.Sprintf("in %.0fs", math.Ceil(max(0, next.Sub(r.now)).Seconds()))
}

func (r renderer) renderPodDetails(status pod.Status, report pod.Report) string {
	fields := r.newFieldList()
	fields.addField("Pod:", output.NewCell(string(status.Name)))
	fields.addField("Application:", output.NewCell(string(status.Application)))
	fields.addField("Source:", output.NewCell(string(status.Source)))
	fields.addField("Phase:", FormatPhase(status.Phase))
	fields.addField("Ready:", FormatReadiness(status))
	fields.addField("Update:", FormatUpdateState(status.Update))
	fields.addField("Revision:", output.NewCell(status.RevisionHash.Short()))
	if status.IntentHash != status.RevisionHash {
		fields.addField("Wanted:", output.NewCell(status.IntentHash.Short()))
	}
	if status.RunNumber > 0 {
		fields.addField("Run:", output.NewCell(strconv.Itoa(status.RunNumber)))
	}
	if status.Pull != nil {
		fields.addField("Pulling:", output.NewCell(formatPullProgress(*status.Pull)))
	}
	fields.addField("Message:", output.NewCell(status.Message))
	for _, container := range status.Containers {
		fields.addField("Restart:", output.NewColorCell(output.FormatRestartState(container, r.formatDelay), output.Red))
	}
	for _, container := range status.Containers {
		if message := strings.TrimSpace(container.TerminationMessage); message != "" {
			fields.addField("Termination:", output.NewCell(container.Name+": "+message))
		}
	}
	if status.Schedule != nil {
		r.addSchedule(fields, status.Schedule)
	}
	fields.addDetails(status, report)
	if status.Strategy != nil {
		for _, line := range output.FormatStrategy(*status.Strategy) {
			label, answer, _ := strings.Cut(line, " ")
			fields.addField(label, output.NewCell(strings.TrimSpace(answer)))
		}
	}
	for _, warning := range status.Warnings {
		fields.addField("Warning:", output.NewColorCell(warning, output.Yellow))
	}
	for _, secret := range slices.Sorted(maps.Keys(status.SecretVersions)) {
		fields.addField("Secret:", output.NewCell(secret+", version "+status.SecretVersions[secret]))
	}
	sections := []string{fields.table.Render()}
	if len(status.Containers) > 0 {
		sections = append(sections, r.renderContainers(status))
	}
	if status.Schedule != nil && len(status.Schedule.Runs) > 0 {
		sections = append(sections, r.renderJobRuns(status.Schedule.Runs))
	}
	return strings.Join(sections, "\n")
}

func (r renderer) renderContainers(status pod.Status) string {
	table := output.NewTable(r.style, "CONTAINER", "STATE", "RESTARTS", "AGE", "LAST EXIT", "DIGEST", "IMAGE").WrapLastColumn()
	for _, container := range status.Containers {
		table.AddRow(
			output.NewCell(container.Name),
			formatContainerState(container, status.Phase),
			output.NewCell(strconv.Itoa(container.RestartCount)),
			output.NewCell(r.formatAge(container.StartedAt)),
			r.formatLastExit(container),
			FormatHash(pod.Hash(strings.TrimPrefix(container.Digest, "sha256:"))),
			output.NewCell(container.Image),
		)
	}
	return table.Render()
}

func (r renderer) formatLastExit(container pod.ContainerStatus) output.Cell {
	var details []string
	color := output.NoColor
	if container.ExitCode != nil {
		details = append(details, strconv.Itoa(*container.ExitCode))
		if *container.ExitCode != 0 {
			color = output.Red
		}
	}
	if container.Reason != "" {
		details = append(details, container.Reason)
	}
	if container.FinishedAt != nil {
		details = append(details, r.formatAge(container.FinishedAt)+" ago")
	}
	return output.NewColorCell(cmp.Or(strings.Join(details, ", "), "-"), color)
}

func (r renderer) renderModules(modules []pod.ModuleStatus) string {
	table := output.NewTable(r.style, "MODULE", "STAGE", "STATUS", "SETUP", "RECONCILES", "FAILURES", "LAST", "ERROR").WrapLastColumn()
	for _, module := range modules {
		table.AddRow(
			output.NewCell(module.ID),
			output.NewCell(module.Stage),
			formatModuleStatus(module),
			output.NewCell(formatMilliseconds(module.DurationMs)),
			output.NewCell(strconv.FormatUint(module.ReconcileCount, 10)),
			output.NewCell(strconv.FormatUint(module.FailureCount, 10)),
			output.NewCell(formatMilliseconds(module.LastDurationMs)),
			output.NewColorCell(cmp.Or(module.Error, module.LastError), output.Red),
		)
	}
	return table.Render()
}

// formatAge formats the time since start, or "-" if start is nil.
func (r renderer) formatAge(start *time.Time) string {
	if start == nil {
		return "-"
	}
	return formatDuration(r.now.Sub(*start))
}

// formatDuration uses the largest unit whose count is at least 2. A negative duration is 0s.
func formatDuration(duration time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case duration < 2*time.Minute:
		return fmt.Sprintf("%ds", max(0, duration)/time.Second)
	case duration < 2*time.Hour:
		return fmt.Sprintf("%dm", duration/time.Minute)
	case duration < 2*day:
		return fmt.Sprintf("%dh", duration/time.Hour)
	default:
		return fmt.Sprintf("%dd", duration/day)
	}
}
