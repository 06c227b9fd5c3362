package launcher

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/artifact"
	"berth/internal/resource/image"
)

// SupersededError is the cause with which to cancel PrepareRevision when a newer manifest arrives.
type SupersededError struct {
	// NewSpec is nil if the newer manifest was rejected or deleted.
	NewSpec *pod.Spec
}

func (SupersededError) Error() string { return "superseded by a newer manifest" }

// Request is the input and output of the steps that fetch and prepare a revision.
type Request struct {
	Pod pod.Name
	// Revision has no Digests while a new revision is being fetched.
	Revision *lifecycle.Revision
	// Current is the revision that a new one would replace, or nil.
	Current  *lifecycle.Revision
	Progress Progress
	Contents Contents
	// Warnings appear in the pod's status. Only one Fetcher may append to them.
	Warnings []string
}

// Contents are the images and artifacts of a revision, by container name. They cannot be pruned until Release.
type Contents struct {
	Images    map[string]*image.Image
	Artifacts map[string]artifact.Installation
}

// Release allows the contents to be pruned.
func (c Contents) Release() {
	for _, img := range c.Images {
		img.Release()
	}
	for _, installation := range c.Artifacts {
		installation.Release()
	}
}

// ListImageVolumes returns the VOLUME paths of a container's image, except those that a tmpfs replaces.
func (c Contents) ListImageVolumes(container *pod.Container) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(c.Images[container.Name].Config.Volumes)), container.IsOnTmpfs)
}

// FetchContents returns the contents that revision names by digest. It needs the network only for content that has been
// deleted. The caller must release the result.
func (l *Launcher) FetchContents(ctx context.Context, name pod.Name, revision *lifecycle.Revision) (Contents, error) {
	request := &Request{Pod: name, Revision: revision, Progress: noopProgress{}}
	err := l.runFetchers(ctx, request)
	return request.Contents, err
}

// runFetchers fills request.Contents. After an error, it has released them.
func (l *Launcher) runFetchers(ctx context.Context, request *Request) error {
	group, groupCtx := errgroup.WithContext(ctx)
	for step, fetcher := range selectSteps[Fetcher](l.iterateSteps()) {
		if step.AppliesTo(request.Revision) {
			group.Go(func() error {
				return trackStep(groupCtx, step, func() error { return fetcher.FetchContents(groupCtx, request) })
			})
		}
	}
	err := cmp.Or(group.Wait(), ctx.Err())
	if err != nil {
		request.Contents.Release()
	}
	return err
}

// FetchEach calls fetch concurrently for each container of spec that is selected, and returns the results by container
// name. The first error cancels the other calls. The successful results are returned with it, to be released.
func FetchEach[T any](
	ctx context.Context, spec *pod.Spec, isSelected func(pod.Container) bool, fetch func(context.Context, *pod.Container) (T, error),
) (map[string]T, error) {
	var mu sync.Mutex
	results := map[string]T{}
	group, ctx := errgroup.WithContext(ctx)
	for i := range spec.Containers {
		container := &spec.Containers[i]
		if !isSelected(*container) {
			continue
		}
		group.Go(func() error {
			result, err := fetch(ctx, container)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			results[container.Name] = result
			return nil
		})
	}
	return results, group.Wait()
}

// HasImage reports whether container runs from an image.
func HasImage(container pod.Container) bool { return container.Artifact == nil }

// HasArtifact reports whether container runs from an artifact.
func HasArtifact(container pod.Container) bool { return container.Artifact != nil }

type noopProgress struct{}

func (noopProgress) SetMessage(string)                  {}
func (noopProgress) SetDownloaded(string, int64, int64) {}
