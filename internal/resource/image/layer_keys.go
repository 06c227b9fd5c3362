package image

import (
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// layerDescriptor describes a layer blob in a registry.
type layerDescriptor struct {
	digest string
	size   int64
	isZstd bool
	// blobChainID identifies the blob together with all lower blobs.
	blobChainID string
	// diffIDKeys are the keys under which the first release stored the layer, after it had verified the diff ID.
	diffIDKeys []string
}

// getBlobKey returns the index key of the layer if its content does not depend on the lower layers.
func (l layerDescriptor) getBlobKey() string { return "blob:" + l.digest }

// getChainKey returns the index key of the layer if it has a hard link to a lower layer.
func (l layerDescriptor) getChainKey() string { return "blobs:" + l.blobChainID }

// getParentsKey returns the index key of the layer that appendParentsLayer puts on top of l.
func (l layerDescriptor) getParentsKey() string { return "parents:" + l.blobChainID }

// listKeys returns the index keys that the layer may have, in order of preference.
func (l layerDescriptor) listKeys() []string {
	return append([]string{l.getChainKey(), l.getBlobKey()}, l.diffIDKeys...)
}

func describeLayers(descriptors []v1.Descriptor) ([]layerDescriptor, error) {
	if len(descriptors) == 0 || len(descriptors) > maxLayers {
		return nil, fmt.Errorf("image has %d layers, expected 1 to %d", len(descriptors), maxLayers)
	}
	var layers []layerDescriptor
	chainID := ""
	for i, layer := range descriptors {
		if layer.Digest.Algorithm != "sha256" || layer.Size < 0 || layer.Size > maxLayerBytes {
			return nil, fmt.Errorf("layer %d needs a SHA-256 digest and a size of at most %d GiB", i+1, maxLayerBytes>>30)
		}
		chainID = computeDigest([]byte(chainID + " " + layer.Digest.String()))
		layers = append(layers, layerDescriptor{
			digest: layer.Digest.String(), size: layer.Size, isZstd: strings.HasSuffix(string(layer.MediaType), "zstd"), blobChainID: chainID,
		})
	}
	return layers, nil
}

// addDiffIDKeys returns a copy of layers with their diffIDKeys set. diffIDs has one element for each layer.
func addDiffIDKeys(layers []layerDescriptor, diffIDs []v1.Hash) []layerDescriptor {
	layers = slices.Clone(layers)
	chainKey := ""
	for i, diffID := range diffIDs {
		chainKey = "chain:" + computeDigest([]byte(chainKey+" "+diffID.String()))
		layers[i].diffIDKeys = []string{chainKey, "sha256:" + diffID.Hex}
	}
	return layers
}

// hasDiffIDKeys reports whether the index has a layer that only an image's config can identify.
func (s *Store) hasDiffIDKeys() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.index.Layers {
		if strings.HasPrefix(key, "sha256:") {
			return true
		}
	}
	return false
}
