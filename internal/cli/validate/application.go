package validate

import (
	"fmt"
	"strings"

	"berth/internal/cli/cmdutil"
	"berth/internal/intent/manifest"
	"berth/internal/pod"
)

// applicationSummary is the output of --json for an application.
type applicationSummary struct {
	Key string `json:"key"`
	// Pods are in dependency order.
	Pods     []podSummary `json:"pods"`
	Warnings []string     `json:"warnings"`
}

type podSummary struct {
	Name       pod.Name           `json:"name"`
	Containers []containerSummary `json:"containers"`
	Strategy   pod.UpdateStrategy `json:"strategy"`
}

func summarizeApplication(file cmdutil.ManifestFile) applicationSummary {
	summary := applicationSummary{Key: file.Key, Warnings: append([]string{}, file.Warnings...)}
	for _, member := range file.Members {
		memberSummary := summarizeManifest(manifest.Result{Spec: member.Spec})
		summary.Pods = append(summary.Pods, podSummary{member.Name, memberSummary.Containers, memberSummary.Strategy})
	}
	return summary
}

// formatApplication returns the indented lines that follow "FILE is valid".
func formatApplication(file cmdutil.ManifestFile) string {
	lines := []string{"key: " + file.Key}
	if file.Bundle != nil && len(file.Bundle.Secrets) > 0 {
		lines = append(lines, fmt.Sprintf("secrets: %d, which berth apply stores in Secret Manager", len(file.Bundle.Secrets)))
	}
	lines = append(lines, cmdutil.FormatMemberStrategies(file.Members, listStrategyLines)...)
	return "  " + strings.Join(lines, "\n  ") + "\n"
}
