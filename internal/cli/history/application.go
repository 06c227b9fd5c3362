package history

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
)

// memberEntry is one element of the output of --json for an application.
type memberEntry struct {
	Pod pod.Name `json:"pod"`
	pod.HistoryEntry
}

// printApplicationHistory prints the history of each pod of application, and marks the pods that its last change updated.
func (o *options) printApplicationHistory(cmd *cobra.Command, application cmdutil.Subject) error {
	if o.showNumber != 0 {
		return cmdutil.NewUsageError(fmt.Errorf("each pod of application %s has its own revision numbers: use --show with a pod, such as %s; "+
			"it prints the whole application's manifest", application.Name, application.Pods[0].Name))
	}
	stdout := cmd.OutOrStdout()
	style := output.DetectStyle(stdout)
	lastChanged := pod.Report{Pods: pod.SelectLastChanged(application.Pods)}
	allEntries := []memberEntry{}
	var sections []string
	for _, member := range application.Pods {
		entries, err := o.agent.Client().ListHistory(cmd.Context(), member.Name)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			allEntries = append(allEntries, memberEntry{Pod: member.Name, HistoryEntry: entry})
		}
		heading := style.Colorize(output.Cyan, output.EscapeControlChars(string(member.Name)))
		if _, wasChanged := lastChanged.FindPod(member.Name); wasChanged {
			heading += " (updated by the last change)"
		}
		if len(entries) > 0 {
			sections = append(sections, heading+"\n"+renderHistory(style, entries))
		}
	}
	if o.asJSON {
		return printJSON(stdout, allEntries)
	}
	if len(sections) == 0 {
		printEmptyNotice(cmd, application.Name)
	}
	_, err := io.WriteString(stdout, strings.Join(sections, "\n"))
	return err
}
