package dev

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// console writes pod output to stdout and notices to stderr.
type console struct {
	// writeMu prevents concurrent lines from interleaving.
	writeMu sync.Mutex
	stdout  io.Writer
	stderr  io.Writer

	// projectMu protects the fields that describe the Compose projects.
	projectMu sync.Mutex
	// serviceNames has the service of each pod, and labelWidth is the length of the longest one.
	serviceNames map[pod.Name]string
	labelWidth   int
	// printedWarnings are those that addProject has printed, and their forms in the agent's reports, which have other line numbers.
	printedWarnings map[string]bool

	// These fields describe the previous report. Only printStatusChanges uses them, and it is not called concurrently.
	podStatusLines map[pod.Name][]string
	moduleErrors   map[string]string
}

func (c *console) writeLine(writer io.Writer, line string) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	fmt.Fprintln(writer, line)
}

// printNotice prints a timestamped message. Continuation lines are indented past the timestamp.
func (c *console) printNotice(format string, args ...any) {
	indent := strings.Repeat(" ", len(time.TimeOnly)+1)
	text := strings.ReplaceAll(output.EscapeMultiline(fmt.Sprintf(format, args...)), "\n", "\n"+indent)
	c.writeLine(c.stderr, time.Now().Format(time.TimeOnly)+" "+text)
}

// addProject prints the new warnings of a Compose project, and labels the output of its pods with their services' names.
func (c *console) addProject(project cmdutil.ManifestFile) {
	c.projectMu.Lock()
	defer c.projectMu.Unlock()
	if c.serviceNames == nil {
		c.serviceNames = map[pod.Name]string{}
		c.printedWarnings = map[string]bool{}
	}
	for _, warning := range project.Warnings {
		if !c.printedWarnings[warning] {
			c.printedWarnings[warning] = true
			c.printNotice("warning: %s", warning)
		}
	}
	for _, member := range project.Members {
		c.serviceNames[member.Name] = member.Spec.Membership.Member
		c.labelWidth = max(c.labelWidth, len(member.Spec.Membership.Member))
		for _, warning := range member.Warnings {
			c.printedWarnings[warning] = true
		}
	}
}

// formatLabel returns the prefix of a container's output.
func (c *console) formatLabel(name pod.Name, container string) string {
	c.projectMu.Lock()
	defer c.projectMu.Unlock()
	if service, ok := c.serviceNames[name]; ok {
		return fmt.Sprintf("%-*s", c.labelWidth, service)
	}
	return string(name) + "/" + container
}

func (c *console) isPrintedWarning(warning string) bool {
	c.projectMu.Lock()
	defer c.projectMu.Unlock()
	return c.printedWarnings[warning]
}

// printStatusChanges prints the differences between report and the previous report.
func (c *console) printStatusChanges(report pod.Report) {
	moduleErrors := map[string]string{}
	for _, module := range report.Modules {
		moduleErrors[module.ID] = module.Error
		if module.Error != "" && module.Error != c.moduleErrors[module.ID] {
			c.printNotice("module %s: %s", module.ID, module.Error)
		}
	}
	podStatusLines := map[pod.Name][]string{}
	for _, status := range report.Pods {
		status.Warnings = slices.DeleteFunc(slices.Clone(status.Warnings), c.isPrintedWarning)
		podStatusLines[status.Name] = formatStatusLines(status)
		for _, line := range podStatusLines[status.Name] {
			if !slices.Contains(c.podStatusLines[status.Name], line) {
				c.printNotice("pod %s: %s", status.Name, line)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.podStatusLines)) {
		if podStatusLines[name] == nil {
			c.printNotice("pod %s: removed", name)
		}
	}
	c.podStatusLines = podStatusLines
	c.moduleErrors = moduleErrors
}

// formatStatusLines returns a summary of status, followed by lines for the update strategy, the warnings and the containers.
func formatStatusLines(status pod.Status) []string {
	summary := string(status.Phase)
	if status.Ready {
		summary += ", ready"
	}
	if status.IntentHash != "" {
		summary += fmt.Sprintf("; manifest %s is %s", status.IntentHash.Short(), status.Update)
	}
	if status.Message != "" {
		summary += ": " + status.Message
	}
	lines := []string{summary}
	if status.Strategy != nil {
		lines = append(lines, output.FormatStrategy(*status.Strategy)...)
	}
	for _, warning := range status.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	for _, container := range status.Containers {
		lines = append(lines, formatContainerLines(container)...)
	}
	return lines
}

// formatContainerLines describes the container's image, its last exit and its crash loop.
func formatContainerLines(container pod.ContainerStatus) []string {
	formatTime := func(instant time.Time) string { return "at " + instant.Local().Format(time.TimeOnly) }
	var lines []string
	if container.Digest != "" {
		image := strings.TrimSuffix(container.Image, "@"+container.Digest)
		lines = append(lines, fmt.Sprintf("%s uses %s %s", container.Name, image, output.ShortenDigest(container.Digest)))
	}
	if container.ExitCode != nil && container.FinishedAt != nil {
		lines = append(lines, fmt.Sprintf("%s exited with code %d %s", container.Name, *container.ExitCode, formatTime(*container.FinishedAt)))
	}
	// Without the second condition, each attempt of a crash loop would print a line of its own when it starts.
	if container.CrashLoop && container.NextRestartAt != nil {
		lines = append(lines, output.FormatRestartState(container, formatTime))
	}
	return lines
}
