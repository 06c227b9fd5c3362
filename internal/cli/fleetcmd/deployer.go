package fleetcmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"berth/internal/cli/bundle"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/fleet"
	"berth/internal/metadata"
	"berth/internal/pod"
)

// Deployer deploys a manifest to the nodes that its flags select, and waits for the result.
type Deployer struct {
	rollout rolloutFlags
	key     string
	noPin   bool
	project cmdutil.ProjectFlags
	// signingKey is the value of --sign, and outputPath that of --output.
	signingKey, outputPath string
}

// AddFlags adds the fleet selectors, --timeout, --max-unavailable, --undo and --no-pin to a command that builds its own manifest.
func (d *Deployer) AddFlags(cmd *cobra.Command) {
	d.rollout.addSelectorFlags(cmd)
	d.rollout.AddPermissionCheckFlag(cmd)
	d.rollout.addTimeoutFlag(cmd)
	d.rollout.addMaxUnavailableFlag(cmd)
	d.rollout.addUndoFlag(cmd)
	d.addNoPinFlag(cmd)
}

func (d *Deployer) addFileFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&d.key, "key", "", "the metadata `KEY`, such as berth-pod-web (default: inferred from the manifest's name)")
	cmd.Flags().StringVar(&d.signingKey, "sign", "", "sign the value with gpg and this `KEY`, after pinning and embedding")
	d.addNoPinFlag(cmd)
	d.project.AddFlags(cmd)
}

func (d *Deployer) addNoPinFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&d.noPin, "no-pin", false, "do not pin image tags; each node resolves them")
}

// deployFile deploys the manifest that args, or else --file, names.
func (d *Deployer) deployFile(cmd *cobra.Command, args []string) error {
	if d.outputPath == "" {
		if err := d.rollout.validateFlags(cmd); err != nil {
			return err
		}
	}
	file, err := d.project.Load(cmd.InOrStdin(), d.project.SelectPaths(args)[0], d.key)
	if err != nil {
		return err
	}
	if err := file.RequireName(); err != nil {
		return err
	}
	if file.Signed && d.signingKey != "" {
		return cmdutil.NewUsageError(fmt.Errorf("%s is already signed, so --sign does not apply", file.DisplayName))
	}
	file.PrintMergedFiles(cmd)
	return d.runDeploy(cmd, file)
}

// Deploy validates the flags, prints the warnings and the update strategy of file, pins its image tags, and runs the rollout.
func (d *Deployer) Deploy(cmd *cobra.Command, file cmdutil.ManifestFile) error {
	if err := d.rollout.validateFlags(cmd); err != nil {
		return err
	}
	return d.runDeploy(cmd, file)
}

func (d *Deployer) runDeploy(cmd *cobra.Command, file cmdutil.ManifestFile) error {
	content, err := d.prepareContent(cmd, file)
	if err != nil {
		return err
	}
	if d.outputPath != "" {
		return d.writeValue(cmd, file, content)
	}
	return d.rollout.runRollout(cmd, file.Key, func(backend fleet.Backend, _ []fleet.Node) (fleet.Target, error) {
		value, err := d.completeValue(cmd, backend, file, content)
		return fleet.NewDeployTarget(file.Key, value).WithRetryToken(strconv.FormatUint(generateToken(), 10)), err
	}, rerunHint)
}

// prepareContent pins the image tags of file, unless --no-pin is set or file is signed, in which case pinning would invalidate
// the signature.
func (d *Deployer) prepareContent(cmd *cobra.Command, file cmdutil.ManifestFile) (content string, err error) {
	if d.rollout.usesConsul() && pod.ClassifyKey(file.Key).Kind == pod.KeyKindDeclaration {
		return "", errors.New("a konlet declaration is supported only in metadata: use --instance, or convert it to a Pod")
	}
	cmdutil.PrintWarnings(cmd, file.Warnings...)

	for _, spec := range file.ListSpecs() {
		for _, image := range spec.ListFollowedTags() {
			cmd.PrintErrf("not pinning %s: berth/auto-update makes each node resolve it every %v\n",
				output.EscapeControlChars(image), spec.Policy.AutoUpdateInterval)
		}
	}
	content = file.Content
	imageConfigs := map[string]v1.Config{}
	if file.Signed || d.noPin {
		warnOfUnpinnedTags(cmd, file.ListSpecs())
	} else if content, err = pinImages(cmd, file, imageConfigs); err != nil {
		return "", err
	}
	listLines := func(spec pod.Spec) []string { return formatStrategy(spec, imageConfigs) }
	lines := cmdutil.FormatMemberStrategies(file.Members, listLines)
	if len(file.Members) == 0 {
		lines = listLines(file.Spec)
	}
	cmd.PrintErrln(strings.Join(lines, "\n"))
	return content, nil
}

// completeValue returns the value of the key for content, the result of prepareContent. It stores the secrets that content refers
// to, and signs it. backend is nil if no node is selected.
func (d *Deployer) completeValue(cmd *cobra.Command, backend fleet.Backend, file cmdutil.ManifestFile, content string) (string, error) {
	if file.Bundle != nil && len(file.Bundle.Secrets) > 0 {
		versionNames, err := d.storeSecrets(cmd, backend, file.Bundle.Secrets)
		if err != nil {
			return "", err
		}
		content = bundle.BindSecrets(content, versionNames)
	}
	var err error
	if d.signingKey != "" && !d.rollout.dryRun {
		content, err = signValue(cmd, d.signingKey, content)
	}
	if file.Bundle != nil && file.Bundle.IsGenerated && len(content) > metadata.MaxValueBytes {
		return "", file.Bundle.NewSizeError(int64(len(content)), metadata.MaxValueBytes)
	}
	return content, err
}

// writeValue writes the value for content to the path of --output.
func (d *Deployer) writeValue(cmd *cobra.Command, file cmdutil.ManifestFile, content string) error {
	value, err := d.completeValue(cmd, nil, file, content)
	if err != nil {
		return err
	}
	if d.outputPath == "-" {
		_, err = io.WriteString(cmd.OutOrStdout(), value)
	} else {
		err = os.WriteFile(d.outputPath, []byte(value), 0o600)
	}
	if err == nil {
		cmd.PrintErrf("Wrote the value for the key %s. No node was changed.\n", file.Key)
	}
	return err
}
