package fleetcmd

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/cli/status"
	"berth/internal/fleet"
	"berth/internal/pod"
)

// ExtendStatusCommand adds the fleet flags to cmd, the local status command, and returns cmd. If any of those flags is set,
// the command shows the selected nodes instead of this VM.
func ExtendStatusCommand(cmd *cobra.Command) *cobra.Command {
	var (
		flags rolloutFlags
		wait  bool
	)
	flags.addSelectorFlags(cmd)
	cmd.Flags().BoolVar(&wait, "wait", false, "with a fleet: wait for every node's result, and fail on a rejection or a rollback")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "maximum time for --wait"+defaultTimeoutHelp)
	cmd.Example += `
  berth status --label role=web
  berth status web --group web --region europe-west1 --wait`

	runLocal := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !hasFleetFlag(cmd, "wait", "timeout") {
			return runLocal(cmd, args)
		}
		if cmd.Flags().Changed("watch") || cmd.Flags().Changed("state-dir") {
			return cmdutil.NewUsageError(errors.New("--watch and --state-dir apply only to this VM, not to a fleet"))
		}
		if cmd.Flags().Changed("modules") {
			return cmdutil.NewUsageError(errors.New("--modules applies only to this VM, not to a fleet"))
		}
		if err := flags.validateFlags(cmd); err != nil {
			return err
		}
		return printFleetStatus(cmd, &flags, cmdutil.GetOptionalPod(args), wait)
	}
	return cmd
}

// printFleetStatus prints the status of the pod name, or of all pods if name is empty, on the selected nodes.
func printFleetStatus(cmd *cobra.Command, flags *rolloutFlags, name pod.Name, wait bool) error {
	ctx := cmd.Context()
	backend, err := flags.openBackend(ctx, string(name))
	if err != nil {
		return err
	}
	nodes, err := listNodes(ctx, cmd, backend)
	if err != nil {
		return err
	}
	var result fleet.Result
	if wait {
		result, err = waitForNodes(cmd, backend, nodes, name, flags.timeout)
		if err != nil {
			return err
		}
		nodes, err = backend.ListNodes(ctx)
		if err != nil {
			return err
		}
	}
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		err = printNodesJSON(cmd.OutOrStdout(), nodes, name)
	} else {
		err = printNodesTable(cmd.OutOrStdout(), nodes, name)
	}
	return cmp.Or(err, collectNodeFailures("not every pod runs its desired revision:", result))
}

func waitForNodes(
	cmd *cobra.Command, backend fleet.Backend, nodes []fleet.Node, name pod.Name, timeout time.Duration,
) (fleet.Result, error) {
	var nodeNames []string
	var nodePointers []*fleet.Node
	for i := range nodes {
		nodeNames = append(nodeNames, nodes[i].Name)
		nodePointers = append(nodePointers, &nodes[i])
	}
	timeout = cmp.Or(timeout, computeNodeTimeout(parseSpecs(listDeclaredTargets(nodePointers, name))))
	progress := newProgressPrinter(cmd.ErrOrStderr(), nodeNames)
	progress.showPodName = name == ""
	result, err := fleet.WaitForPods(cmd.Context(), backend, nodes, name, fleet.Options{Timeout: timeout, OnProgress: progress.printEvent})
	if errors.Is(err, fleet.ErrNoPods) {
		err = cmdutil.NewExitError(cmdutil.ExitPodNotFound, err)
	}
	return result, err
}

// nodeStatus is one element of "nodes" in the output of --json.
type nodeStatus struct {
	Name              string       `json:"name"`
	Time              time.Time    `json:"time,omitzero"`
	UnavailableReason string       `json:"silence,omitempty"`
	Pods              []pod.Status `json:"pods"`
}

func printNodesJSON(stdout io.Writer, nodes []fleet.Node, name pod.Name) error {
	statuses := []nodeStatus{}
	for i := range nodes {
		report := nodes[i].Report
		statuses = append(statuses, nodeStatus{
			Name:              nodes[i].Name,
			Time:              report.Time,
			UnavailableReason: report.UnavailableReason,
			Pods:              append([]pod.Status{}, status.FilterReport(pod.Report{Pods: report.Pods}, name).Pods...),
		})
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(map[string][]nodeStatus{"nodes": statuses})
}

// printNodesTable prints one row per node and pod, and at least one row per node. podFilter is empty to include all pods.
func printNodesTable(stdout io.Writer, nodes []fleet.Node, podFilter pod.Name) error {
	table := output.NewTable(output.DetectStyle(stdout), "NODE", "POD", "PHASE", "READY", "UPDATE", "REVISION", "WANTED", "MESSAGE")
	for i := range nodes {
		names := nodes[i].ListPods()
		if podFilter != "" {
			names = slices.DeleteFunc(names, func(name pod.Name) bool {
				podStatus, _ := nodes[i].Report.FindPod(name)
				return name != podFilter && podStatus.Application != podFilter
			})
		}
		if len(names) == 0 {
			names = []pod.Name{podFilter}
		}
		for _, name := range names {
			table.AddRow(formatNodeRow(&nodes[i], name)...)
		}
	}
	_, err := io.WriteString(stdout, table.Render())
	return err
}

func formatNodeRow(node *fleet.Node, name pod.Name) []output.Cell {
	podStatus, isReported := node.Report.FindPod(name)
	desiredHash := podStatus.IntentHash
	unreportedMessage := fleet.StateNoPod
	if target, isDeclared := fleet.FindDeclaredTarget(node, name); isDeclared {
		desiredHash = target.Hash()
		unreportedMessage = "not reported yet"
	}
	row := []output.Cell{output.NewCell(node.Name), output.NewCell(cmp.Or(string(name), "-"))}
	if !isReported {
		unknown := output.NewCell("-")
		message := output.NewColorCell(cmp.Or(node.Report.UnavailableReason, unreportedMessage), output.Yellow)
		return append(row, unknown, unknown, unknown, unknown, status.FormatHash(desiredHash), message)
	}
	message, _, _ := strings.Cut(cmp.Or(podStatus.Message, podStatus.RestartError, podStatus.RollbackError), "\n")
	return append(row,
		status.FormatPhase(podStatus.Phase),
		status.FormatReadiness(podStatus),
		status.FormatUpdateState(podStatus.Update),
		status.FormatHash(podStatus.RevisionHash),
		status.FormatHash(desiredHash),
		output.NewCell(message),
	)
}
