package fleetcmd

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/spf13/cobra"

	"berth/internal/cli/cmdutil"
	"berth/internal/cli/output"
	"berth/internal/fleet/gce"
	"berth/internal/intent/manifest"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
)

func warnOfUnpinnedTags(cmd *cobra.Command, specs []pod.Spec) {
	isResolvedOnce := func(spec *pod.Spec, container *pod.Container) bool {
		return !hasDigest(container.Image) && !spec.FollowsTag(container)
	}
	for _, image := range listImages(specs, isResolvedOnce) {
		cmdutil.PrintWarnings(cmd, image+" is not pinned: a node that already has this manifest will not resolve the tag again")
	}
}

// pinImages returns the content of file with a digest appended to each image tag, except for images that are never pulled and
// tags that berth/auto-update follows. It adds the config of each pinned image to imageConfigs, if that can be read.
func pinImages(cmd *cobra.Command, file cmdutil.ManifestFile, imageConfigs map[string]v1.Config) (string, error) {
	ctx := cmd.Context()
	getToken := sync.OnceValues(func() (string, error) { return gce.FetchAccessToken(ctx) })
	clients := httpclient.NewFactory(httpclient.Options{GetToken: func(context.Context) (string, error) { return getToken() }})
	neverPulled := listImages(file.ListSpecs(), func(_ *pod.Spec, container *pod.Container) bool {
		return container.PullPolicy == pod.PullNever
	})
	return manifest.PinImages(file.Key, file.Content, func(image string) (string, error) {
		if slices.Contains(neverPulled, image) || hasDigest(image) {
			return image, nil
		}
		descriptor, err := resolveImage(ctx, clients, image)
		if err != nil {
			return "", fmt.Errorf("pin %s: %w\nIf only the nodes can reach the registry, specify the digest or use --no-pin", image, err)
		}
		// The config only refines the printed strategy, which has a caveat without it.
		if config, err := fetchImageConfig(descriptor); err == nil {
			imageConfigs[image] = config
		}
		digest := descriptor.Digest.String()
		cmd.PrintErrln("pinned", output.EscapeControlChars(image), "to", digest)
		return image + "@" + digest, nil
	})
}

// resolveImage returns the manifest or index that image refers to. It uses the user's Docker credentials
// or, for a Google registry without any, Application Default Credentials.
//
// It does not use the agent's resolver in resource/image, which runs no Docker credential helpers; workstations need them.
func resolveImage(ctx context.Context, clients *httpclient.Factory, image string) (*remote.Descriptor, error) {
	reference, err := name.ParseReference(image)
	if err != nil {
		return nil, err
	}
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, reference.Context())
	if err != nil {
		return nil, err
	}
	transport := clients.NewClient().Transport
	if authenticator == authn.Anonymous && httpclient.IsGoogleRegistry(reference.Context().RegistryStr()) {
		transport = clients.NewGoogleRegistryTransport()
	}
	return remote.Get(reference, remote.WithContext(ctx), remote.WithTransport(transport), remote.WithAuth(authenticator))
}

// fetchImageConfig returns the config of an image, or of the linux/amd64 image of an index.
func fetchImageConfig(descriptor *remote.Descriptor) (v1.Config, error) {
	image, err := descriptor.Image()
	if err != nil {
		return v1.Config{}, err
	}
	file, err := image.ConfigFile()
	if err != nil {
		return v1.Config{}, err
	}
	return file.Config, nil
}
