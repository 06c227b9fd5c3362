package images

import (
	"context"

	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/image"
	"berth/internal/resource/secret"
)

// AcquireStoredImage returns the stored image with digest. The caller must release it.
func (m *Module) AcquireStoredImage(digest string) (*image.Image, error) { return m.store.Get(digest) }

// AcquireImage returns the image reference, and pulls it unless it is stored. The caller must release it. A failure is not counted
// against the module, because reference is a user's input.
func (m *Module) AcquireImage(ctx context.Context, reference string, pullSecrets []pod.SecretRef) (*image.Image, error) {
	var secrets *secret.Set
	if len(pullSecrets) > 0 {
		// An unreadable secret may be the fault that is being debugged, and most debug images need none.
		secrets, _ = m.deps.FetchPullSecrets(ctx, pullSecrets)
	}
	img, err := m.store.Pull(ctx, image.PullRequest{Ref: reference, Policy: pod.PullIfNotPresent, DockerConfigs: secrets.DockerConfigs()})
	return img, launcher.RedactError(err, secrets)
}
