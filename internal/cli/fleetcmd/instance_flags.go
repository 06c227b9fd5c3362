package fleetcmd

import (
	"path"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/fleet/gce"
)

// InstanceFlags contains the flags that select Compute Engine instances.
type InstanceFlags struct {
	Selector gce.Selector
	// Project is empty unless --project is set.
	Project string
}

// AddFlags adds all flags.
func (f *InstanceFlags) AddFlags(cmd *cobra.Command) {
	f.addNameFlags(cmd)
	f.addFleetFlags(cmd)
}

func (f *InstanceFlags) addNameFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.Selector.Instances, "instance", nil, "select the VM with this `NAME`; may be repeated")
	flags.StringVar(&f.Selector.Zone, "zone", "", "search only this `ZONE`")
	flags.StringVar(&f.Project, "project", "", "the VMs' `PROJECT` (default: that of the environment, the credentials or gcloud)")
}

func (f *InstanceFlags) addFleetFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringToStringVar(&f.Selector.Labels, "label", nil, "select the VMs with this `KEY=VALUE`; may be repeated, and all must match")
	flags.StringVar(&f.Selector.Group, "group", "", "select the VMs of the managed instance group with this `NAME`")
	flags.StringVar(&f.Selector.Region, "region", "", "search only this `REGION`")
	flags.Lookup("label").DefValue = ""
	cmd.MarkFlagsMutuallyExclusive("zone", "region")
}

// AddPermissionCheckFlag adds --no-permission-check to a command that can change a group.
func (f *InstanceFlags) AddPermissionCheckFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.Selector.SkipsPermissionCheck, "no-permission-check", false, "do not check IAM permissions before the first write")
}

// CountMethods returns how many of --instance, --label and --group are set.
func (f *InstanceFlags) CountMethods() int {
	count := 0
	for _, isUsed := range []bool{len(f.Selector.Instances) > 0, len(f.Selector.Labels) > 0, f.Selector.Group != ""} {
		if isUsed {
			count++
		}
	}
	return count
}

// ResolveSelector adds gcloud's zone and region to Selector if it needs them, and validates it.
func (f *InstanceFlags) ResolveSelector(cmd *cobra.Command) error {
	if f.Selector.Zone+f.Selector.Region == "" && len(f.Selector.Labels) == 0 {
		config, err := gce.LoadGcloudConfig()
		if err != nil {
			cmdutil.PrintWarnings(cmd, err.Error())
		}
		// gcloud also accepts the URL of a zone or a region.
		_, f.Selector.DefaultZone = path.Split(config.Zone)
		_, f.Selector.DefaultRegion = path.Split(config.Region)
	}
	return f.Selector.Validate()
}
