package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
)

// documentTimeout limits manifest and config downloads, which a slow registry could otherwise prolong indefinitely.
const documentTimeout = 2 * time.Minute

// PullRequest specifies an image to pull.
type PullRequest struct {
	Ref    string
	Policy pod.PullPolicy
	// Digest, if set, selects the exact image. Ref then only provides the repository to download it from.
	Digest string
	// Platform, if set, must be one that this machine runs without emulation.
	Platform string
	// DockerConfigs holds the contents of Docker config files from imagePullSecrets.
	DockerConfigs [][]byte
	// OnProgress, if set, is called several times per second with the compressed bytes downloaded and their total. It runs
	// on the goroutine that called Pull.
	OnProgress func(done, total int64)
}

// Pull returns the requested image and downloads its missing layers. The caller must call Release.
//
// A stored image that is requested by digest needs no network access. If the registry fails to resolve a tag, Pull
// returns the image that the tag last resolved to, with ResolveError set. This fallback does not apply to "not found",
// "access denied" and permanent errors.
func (s *Store) Pull(ctx context.Context, req PullRequest) (*Image, error) {
	image, err := s.pullImage(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("pull %s: %w", req.Ref, err)
	}
	return image, nil
}

func (s *Store) pullImage(ctx context.Context, req PullRequest) (*Image, error) {
	if err := checkImageSupport(); err != nil {
		return nil, err
	}
	if err := detectProcessor().checkRequestedPlatform(req.Platform); err != nil {
		return nil, errdefs.Permanent(err)
	}
	ref, err := parseReference(req, s.opts.HTTPClients)
	if err != nil {
		return nil, errdefs.Permanent(err)
	}
	var tag string
	if _, ok := ref.(name.Tag); ok {
		tag = ref.Name()
	}
	if err := s.lockAndLoadIndex(); err != nil {
		return nil, err
	}
	cachedDigest := ref.Identifier()
	if tag != "" {
		cachedDigest = s.index.Tags[tag]
	}
	cached, _ := s.acquireImageLocked(cachedDigest)
	s.mu.Unlock()
	switch {
	case cached != nil && (tag == "" || req.Policy != pod.PullAlways):
		return cached, nil
	case req.Policy == pod.PullNever:
		return nil, fmt.Errorf("%w, and imagePullPolicy is Never", ErrNotStored)
	case cached == nil:
		cachedDigest = ""
	}

	var image *Image
	isResolved := false
	err = s.trySources(ctx, ref, func(from source) error {
		registrySession, resolved, err := s.resolveReference(ctx, from, req.DockerConfigs, cachedDigest)
		if err != nil {
			return err
		}
		isResolved = true
		if image, err = s.commitImage(tag, resolved.digest, nil); errors.Is(err, ErrNotStored) {
			image, err = s.downloadImage(ctx, registrySession, tag, resolved, req.OnProgress)
		}
		return err
	})
	if cached == nil {
		return image, err
	}
	if err != nil && !isResolved && ctx.Err() == nil && isRegistryOutage(err) {
		cached.ResolveError = fmt.Errorf("pull %s: %w", req.Ref, err)
		return cached, nil
	}
	cached.Release() // only now, so that the layers shared with the new image are not pruned
	return image, err
}

// isRegistryOutage reports whether err is a failure of the registry and not a definite response about the image.
func isRegistryOutage(err error) bool {
	return !errors.Is(err, errNotFound) && !errors.Is(err, errDenied) && !errdefs.IsPermanent(err)
}

// downloadImage downloads the config and the missing layers that root references, and adds the image to the index.
func (s *Store) downloadImage(
	ctx context.Context, registrySession *session, tag string, root manifest, onProgress func(done, total int64),
) (*Image, error) {
	id := string(registrySession.key) + root.digest
	resolved, err := s.platformManifests.runShared(ctx, id, nil, func(ctx context.Context, _ *atomic.Int64) (platformManifest, error) {
		return registrySession.resolvePlatform(ctx, root.body)
	})
	if err != nil {
		return nil, err
	}
	// The config downloads beside the layers, which saves its round trips. An unusable config cancels them.
	layersCtx, cancelLayers := context.WithCancel(ctx)
	defer cancelLayers()
	getConfig := sync.OnceValues(func() (imageConfig, error) {
		return s.configs.runShared(ctx, id, nil, func(ctx context.Context, _ *atomic.Int64) (imageConfig, error) {
			return registrySession.fetchConfig(ctx, resolved)
		})
	})
	go func() {
		if _, err := getConfig(); err != nil {
			cancelLayers()
		}
	}()
	layers := resolved.layers
	if s.hasDiffIDKeys() {
		config, err := getConfig()
		if err != nil {
			return nil, err
		}
		layers = addDiffIDKeys(layers, config.diffIDs)
	}
	unpin := s.pinLayers(layers)
	defer unpin()
	keys, layersErr := s.fetchLayers(layersCtx, registrySession, layers, onProgress)
	config, configErr := getConfig()
	if err := cmp.Or(configErr, layersErr); err != nil {
		return nil, err
	}
	keys, err = s.appendParentsLayer(ctx, keys, layers)
	if err != nil {
		return nil, err
	}
	registrySession.documents.clearDocuments()
	return s.commitImage(tag, root.digest,
		&imageRecord{LayerKeys: keys, Config: config.config, HealthCheckStartInterval: config.healthCheckStartInterval})
}

