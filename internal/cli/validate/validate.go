// Package validate implements "berth validate", which checks a manifest without an agent or a network.
package validate

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"berth/internal/cfg"
	"berth/internal/cli/cmdutil"
	"berth/internal/metadata"
	"berth/internal/pod"
)

type options struct {
	asJSON     bool
	key        string
	configPath string
	project    cmdutil.ProjectFlags
}

// NewCommand returns the validate command.
func NewCommand() *cobra.Command {
	var opts options
	cmd := &cobra.Command{
		Use:     "validate [--json] [--key KEY] [--config FILE] FILE",
		GroupID: cmdutil.GroupManifest,
		Short:   "Validate a manifest offline",
		Long: `Parse a manifest as the agent does, and list its errors and warnings. State
whether an update will overlap and whether a failed one will be rolled back, and if
not, which field prevents it. If FILE is -, read standard input.

Without --key, a file with spec and no kind is a konlet declaration, and any other
file is a Compose file, Kubernetes documents or a p2 manifest. A Compose file is
read with its .env and other neighbors, as in 'berth apply'. Images, secrets,
disks and signatures are checked only on the VM.`,
		Example: `  berth validate web.yaml
  berth validate compose.yaml --profile backup
  helm template shop | berth validate -
  berth validate --json --key berth-container-declaration app.yaml`,
		Args:                  opts.project.AcceptFiles(1),
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return opts.validateFile(cmd, opts.project.SelectPaths(args)[0])
		},
	}
	cmd.Flags().BoolVar(&opts.asJSON, "json", false, "print each container's argv and env, the warnings and the update strategy as JSON")
	cmd.Flags().StringVar(&opts.key, "key", "", "the metadata `KEY` of the manifest")
	cmd.Flags().StringVar(&opts.configPath, "config", "", "the VM's config `FILE`, which may allow plain HTTP")
	opts.project.AddFlags(cmd)
	return cmd
}

func (o *options) validateFile(cmd *cobra.Command, path string) error {
	file, err := o.project.Load(cmd.InOrStdin(), path, o.key)
	if err != nil {
		return err
	}
	file.PrintMergedFiles(cmd)
	config := cfg.Default()
	hasVMConfig := o.configPath != ""
	if hasVMConfig {
		config, err = cfg.Load(o.configPath)
		if err != nil {
			return err
		}
	}
	var containers []pod.Container
	for _, spec := range file.ListSpecs() {
		containers = append(containers, spec.Containers...)
	}
	transportWarnings, err := checkArtifactTransport(containers, config, hasVMConfig)
	if err != nil {
		return file.NewValidationError(err)
	}
	file.Warnings = append(file.Warnings, transportWarnings...)
	if len(file.Content) > metadata.MaxValueBytes {
		file.Warnings = append(file.Warnings,
			fmt.Sprintf("a metadata value is limited to %d KiB, so only Consul can deliver this manifest", metadata.MaxValueBytes>>10))
	}

	if o.asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if len(file.Members) > 0 {
			return encoder.Encode(summarizeApplication(file))
		}
		return encoder.Encode(summarizeManifest(file.Result))
	}
	cmdutil.PrintWarnings(cmd, file.Warnings...)
	details := formatApplication(file)
	if len(file.Members) == 0 {
		details = formatStrategy(file.Spec)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is valid\n%s", file.DisplayName, details)
	return err
}
