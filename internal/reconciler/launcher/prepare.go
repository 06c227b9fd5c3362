package launcher

import (
	"context"
	"slices"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/volume"
)

// PreparedRevision is a revision whose contents are stored on the host.
type PreparedRevision struct {
	Revision *lifecycle.Revision
	Warnings []string
	// Release allows the contents to be pruned. Call it when a record names the revision, or the revision is discarded.
	Release func()
}

// PrepareRevision fetches and verifies the contents that desired names. current is the revision that the result would
// replace, or nil.
func (l *Launcher) PrepareRevision(
	ctx context.Context, name pod.Name, desired lifecycle.Intent, current *lifecycle.Revision, progress Progress,
) (PreparedRevision, error) {
	if err := validatePlatformSupport(desired.Spec); err != nil {
		return PreparedRevision{}, err
	}
	revision := &lifecycle.Revision{Declaration: desired.Declaration, IntentHash: desired.Hash, Spec: *desired.Spec}
	request := &Request{Pod: name, Revision: revision, Current: current, Progress: progress}

	err := runPhase(ctx, l.iterateSteps(), revision, func(step PrepareObserver) error { return step.BeforeFetch(ctx, request) })
	if err != nil {
		return PreparedRevision{}, err
	}
	if err := l.runFetchers(ctx, request); err != nil {
		for _, observer := range selectSteps[PrepareObserver](l.iterateSteps()) {
			observer.OnFetchError(ctx, request, err)
		}
		return PreparedRevision{}, err
	}
	recordContents(revision, request.Contents)
	recordHealthChecks(request)
	err = runPhase(ctx, l.iterateSteps(), revision, func(step RevisionPreparer) error { return step.PrepareRevision(ctx, request) })
	if err != nil {
		request.Contents.Release()
		return PreparedRevision{}, err
	}
	return PreparedRevision{Revision: revision, Warnings: request.Warnings, Release: request.Contents.Release}, nil
}

// recordContents sets the Digests, ImageVolumes and HasImageVolumes of revision.
func recordContents(revision *lifecycle.Revision, contents Contents) {
	revision.Digests = map[string]string{}
	for _, container := range revision.Spec.Containers {
		if HasArtifact(container) {
			revision.Digests[container.Name] = contents.Artifacts[container.Name].Digest
			continue
		}
		revision.Digests[container.Name] = contents.Images[container.Name].Digest
		paths := volume.FilterUncoveredPaths(contents.ListImageVolumes(&container), container.Mounts)
		revision.ImageVolumes = append(revision.ImageVolumes, paths...)
	}
	slices.Sort(revision.ImageVolumes)
	revision.ImageVolumes = slices.Compact(revision.ImageVolumes)
	revision.HasImageVolumes = len(revision.ImageVolumes) > 0
}
