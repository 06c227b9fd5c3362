package image

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"path/filepath"
	"sync/atomic"

	"berth/internal/platform/download"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/fsutil"
	"berth/internal/resource/unpack"
)

const (
	// dirNameLength keeps the names of 127 layers within the 4 KiB limit on overlayfs mount options.
	dirNameLength = 12

	// The extracted size of a layer is limited to baseLayerBytes + maxCompressionRatio * compressed size, and to maxLayerBytes.
	maxLayerBytes       = 128 << 30
	baseLayerBytes      = 2 << 30
	maxCompressionRatio = 100
)

// downloadLayer extracts layer into a new directory and adds it to the index under key after its digest is verified.
func (f *layerFetcher) downloadLayer(
	ctx context.Context, key string, layer layerDescriptor, lowerDirs []string, progress *atomic.Int64,
) error {
	return f.storeLayer(key, func(dir string) (unpack.LayerInfo, error) {
		return f.extractLayer(ctx, layer, dir, lowerDirs, progress)
	})
}

// storeLayer calls extract with a new directory, and adds that to the index under key if it succeeds.
func (s *Store) storeLayer(key string, extract func(dir string) (unpack.LayerInfo, error)) error {
	name := rand.Text()[:dirNameLength]
	dir := filepath.Join(s.layerDir, name)
	s.mu.Lock()
	s.partialLayerDirs[name] = true
	s.mu.Unlock()

	info, err := extract(dir)

	s.mu.Lock()
	added := err == nil && s.index.Layers[key] == nil // a download from another registry may have finished first
	if added {
		s.index.Layers[key] = &layerRecord{Dir: name, Bytes: info.DiskBytes}
		s.markIndexDirtyLocked()
	}
	s.mu.Unlock()
	if !added {
		if err := fsutil.RemoveAll(dir); err != nil {
			s.opts.Logger.Warn("failed to delete partial layer", "error", err)
		}
	}
	s.mu.Lock()
	delete(s.partialLayerDirs, name)
	s.mu.Unlock()
	return err
}

func (f *layerFetcher) extractLayer(
	ctx context.Context, layer layerDescriptor, dir string, lowerDirs []string, progress *atomic.Int64,
) (unpack.LayerInfo, error) {
	blob, err := download.Open(ctx, download.Source{
		Get: func(ctx context.Context, header http.Header) (*http.Response, error) {
			return f.session.sendRequest(ctx, http.MethodGet, "blobs", layer.digest, header)
		},
		RedirectClient: f.getClients(f.session.repo).NewClient(),
		Verified:       true,
	})
	if err != nil {
		return unpack.LayerInfo{}, err
	}
	defer blob.Close()
	if blob.Size() >= 0 && blob.Size() != layer.size {
		return unpack.LayerInfo{}, fmt.Errorf("size mismatch: expected %d bytes, got Content-Length %d", layer.size, blob.Size())
	}
	body := &verifyingReader{body: blob, expected: layer, hasher: sha256.New(), progress: progress}
	limits := unpack.Limits{
		MaxBytes:         min(baseLayerBytes+maxCompressionRatio*layer.size, maxLayerBytes),
		ReservedBytes:    f.opts.ReservedBytes,
		ReclaimDiskSpace: f.opts.ReclaimDiskSpace,
	}
	info, err := unpack.ExtractLayer(ctx, body, dir, unpack.LayerOptions{Limits: limits, LowerDirs: lowerDirs})
	if err == nil || errdefs.IsPermanent(err) {
		// Neither result holds unless the blob matches its digest, so read any rest of it.
		if _, err := io.Copy(io.Discard, body); err != nil {
			return info, err
		}
	}
	return info, err
}

// verifyingReader reads a blob and returns io.EOF only if its digest matches. It fails when the expected size is exceeded.
type verifyingReader struct {
	body     io.Reader
	expected layerDescriptor
	hasher   hash.Hash
	progress *atomic.Int64
	err      error
}

func (v *verifyingReader) Read(p []byte) (n int, err error) {
	if v.err != nil {
		return 0, v.err
	}
	n, v.err = v.body.Read(p)
	v.hasher.Write(p[:n])
	size := v.progress.Add(int64(n))
	switch {
	case size > v.expected.size:
		v.err = fmt.Errorf("%w: blob exceeds the expected %d bytes", errDigestMismatch, v.expected.size)
	case errors.Is(v.err, io.EOF):
		if actual := fmt.Sprintf("sha256:%x", v.hasher.Sum(nil)); actual != v.expected.digest {
			v.err = fmt.Errorf("%w: expected %s, got %s", errDigestMismatch, v.expected.digest, actual)
		}
	}
	return n, v.err
}
