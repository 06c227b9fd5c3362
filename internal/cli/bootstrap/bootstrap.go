// Package bootstrap implements the command that publishes Berth's packages to Cloud Storage and sets VMs up to install them.
package bootstrap

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/fleetcmd"
	"berth/internal/fleet/gce"
	"berth/packaging"
)

// options contains the command's flags.
type options struct {
	instances                       fleetcmd.InstanceFlags
	bucketName, packageDir, version string
	grants, dryRun                  bool
	newVM                           newVMOptions
}

// NewCommand returns the bootstrap command.
func NewCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:     "bootstrap --bucket BUCKET",
		GroupID: cmdutil.GroupFleet,
		Short:   "Publish Berth's packages, and set VMs up to install them",
		Long: `Upload the packages from 'make packages' to a bucket under their checksum, check
that the VMs' service accounts can read them, and add Berth's installer to the
VMs' metadata. A VM's or the project's own startup script keeps running. No VM is
restarted: the output names those that need a reboot.

With no selector, print the gcloud flags for a new VM. Run the command again with
newer packages to upgrade.`,
		Example: `  berth bootstrap --bucket my-bucket --instance web-1
  berth bootstrap --bucket my-bucket --group web --region europe-west1 --grant
  gcloud compute instances create web-1 $(berth bootstrap --bucket my-bucket)`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.validateFlags(cmd); err != nil {
				return cmdutil.NewUsageError(err)
			}
			return o.runBootstrap(cmd)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.bucketName, "bucket", "", "the Cloud Storage `BUCKET` for the packages")
	flags.StringVar(&o.packageDir, "packages", "dist", "the `DIRECTORY` that contains the packages")
	flags.StringVar(&o.version, "version", "", "publish the packages of this `VERSION` (default: this program's, or the only one)")
	flags.BoolVar(&o.grants, "grant", false, "give "+gce.ViewerRole+" on the bucket to each account that is not known to have access")
	flags.BoolVar(&o.dryRun, "dry-run", false, "run the checks and print the plan, without changing the bucket or a VM")
	o.newVM.addFlags(cmd)
	o.instances.AddFlags(cmd)
	o.instances.AddPermissionCheckFlag(cmd)
	_ = cmd.MarkFlagRequired("bucket") // the flag exists
	return cmd
}

var emailPattern = regexp.MustCompile(`^[\w.-]+@[\w.-]+$`)

func (o *options) validateFlags(cmd *cobra.Command) (err error) {
	if o.bucketName, err = gce.ParseBucketName(o.bucketName); err != nil {
		return err
	}
	isChanged := cmd.Flags().Changed
	switch methodCount := o.instances.CountMethods(); {
	case methodCount > 1, methodCount == 0 && slices.ContainsFunc([]string{"instance", "label", "group"}, isChanged):
		return errors.New("choose the VMs with one of --instance, --label and --group")
	case methodCount == 0 && isChanged("region"):
		return errors.New("--region needs --instance, --label or --group")
	case methodCount == 1 && slices.ContainsFunc([]string{"service-account", "startup-script", "windows", "console"}, isChanged):
		return errors.New("--service-account, --startup-script, --windows and --console apply only to a new VM, which has no selector")
	case isChanged("service-account") && !emailPattern.MatchString(o.newVM.serviceAccount):
		return fmt.Errorf("--service-account: expected an email address, got %q", o.newVM.serviceAccount)
	}
	return o.instances.ResolveSelector(cmd)
}

// session is one run of the command.
type session struct {
	*options
	cmd     *cobra.Command
	client  *gce.Client
	bucket  *gce.Bucket
	release release
}

func (o *options) runBootstrap(cmd *cobra.Command) (err error) {
	s := &session{options: o, cmd: cmd}
	if s.release, err = loadRelease(o.packageDir, o.version); err != nil {
		return err
	}
	if s.client, err = gce.Connect(cmd.Context(), o.instances.Project); err != nil {
		return err
	}
	if s.bucket, err = s.client.OpenBucket(cmd.Context(), o.bucketName); err != nil {
		return err
	}
	if o.instances.CountMethods() == 0 {
		return s.prepareNewVM()
	}
	return s.setUpInstances()
}

func (s *session) getPackageURL() string {
	return packaging.FormatPackageURL(s.bucketName, s.release.indexSum)
}
