package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"berth/internal/platform/errdefs"
)

const (
	acceptManifests = string(types.OCIImageIndex + "," + types.OCIManifestSchema1 + "," +
		types.DockerManifestList + "," + types.DockerManifestSchema2)

	maxDocumentBytes = 8 << 20
	maxLayers        = 127
	maxManifestDepth = 3
)

var errDigestMismatch = errors.New("digest mismatch")

// manifest is the document that a reference resolved to. body is nil if a HEAD request confirmed the cached digest.
type manifest struct {
	digest string
	body   []byte
}

// platformManifest describes the image for this platform.
type platformManifest struct {
	configDigest string
	layers       []layerDescriptor
}

func computeDigest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// resolveManifest returns the manifest for id, a tag or digest. It skips the download if id resolves to storedDigest, or to a
// manifest that an earlier attempt has downloaded.
func (s *session) resolveManifest(ctx context.Context, id, storedDigest string) (manifest, error) {
	if isDigest(id) {
		return s.getDocument(ctx, "manifests", id)
	}
	if earlier := s.documents.findDocument(id); storedDigest != "" || earlier.digest != "" {
		// Docker Hub does not count a HEAD request as a pull. On error, fall through to GET, whose response has details.
		switch digest, _ := s.fetchDigestHeader(ctx, id); digest {
		case "":
		case earlier.digest:
			return earlier, nil
		case storedDigest:
			return manifest{digest: storedDigest}, nil
		}
	}
	return s.getDocument(ctx, "manifests", id)
}

func isDigest(id string) bool { return strings.Contains(id, ":") }

// getDocument is fetchDocument with the session's cache, which it reads only for a digest.
func (s *session) getDocument(ctx context.Context, kind, id string) (manifest, error) {
	if cached := s.documents.findDocument(id); cached.digest == id {
		return cached, nil
	}
	body, err := s.fetchDocument(ctx, kind, id)
	if err != nil {
		return manifest{}, err
	}
	document := manifest{digest: computeDigest(body), body: body}
	s.documents.addDocument(id, document)
	return document, nil
}

// fetchDocument downloads a manifest or config. It verifies the content against id if that is a digest, and otherwise
// against the Docker-Content-Digest header.
func (s *session) fetchDocument(ctx context.Context, kind, id string) ([]byte, error) {
	resp, err := s.sendRequest(ctx, http.MethodGet, kind, id, nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxDocumentBytes+1))
	if err != nil {
		return nil, err
	} else if len(body) > maxDocumentBytes {
		return nil, fmt.Errorf("manifest or config exceeds the limit of %d MiB", maxDocumentBytes>>20)
	}
	expected := id
	if !isDigest(id) {
		if strings.HasPrefix(resp.Header.Get("Content-Type"), "application/vnd.docker.distribution.manifest.v1") {
			return nil, errdefs.Permanent(errors.New("image uses the obsolete Docker schema 1 format; push it again with a current tool"))
		} else if !json.Valid(body) {
			return nil, errors.New("registry response is not a JSON manifest")
		}
		expected = resp.Header.Get("Docker-Content-Digest")
	}
	if actual := computeDigest(body); expected != "" && expected != actual {
		return nil, fmt.Errorf("%w: expected %.100q, got %q", errDigestMismatch, expected, actual)
	}
	return body, nil
}

// resolvePlatform follows the manifest in body through any indexes to the image for this platform.
func (s *session) resolvePlatform(ctx context.Context, body []byte) (platformManifest, error) {
	ctx, cancel := context.WithTimeout(ctx, documentTimeout)
	defer cancel()
	for range maxManifestDepth {
		var parsed struct {
			Config            *v1.Descriptor
			Layers, Manifests []v1.Descriptor
		}
		if err := json.Unmarshal(body, &parsed); err != nil {
			return platformManifest{}, errdefs.Permanent(fmt.Errorf("malformed manifest: %w", err))
		}
		if parsed.Config != nil {
			if !parsed.Config.MediaType.IsConfig() {
				return platformManifest{}, errdefs.Permanent(fmt.Errorf("not a container image, but %.100q", parsed.Config.MediaType))
			}
			layers, err := describeLayers(parsed.Layers)
			return platformManifest{configDigest: parsed.Config.Digest.String(), layers: layers}, errdefs.Permanent(err)
		}
		child, err := detectProcessor().selectManifest(parsed.Manifests)
		if err != nil {
			return platformManifest{}, errdefs.Permanent(err)
		}
		document, err := s.getDocument(ctx, "manifests", child.String())
		if err != nil {
			return platformManifest{}, fmt.Errorf("manifest %s: %w", child, err)
		}
		body = document.body
	}
	return platformManifest{}, errdefs.Permanent(fmt.Errorf("index nesting exceeds the limit of %d", maxManifestDepth-1))
}
