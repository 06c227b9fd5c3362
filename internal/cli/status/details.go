package status

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"berth/internal/cli/output"
	"berth/internal/pod"
)

// fieldList is a table of labels and values.
type fieldList struct{ table *output.Table }

func (r renderer) newFieldList() fieldList {
	return fieldList{output.NewTable(r.style).WrapLastColumn()}
}

// addField adds one row per line of values, and therefore none for an empty value. Only the first row has the label.
func (f fieldList) addField(label string, values ...output.Cell) {
	for _, value := range values {
		for line := range strings.Lines(value.Text) {
			f.table.AddRow(output.NewColorCell(label, output.Bold), output.NewColorCell(strings.TrimRight(line, "\r\n"), value.Color))
			label = ""
		}
	}
}

func (f fieldList) addText(label string, lines ...string) {
	f.addField(label, output.NewCell(strings.Join(lines, "\n")))
}

// addDetails adds the fields of status.Details. report has the states of the dependencies.
func (f fieldList) addDetails(status pod.Status, report pod.Report) {
	f.addText("Address:", formatAddress(status.Details))
	f.addText("Names:", strings.Join(status.Hostnames, ", "))
	var ports, mounts []string
	for _, port := range status.Ports {
		ports = append(ports, formatPort(port, status.HostNetwork))
	}
	f.addText("Ports:", ports...)
	for _, mount := range status.Mounts {
		mounts = append(mounts, output.EscapeControlChars(formatMount(mount, len(status.Containers) > 1)))
	}
	f.addText("Volumes:", mounts...)
	var dependencies []output.Cell
	for _, dependency := range status.DependsOn {
		dependencies = append(dependencies, formatDependency(dependency, report))
	}
	f.addField("Depends on:", dependencies...)
}

func formatAddress(details pod.Details) string {
	switch {
	case !details.HostNetwork:
		return details.Address
	case details.Address == "":
		return "the host's network"
	}
	return details.Address + " (the host's network)"
}

func formatPort(port pod.Port, isHostNetwork bool) string {
	target := fmt.Sprintf("%d/%s", port.ContainerPort, port.Protocol)
	switch {
	case isHostNetwork:
		return target + " on the host"
	case port.HostPort == 0:
		return target + ", not published"
	}
	return net.JoinHostPort(cmp.Or(port.HostIP, "0.0.0.0"), strconv.Itoa(int(port.HostPort))) + " -> " + target
}

func formatMount(mount pod.MountStatus, showContainer bool) string {
	descriptions := map[pod.VolumeKind]string{
		pod.VolumeKindHostPath: "host path", pod.VolumeKindNamed: "volume", pod.VolumeKindImage: "image volume",
		pod.VolumeKindMemory: "emptyDir in memory",
	}
	text := strings.TrimSpace(cmp.Or(descriptions[mount.Kind], string(mount.Kind)) + " " + mount.Source)
	if mount.SubPath != "" {
		text += ", subpath " + mount.SubPath
	}
	if mount.ReadOnly {
		text += ", read-only"
	}
	if showContainer && mount.Container != "" {
		return fmt.Sprintf("%s in %s (%s)", mount.Path, mount.Container, text)
	}
	return fmt.Sprintf("%s (%s)", mount.Path, text)
}

// formatDependency returns the pod, the condition that is required of it, and its present state.
func formatDependency(dependency pod.Dependency, report pod.Report) output.Cell {
	requirement := "needs " + cmp.Or(string(dependency.Condition), "ready")
	if dependency.Optional {
		requirement += ", optional"
	}
	status, found := report.FindPod(dependency.Pod)
	state := output.NewColorCell("not on this VM", output.Yellow)
	if found {
		state = output.NewCell(string(status.Phase))
	}
	if status.Phase == pod.PhaseRunning && status.Ready {
		state.Text += ", ready"
	} else if status.Phase == pod.PhaseRunning {
		state = output.NewColorCell(state.Text+", not ready", output.Yellow)
	}
	if found && status.Update != pod.UpdateCurrent {
		state = output.NewColorCell(state.Text+", "+string(status.Update), FormatUpdateState(status.Update).Color)
	}
	state.Text = fmt.Sprintf("%s (%s): %s", dependency.Pod, requirement, state.Text)
	return state
}

// renderApplication returns the result of an application's last update, its published ports, and the table of its pods.
func (r renderer) renderApplication(name pod.Name, members []pod.Status) string {
	// The pod that a failure originates from precedes those that only wait for it.
	decisive := slices.MinFunc(members, func(a, b pod.Status) int { return cmp.Compare(rankUpdate(a), rankUpdate(b)) })
	update := FormatUpdateState(decisive.Update)
	if decisive.Update != pod.UpdateCurrent && decisive.Name != name {
		update.Text += " (" + string(decisive.Name) + ")"
	}
	fields := r.newFieldList()
	fields.addText("Application:", string(name))
	fields.addText("Source:", string(decisive.Source))
	fields.addField("Update:", update)
	fields.addText("Manifest:", decisive.IntentHash.Short())
	if decisive.Update != pod.UpdateCurrent {
		fields.addText("Message:", decisive.Message)
	}
	var ports, warnings []string
	for _, member := range members {
		for _, port := range member.Ports {
			if port.HostPort != 0 || member.HostNetwork {
				ports = append(ports, formatPort(port, member.HostNetwork)+" ("+string(member.Name)+")")
			}
		}
		warnings = append(warnings, member.Warnings...)
	}
	fields.addText("Ports:", ports...)
	for _, warning := range slices.Compact(slices.Sorted(slices.Values(warnings))) {
		fields.addField("Warning:", output.NewColorCell(warning, output.Yellow))
	}
	if decisive.Name == name { // The application has no pod yet.
		return fields.table.Render()
	}
	return fields.table.Render() + "\n" + r.renderPods(members)
}

// rankUpdate is lowest for the pod that best explains the state of its application.
func rankUpdate(status pod.Status) int {
	order := []pod.UpdateState{
		pod.UpdateRejected, pod.UpdateFailed, pod.UpdateRolledBack, pod.UpdateRetrying, pod.UpdateProgressing, pod.UpdateCurrent,
	}
	rank := slices.Index(order, status.Update)
	if status.Reason == pod.ReasonDependencyFailed || status.Reason == pod.ReasonWaitingForDependency {
		rank += len(order)
	}
	if status.Update == pod.UpdateCurrent {
		rank += 2 * len(order)
	}
	return rank
}
