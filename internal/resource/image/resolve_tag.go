package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// tagCheckTimeout limits the check at one registry or mirror, including authentication.
const tagCheckTimeout = 30 * time.Second

// ResolveTag returns the digest that reference has at its registry. It does not change the store. dockerConfigs is as in
// PullRequest. While the registry accepts the cached token it sends one request: HEAD, or GET if HEAD yields no digest.
func (s *Store) ResolveTag(ctx context.Context, reference string, dockerConfigs [][]byte) (string, error) {
	digest, err := s.resolveTag(ctx, reference, dockerConfigs)
	if err != nil {
		return "", fmt.Errorf("resolve %s: %w", reference, err)
	}
	return digest, nil
}

func (s *Store) resolveTag(ctx context.Context, reference string, dockerConfigs [][]byte) (digest string, err error) {
	ref, err := parseReference(PullRequest{Ref: reference}, s.opts.HTTPClients)
	if err != nil {
		return "", err
	}
	err = s.trySources(ctx, ref, func(from source) (err error) {
		digest, err = s.resolveTagAt(ctx, from, dockerConfigs)
		return err
	})
	return digest, err
}

func (s *Store) resolveTagAt(ctx context.Context, from source, dockerConfigs [][]byte) (digest string, err error) {
	ref := from.ref
	credentials, err := s.listCredentials(from, dockerConfigs)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, tagCheckTimeout, fmt.Errorf("registry did not respond within %v", tagCheckTimeout))
	defer cancel()
	credentials = s.sessions.sortAcceptedFirst(ref.Context(), credentials)
	err = s.sessions.tryCredentials(ctx, s.getClients(ref.Context()), ref.Context(), credentials, func(candidate *session) (err error) {
		digest, err = candidate.fetchDigest(ctx, ref.Identifier())
		return err
	})
	return digest, err
}

// fetchDigest returns the digest of the manifest that tag names.
func (s *session) fetchDigest(ctx context.Context, tag string) (string, error) {
	if !s.headLacksDigest.Load() {
		digest, err := s.fetchDigestHeader(ctx, tag)
		if digest != "" || err != nil {
			return digest, err
		}
		s.headLacksDigest.Store(true)
	}
	body, err := s.fetchDocument(ctx, "manifests", tag)
	if err != nil {
		return "", err
	}
	return computeDigest(body), nil
}

// fetchDigestHeader sends a HEAD request. It returns "" if the registry does not support HEAD, or omits the SHA-256 digest.
func (s *session) fetchDigestHeader(ctx context.Context, tag string) (string, error) {
	response, err := s.sendRequest(ctx, http.MethodHead, "manifests", tag, nil)
	if status, _ := errors.AsType[statusError](err); status.code == http.StatusMethodNotAllowed || status.code == http.StatusNotImplemented {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	response.Body.Close()
	digest := response.Header.Get("Docker-Content-Digest")
	if _, err := v1.NewHash(digest); err != nil || !strings.HasPrefix(digest, "sha256:") {
		return "", nil
	}
	return digest, nil
}
