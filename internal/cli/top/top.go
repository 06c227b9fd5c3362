// Package top implements "berth top", which shows the CPU, memory, network and disk use of each container.
package top

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

// minInterval is one scheduler period. A shorter interval would make the CPU figures meaningless.
const minInterval = 100 * time.Millisecond

type options struct {
	agent    cmdutil.LocalAgent
	asJSON   bool
	once     bool
	interval time.Duration
	order    sortOrder
}

// NewCommand returns the top command.
func NewCommand() *cobra.Command {
	opts := options{order: orderMemory}
	cmd := opts.agent.ConfigureCommand(&cobra.Command{
		Use:        "top [POD]",
		SuggestFor: []string{"stats"},
		Short:      "Show the CPU, memory, network and disk use of each container",
		Long: `Show the CPU, memory, network and disk use of each container on this VM, or of
one pod or application. CPU is in cores, and network and disk are in bytes per
second. Memory excludes the inactive page cache.

On a terminal the table is updated until you press q; c, m and n sort it by CPU,
memory and name. Otherwise it is printed once, after one interval.`,
		Example: `  berth top
  berth top shop --sort cpu --interval 5s
  berth top web --json | jq '.pods[].containers[] | {name, memoryBytes}'`,
		Args:              cobra.MatchAll(cmdutil.PodArgs(0, 1), opts.validateInterval),
		ValidArgsFunction: opts.agent.CompleteSubjects(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return opts.printUsage(cmd, cmdutil.GetOptionalPod(args))
		},
	})
	cmd.Flags().BoolVar(&opts.asJSON, "json", false, "print one measurement as JSON")
	cmd.Flags().BoolVar(&opts.once, "once", false, "print one table, also on a terminal")
	cmd.Flags().DurationVar(&opts.interval, "interval", time.Second, "measure rates over this `DURATION`")
	cmd.Flags().Var(&opts.order, "sort", "sort by `KEY`: cpu, memory or name")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions(listSortOrders(), cobra.ShellCompDirectiveNoFileComp)))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("interval", cobra.NoFileCompletions))
	return cmd
}

func (o *options) validateInterval(*cobra.Command, []string) error {
	if o.interval < minInterval {
		return fmt.Errorf("--interval is %v, and must be at least %v", o.interval, minInterval)
	}
	return nil
}

func (o *options) printUsage(cmd *cobra.Command, name pod.Name) error {
	ctx, stdout := cmd.Context(), cmd.OutOrStdout()
	meter := &rateMeter{client: o.agent.Client(), name: name, interval: o.interval}
	if err := meter.takeSample(ctx); err != nil {
		return err
	}
	style := output.DetectStyle(stdout)
	if style.SupportsANSI && !o.asJSON && !o.once {
		view := &liveView{terminal: stdout.(*os.File), renderer: renderer{style: style, name: name, order: o.order}}
		return cmdutil.IgnoreInterrupt(ctx, view.showRates(ctx, meter))
	}
	rates, err := meter.measureRates(ctx)
	if err != nil {
		return err
	}
	if o.asJSON {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(rates)
	}
	cmdutil.PrintWarnings(cmd, rates.Warnings...)
	_, err = io.WriteString(stdout, renderer{style: style, name: name, order: o.order}.renderRates(rates))
	return err
}

// rateMeter takes one sample per interval.
type rateMeter struct {
	client   control.Client
	name     pod.Name
	interval time.Duration
	// sample is the result of the request at requestedAt. It is nil if that failed.
	sample      *usageapi.Sample
	requestedAt time.Time
}

func (m *rateMeter) takeSample(ctx context.Context) error {
	m.requestedAt = time.Now()
	m.sample = nil
	sample, err := m.client.SampleUsage(ctx, m.name)
	if err == nil {
		m.sample = &sample
	}
	return err
}

// measureRates waits for the end of the interval, and returns the usage in it. After a failed sample it needs two intervals.
func (m *rateMeter) measureRates(ctx context.Context) (usageapi.Rates, error) {
	for {
		previous := m.sample
		syncutil.Sleep(ctx, m.interval-time.Since(m.requestedAt))
		if err := m.takeSample(ctx); err != nil {
			return usageapi.Rates{}, err
		}
		if previous != nil {
			return usageapi.ComputeRates(*previous, *m.sample), nil
		}
	}
}
