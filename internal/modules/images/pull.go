package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/image"
	"berth/internal/resource/secret"
)

// supersededPullTimeout is how long a pull continues after its manifest is superseded by one with the same image, so
// that the new manifest's pull can join it.
const supersededPullTimeout = 5 * time.Second

var _ launcher.Fetcher = (*Module)(nil)

// AppliesTo reports whether revision has a container with an image.
func (m *Module) AppliesTo(revision *lifecycle.Revision) bool {
	return slices.ContainsFunc(revision.Spec.Containers, launcher.HasImage)
}

// FetchContents pulls the images of a revision concurrently.
func (m *Module) FetchContents(ctx context.Context, request *launcher.Request) (err error) {
	revision := request.Revision
	var pullSecrets *secret.Set
	if len(revision.Spec.PullSecrets) > 0 && m.needsRegistry(revision) {
		if pullSecrets, err = m.deps.FetchPullSecrets(ctx, revision.Spec.PullSecrets); err != nil {
			return err
		}
	}
	request.Contents.Images, err = launcher.FetchEach(ctx, &revision.Spec, launcher.HasImage,
		func(ctx context.Context, container *pod.Container) (*image.Image, error) {
			return m.pullImage(ctx, image.PullRequest{
				Ref: container.Image, Policy: selectPullPolicy(&revision.Spec, container), Digest: revision.Digests[container.Name],
				Platform: container.Platform, DockerConfigs: pullSecrets.DockerConfigs(),
				OnProgress: func(downloadedBytes, totalBytes int64) {
					request.Progress.SetDownloaded(container.Image, downloadedBytes, totalBytes)
				},
			})
		})
	if err == nil {
		err = m.handleUnresolvedTags(request)
	} else if errors.Is(err, image.ErrLoginRequired) {
		err = fmt.Errorf("%w; %s", err, m.describeLogins(&revision.Spec))
	}
	return pod.WithReason(launcher.RedactError(err, pullSecrets), pod.ReasonImagePullFailed)
}

// Preload stores the images of request durably, and returns the digest of each.
func (m *Module) Preload(ctx context.Context, request control.PullRequest) (digests []string, err error) {
	var pullSecrets *secret.Set
	if len(request.PullSecrets) > 0 {
		if pullSecrets, err = m.deps.FetchPullSecrets(ctx, request.PullSecrets); err != nil {
			return nil, err
		}
	}
	err = m.Track(func() (err error) {
		digests, err = m.store.Preload(ctx, request.Images, pullSecrets.DockerConfigs())
		return launcher.RedactError(err, pullSecrets)
	})
	return digests, err
}

// describeLogins says how the pod can be given a registry login.
func (m *Module) describeLogins(spec *pod.Spec) string {
	if spec.Compat.EmulatesDocker() || spec.Compat.Compose {
		return "store one in " + m.dockerConfigPath + " with docker login, or copy the image to Artifact Registry, where the VM's account is used"
	}
	return "add imagePullSecrets for that registry"
}

// selectPullPolicy overrides IfNotPresent for a tag that berth/auto-update follows, because its stored image may be outdated.
func selectPullPolicy(spec *pod.Spec, container *pod.Container) pod.PullPolicy {
	if spec.FollowsTag(container) {
		return pod.PullAlways
	}
	return container.PullPolicy
}

// needsRegistry reports whether revision has an image that has no digest yet or is not stored.
func (m *Module) needsRegistry(revision *lifecycle.Revision) bool {
	return revision.Digests == nil || slices.ContainsFunc(revision.Spec.Containers, func(container pod.Container) bool {
		if !launcher.HasImage(container) {
			return false
		}
		img, err := m.store.Get(revision.Digests[container.Name])
		if err == nil {
			img.Release()
		}
		return errors.Is(err, image.ErrNotStored)
	})
}

func (m *Module) pullImage(ctx context.Context, request image.PullRequest) (*image.Image, error) {
	pullCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		superseded, _ := errors.AsType[launcher.SupersededError](context.Cause(ctx))
		if superseded.NewSpec != nil && findContainerByImage(superseded.NewSpec, request.Ref) != nil {
			time.AfterFunc(supersededPullTimeout, cancel)
		} else {
			cancel()
		}
	})()
	return m.store.Pull(pullCtx, request)
}

// handleUnresolvedTags adds a warning for each tag that the registry could not resolve. If the current revision has the
// same tag, it selects that revision's image: the store's last resolution may be older, and an outage must not downgrade
// a pod.
func (m *Module) handleUnresolvedTags(request *launcher.Request) error {
	for _, container := range request.Revision.Spec.Containers {
		cached := request.Contents.Images[container.Name]
		if cached == nil || cached.ResolveError == nil {
			continue
		}
		request.Warnings = append(request.Warnings, fmt.Sprintf("using the stored image for %s: %v", container.Image, cached.ResolveError))
		if request.Current == nil {
			continue
		}
		running := findContainerByImage(&request.Current.Spec, container.Image)
		if running == nil {
			continue
		}
		img, err := m.store.Get(request.Current.Digests[running.Name])
		if err != nil {
			return cached.ResolveError
		}
		cached.Release()
		request.Contents.Images[container.Name] = img
	}
	return nil
}

func findContainerByImage(spec *pod.Spec, ref string) *pod.Container {
	index := slices.IndexFunc(spec.Containers, func(container pod.Container) bool { return container.Image == ref })
	if index < 0 {
		return nil
	}
	return &spec.Containers[index]
}