func parseReference(req PullRequest, clients *httpclient.Factory) (name.Reference, error) {
	ref, err := name.ParseReference(req.Ref)
	if err == nil && clients.AllowsPlainHTTP(ref.Context().RegistryStr()) {
		ref, err = name.ParseReference(req.Ref, name.Insecure)
	}
	if err != nil {
		return nil, errors.New("not an image reference such as registry.example/app:1")
	}
	if req.Digest == "" {
		return ref, nil
	}
	if _, err := v1.NewHash(req.Digest); err != nil {
		return nil, err
	}
	return ref.Context().Digest(req.Digest), nil
}

// resolveReference authenticates and resolves from to a manifest. If cachedDigest is not empty, a fallback image exists and
// the shorter Options.ResolveTimeout applies.
func (s *Store) resolveReference(
	ctx context.Context, from source, dockerConfigs [][]byte, cachedDigest string,
) (registrySession *session, resolved manifest, err error) {
	ref := from.ref
	credentials, err := s.listCredentials(from, dockerConfigs)
	if err != nil {
		return nil, manifest{}, err
	}
	timeout := documentTimeout
	if cachedDigest != "" {
		timeout = s.opts.ResolveTimeout
	} else if from.isMirror() {
		timeout = mirrorTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("registry did not respond within %v", timeout))
	defer cancel()
	err = s.sessions.tryCredentials(ctx, s.getClients(ref.Context()), ref.Context(), credentials, func(candidate *session) (err error) {
		registrySession = candidate
		resolved, err = s.manifests.runShared(ctx, fmt.Sprint(candidate.key, " ", ref.Identifier(), " ", cachedDigest), nil,
			func(ctx context.Context, _ *atomic.Int64) (manifest, error) {
				return candidate.resolveManifest(ctx, ref.Identifier(), cachedDigest)
			})
		return err
	})
	return registrySession, resolved, err
}

// commitImage acquires the image with digest and maps tag to it, unless tag is empty. record describes a downloaded
// image. It is nil for an image that is expected to be stored already.
func (s *Store) commitImage(tag, digest string, record *imageRecord) (*Image, error) {
	s.mu.Lock()
	if old := s.index.Images[digest]; record != nil && old != nil {
		old.LayerKeys = record.LayerKeys // keep the existing record, which holds the reference count
	} else if record != nil {
		s.index.Images[digest] = record
		s.markIndexDirtyLocked()
	}
	image, err := s.acquireImageLocked(digest)
	if err == nil {
		if tag != "" && s.index.Tags[tag] != digest {
			s.index.Tags[tag] = digest
			s.markIndexDirtyLocked()
		}
		err = s.saveBootIndexLocked()
	}
	s.mu.Unlock()
	if err != nil && image != nil {
		image.Release()
		return nil, err
	}
	return image, err
}

// markIndexDirtyLocked records that both index files are out of date. The caller must hold s.mu.
func (s *Store) markIndexDirtyLocked() {
	s.bootIndexDirty = true
	s.durableIndexDirty = true
}

// pinLayers protects layers from Prune until unpin is called.
func (s *Store) pinLayers(layers []layerDescriptor) (unpin func()) {
	addPins := func(delta int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, layer := range layers {
			for _, key := range append(layer.listKeys(), layer.getParentsKey()) {
				s.layerPinCounts[key] += delta
				if s.layerPinCounts[key] == 0 {
					delete(s.layerPinCounts, key)
				}
			}
		}
	}
	addPins(1)
	return func() { addPins(-1) }
}
