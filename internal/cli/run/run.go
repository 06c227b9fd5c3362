// Package run implements "berth run", which builds a manifest from the flags of docker run or of gcloud's container
// commands, and deploys it.
//
// A flag has the syntax and the meaning that it has there, or is refused by name. The user's text reaches the container
// unchanged: it is quoted as YAML, and escaped against $(VAR) expansion.
package run

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/fleetcmd"
)

type options struct {
	docker   dockerFlags
	gcloud   gcloudFlags
	deployer fleetcmd.Deployer
	dryRun   bool
}

// NewCommand returns the run command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := &cobra.Command{
		Use:     "run [flags] IMAGE [ARG...]",
		GroupID: cmdutil.GroupFleet,
		Short:   "Deploy an image to VMs, with the flags of docker run",
		Long: `Build a manifest from the flags, and deploy it as 'berth apply' does. The flags
are those of 'docker run', and the --container-* flags of gcloud. Everything after
IMAGE goes to the container. Host paths are paths on the VM.

The pod is named by --name, or else after the image. Running the command again
with that name updates the pod. Unlike in Docker, --restart defaults to always.`,
		Example: `  berth run --instance web-1 --name web -p 80:80 nginx
  berth run --group api -p 80:8080 --secret-env DB_PASSWORD=db-password us-docker.pkg.dev/my-project/apps/api:1.4
  berth run --dry-run --name web -p 80:80 -v site:/usr/share/nginx/html nginx >web.yaml`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     cobra.NoFileCompletions,
		RunE:                  opts.runImage,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.Bool("help", false, "help for run") // Cobra's own flag would take -h, which is --hostname.
	flags.BoolVar(&opts.dryRun, "dry-run", false, "print the manifest and deploy nothing; needs no VM")
	opts.addFleetFlags(flags)
	opts.docker.addFlags(flags)
	opts.gcloud.addFlags(flags)
	flags.SetNormalizeFunc(normalizeFlagName)
	cmd.SetFlagErrorFunc(explainUnknownFlag)
	return cmd
}

// addFleetFlags renames the selector --label, so that a label from a docker run line cannot select VMs.
func (o *options) addFleetFlags(flags *pflag.FlagSet) {
	var fleetCommand cobra.Command
	o.deployer.AddFlags(&fleetCommand)
	fleetCommand.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "label" {
			flag.Name = "instance-label"
		}
		flags.AddFlag(flag)
	})
}

func (o *options) runImage(cmd *cobra.Command, args []string) error {
	if !o.dryRun && cmd.ArgsLenAtDash() != 0 && slices.Contains(args, "--dry-run") {
		return cmdutil.NewUsageError(errors.New(
			"--dry-run follows IMAGE, so it would be deployed as an argument; move it before IMAGE, or put -- before IMAGE to pass it on"))
	}
	// gcloud takes the VM's name before its flags. Here, that name would be deployed as IMAGE.
	if cmd.ArgsLenAtDash() != 0 && slices.ContainsFunc(args, isContainerImageFlag) {
		return cmdutil.NewUsageError(fmt.Errorf(
			"--container-image follows %q, which would be the IMAGE; name the VM with --instance, or put -- before IMAGE to pass the flag on",
			args[0]))
	}
	file, err := o.buildManifest(args)
	if err != nil {
		return cmdutil.NewUsageError(err)
	}
	if o.dryRun {
		cmdutil.PrintWarnings(cmd, file.Warnings...)
		_, err := io.WriteString(cmd.OutOrStdout(), file.Content)
		return err
	}
	return o.deployer.Deploy(cmd, file)
}

func isContainerImageFlag(arg string) bool {
	name, _, _ := strings.Cut(arg, "=")
	return name == "--container-image"
}

// buildManifest returns the manifest for the flags and args, after the agent's parser has accepted it.
func (o *options) buildManifest(args []string) (cmdutil.ManifestFile, error) {
	usesOnlyGcloudFlags := o.gcloud.image != "" && !o.docker.hasChangedFlag()
	builder := newPodBuilder(usesOnlyGcloudFlags)
	if err := o.applyFlags(builder, args); err != nil {
		return cmdutil.ManifestFile{}, err
	}
	content, err := builder.encodeManifest()
	if err != nil {
		return cmdutil.ManifestFile{}, err
	}
	file, err := cmdutil.ParseManifest("the manifest for these flags", "", content)
	file.Warnings = append(builder.warnings, file.Warnings...)
	return file, err
}

func (o *options) applyFlags(builder *podBuilder, args []string) error {
	image := o.gcloud.image
	switch {
	case image == "" && len(args) == 0:
		return errors.New("missing IMAGE")
	case image != "" && len(args) > 0:
		return errors.New("--container-image cannot be combined with IMAGE or ARG; pass each argument with --container-arg")
	case image == "":
		image = args[0]
		builder.appendArgs(args[1:])
	}
	if err := builder.setImageAndName(image, o.docker.name); err != nil {
		return err
	}
	if err := errors.Join(o.docker.applyTo(builder), o.gcloud.applyTo(builder)); err != nil {
		return err
	}
	// gcloud's containers use the VM's network.
	if o.gcloud.image != "" && !builder.isDeclaration && o.docker.network.mode == "" && len(o.docker.network.published) == 0 {
		builder.spec.HostNetwork = true
		if len(builder.container.Ports) == 0 {
			builder.addWarning("the container uses the VM's network, and only ports given with --expose are opened in the VM's own firewall")
		}
	}
	return nil
}
