// Package pull implements "berth pull", which stores the images of manifests without running them.
package pull

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
)

// NewCommand returns the pull command.
func NewCommand() *cobra.Command {
	var (
		agent   cmdutil.LocalAgent
		project cmdutil.ProjectFlags
	)
	cmd := agent.ConfigureCommand(&cobra.Command{
		Use:   "pull FILE...",
		Short: "Store the images of manifests, to preload a VM image",
		Long: `Download the images of each manifest into this machine's store, and sync them
to disk. No pod is started. A VM that is created from this disk then starts
those pods without a download. The agent need not be running.`,
		Example: "  sudo berth pull web.yaml db.yaml\n  sudo berth pull compose.yaml --profile backup",
		Args:    project.AcceptFiles(math.MaxInt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			var requests []control.PullRequest
			for _, path := range project.SelectPaths(paths) {
				file, err := project.Load(cmd.InOrStdin(), path, "")
				if err != nil {
					return err
				}
				file.PrintMergedFiles(cmd)
				fileRequests := buildRequests(cmd, file)
				if len(fileRequests) == 0 {
					return fmt.Errorf("%s has no image", file.DisplayName)
				}
				requests = append(requests, fileRequests...)
			}
			for _, request := range requests {
				if err := pullImages(cmd, &agent, request); err != nil {
					return err
				}
			}
			return nil
		},
	})
	project.AddFlags(cmd)
	return cmd
}

// buildRequests returns a request for each pod of file that has an image which no earlier pod has.
func buildRequests(cmd *cobra.Command, file cmdutil.ManifestFile) []control.PullRequest {
	var requests []control.PullRequest
	var images []string
	for _, spec := range file.ListSpecs() {
		request := control.PullRequest{PullSecrets: spec.PullSecrets}
		for _, container := range spec.Containers {
			if container.Image == "" {
				cmd.PrintErrf("%s: %s is an artifact, which is downloaded when the pod is deployed\n", file.DisplayName, container.Name)
			} else if !slices.Contains(images, container.Image) {
				images = append(images, container.Image)
				request.Images = append(request.Images, container.Image)
			}
		}
		if len(request.Images) > 0 {
			requests = append(requests, request)
		}
	}
	return requests
}

func pullImages(cmd *cobra.Command, agent *cmdutil.LocalAgent, request control.PullRequest) error {
	digests, err := agent.Client().Pull(cmd.Context(), request)
	if errors.Is(err, control.ErrAgentUnavailable) {
		digests, err = pullWithoutAgent(cmd.Context(), agent.StateDir, request)
	}
	if err != nil {
		return err
	}
	for i, digest := range digests {
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "Stored %s (%s)\n", output.EscapeControlChars(request.Images[i]), digest); err != nil {
			return err
		}
	}
	return nil
}
