package fleetcmd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet/gce"
	"berth/internal/fleet/remotelog"
)

// The periods that are searched without --since. tailPeriod applies with --tail, and is the default retention of Cloud Logging.
const (
	defaultPeriod = 24 * time.Hour
	tailPeriod    = 30 * 24 * time.Hour
)

// LogFlags contains the flags that make a command read the entries of Compute Engine instances from Cloud Logging.
type LogFlags struct {
	instances InstanceFlags
	// zonesByName has the first zone in which each instance name was seen.
	zonesByName map[string]string
}

// AddFlags adds the selectors. Those of Consul are hidden, and exist only to explain why they do not apply.
func (f *LogFlags) AddFlags(cmd *cobra.Command) {
	f.instances.AddFlags(cmd)
	flags := cmd.Flags()
	flags.StringSlice("node", nil, "")
	flags.Bool("consul", false, "")
	cobra.CheckErr(errors.Join(flags.MarkHidden("node"), flags.MarkHidden("consul")))
}

// IsSet reports whether the user has set one of the flags.
func (f *LogFlags) IsSet(cmd *cobra.Command) bool { return hasFleetFlag(cmd) }

// SelectsOneInstance reports whether the flags name exactly one instance.
func (f *LogFlags) SelectsOneInstance() bool { return len(f.instances.Selector.Instances) == 1 }

// FormatInstance returns the name of instance, with its zone if an earlier call had that name in another zone.
func (f *LogFlags) FormatInstance(instance remotelog.Instance) string {
	if f.zonesByName == nil {
		f.zonesByName = map[string]string{}
	}
	if zone, wasSeen := f.zonesByName[instance.Name]; wasSeen && zone != instance.Zone {
		return instance.Zone + "/" + instance.Name
	}
	f.zonesByName[instance.Name] = instance.Zone
	return instance.Name
}

func (f *LogFlags) validateFlags(cmd *cobra.Command) error {
	switch flags := cmd.Flags(); {
	case flags.Changed("node") || flags.Changed("consul"):
		return errors.New("only Compute Engine VMs send their logs to Cloud Logging: use --instance, --label or --group")
	case flags.Changed("state-dir"):
		return errors.New("--state-dir applies only to this VM, not to a fleet")
	case f.instances.CountMethods() != 1:
		return errors.New("choose the VMs with one of --instance, --label and --group")
	}
	return f.instances.ResolveSelector(cmd)
}

// ReadEntries passes the entries of the selected instances that match query to onEntries, oldest first. If follow is set, it
// continues until the command is interrupted.
func (f *LogFlags) ReadEntries(cmd *cobra.Command, query remotelog.Query, follow bool, onEntries func([]remotelog.Entry) error) error {
	if err := f.validateFlags(cmd); err != nil {
		return cmdutil.NewUsageError(err)
	}
	ctx := cmd.Context()
	client, err := gce.Connect(ctx, f.instances.Project)
	if err != nil {
		return err
	}
	reader, err := client.NewLogReader(ctx)
	if err != nil {
		return err
	}
	listSources := sync.OnceValues(func() ([]gce.LogSource, error) { return f.listSources(ctx, cmd, client) })
	if query.Instances, err = f.listInstances(listSources); err != nil {
		return err
	}
	query.Region = f.instances.Selector.Region
	if query.Since.IsZero() && query.Tail != nil {
		query.Since = time.Now().Add(-tailPeriod)
	} else if query.Since.IsZero() {
		query.Since = time.Now().Add(-defaultPeriod)
	}

	hasEntries := false
	reportEntries := func(entries []remotelog.Entry) error {
		hasEntries = true
		return onEntries(entries)
	}
	explainEmptyResult := func() {
		if hasEntries {
			return
		}
		if query.Tail == nil || *query.Tail > 0 {
			cmd.PrintErrf("Cloud Logging has no matching entry since %s.\n", query.Since.Local().Format(time.DateTime))
		}
		sources, err := listSources()
		if err == nil {
			err = client.CheckLogExport(ctx, sources...)
		}
		if err != nil && ctx.Err() == nil {
			cmdutil.PrintWarnings(cmd, err.Error())
		}
	}
	if follow {
		return cmdutil.IgnoreInterrupt(ctx, reader.Follow(ctx, query, reportEntries, explainEmptyResult))
	}
	if err := reader.Read(ctx, query, reportEntries); err != nil {
		return err
	}
	explainEmptyResult()
	return nil
}

// listInstances does not look up named instances, so they may have been deleted, and need no permission in Compute Engine.
func (f *LogFlags) listInstances(listSources func() ([]gce.LogSource, error)) (instances []remotelog.Instance, err error) {
	selector := f.instances.Selector
	for _, name := range selector.Instances {
		instances = append(instances, remotelog.Instance{Name: name, Zone: selector.Zone})
	}
	if len(instances) > 0 {
		return instances, nil
	}
	sources, err := listSources()
	for _, source := range sources {
		instances = append(instances, source.Instance)
	}
	return instances, err
}

func (f *LogFlags) listSources(ctx context.Context, cmd *cobra.Command, client *gce.Client) ([]gce.LogSource, error) {
	sources, warnings, err := client.ListLogSources(ctx, f.instances.Selector)
	cmdutil.PrintWarnings(cmd, warnings...)
	switch group := f.instances.Selector.Group; {
	case err != nil || len(sources) > 0:
		return sources, err
	case group != "":
		return nil, fmt.Errorf("group %s has no VMs; --instance NAME also reads the logs of a deleted VM", group)
	}
	return nil, errors.New("no instance has those labels")
}
