package image

import (
	"slices"
	"sync"
)

const (
	maxCachedDocuments     = 16
	maxCachedDocumentBytes = 256 << 10
)

// documentCache keeps the manifests and configs of pulls that have not succeeded yet, so that a retry does not download them again.
// Docker Hub counts each download of a manifest against a rate limit. The zero value is ready to use.
type documentCache struct {
	mu        sync.Mutex
	documents []cachedDocument
}

type cachedDocument struct {
	// id is the tag or digest that was requested.
	id string
	manifest
}

// findDocument returns the document that id last resolved to, or the zero value.
func (c *documentCache) findDocument(id string) manifest {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, document := range slices.Backward(c.documents) {
		if document.id == id || document.digest == id {
			return document.manifest
		}
	}
	return manifest{}
}

// addDocument stores a verified document, and evicts the oldest one if the cache is full.
func (c *documentCache) addDocument(id string, document manifest) {
	if len(document.body) > maxCachedDocumentBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.documents) == maxCachedDocuments {
		c.documents = slices.Delete(c.documents, 0, 1)
	}
	c.documents = append(c.documents, cachedDocument{id: id, manifest: document})
}

func (c *documentCache) clearDocuments() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.documents = nil
}
