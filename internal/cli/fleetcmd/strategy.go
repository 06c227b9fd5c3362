package fleetcmd

import (
	"maps"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/volume"
)

// formatStrategy returns the lines that state whether an update to spec overlaps, and whether a failed one is rolled back.
// imageConfigs has the configs that are known, by the image reference in spec.
func formatStrategy(spec pod.Spec, imageConfigs map[string]v1.Config) []string {
	revision := &lifecycle.Revision{Spec: spec}
	needsCaveat := false
	for _, container := range spec.Containers {
		config, isKnown := imageConfigs[container.Image]
		needsCaveat = needsCaveat || container.Image != "" && (!isKnown || config.Healthcheck != nil)
		paths := volume.FilterUncoveredPaths(slices.Collect(maps.Keys(config.Volumes)), container.Mounts)
		revision.ImageVolumes = append(revision.ImageVolumes, paths...)
	}
	slices.Sort(revision.ImageVolumes)
	revision.ImageVolumes = slices.Compact(revision.ImageVolumes)
	revision.HasImageVolumes = len(revision.ImageVolumes) > 0

	lines := output.FormatStrategy(cmdutil.DescribeStrategy(*revision))
	if needsCaveat && !spec.Job {
		lines = append(lines, output.StrategyCaveat)
	}
	return lines
}
