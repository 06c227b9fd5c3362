// Package image pulls container images into a store of extracted layers for overlayfs.
//
// A layer becomes usable after the digest of its blob, which is its key, is verified. It is shared by all images and pulls
// that reference it. Pull does not flush to disk: Sync does, and only synced layers are used after a reboot. An image
// that Pull or Get has returned is not pruned until it is released. Pull makes one attempt; the caller retries.
package image

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/semaphore"

	"berth/internal/platform/httpclient"
	"berth/internal/resource/unpack"
)

// ErrNotStored indicates that an image, or one of its layers, is missing from the store.
var ErrNotStored = errors.New("image is not stored on this VM")

const defaultResolveTimeout = 3 * time.Second

// Options configures a Store. Only BootID is required.
type Options struct {
	// BootID identifies the current boot.
	BootID      string
	HTTPClients *httpclient.Factory
	Logger      *slog.Logger
	// DockerConfigPath is the path of a Docker config.json, which need not exist. Its static credentials are tried after
	// those in PullRequest.DockerConfigs.
	DockerConfigPath string
	// CertificatesDir, if set, has a subdirectory with certificates for any registry that needs them, named HOST[:PORT].
	CertificatesDir string
	// Mirrors are tried in order before Docker Hub. If it is nil and OnComputeEngine is set, they are those in Docker's
	// daemon.json at DaemonConfigPath, or else Google's.
	Mirrors          []Mirror
	OnComputeEngine  bool
	DaemonConfigPath string
	// ReservedBytes is the disk space that a pull leaves free. The default is 5% of the filesystem, at most 1 GiB.
	ReservedBytes int64
	// ReclaimDiskSpace, if set, is called when disk space is low during Pull, possibly concurrently. It may call Prune.
	ReclaimDiskSpace unpack.ReclaimFunc
	// ListRunLayers, if set, returns the layer directories of the containers that may be started again. They are never deleted, nor
	// are those that a process has mounted.
	ListRunLayers func() []string
	// ResolveTimeout limits the resolution of a tag for which an image is already stored. The default is 3 s.
	ResolveTimeout time.Duration
	// SetGCPercent, if set, is called to lower the GC target while layers are streaming and to restore it afterward, which
	// reduces peak memory. The target is process-wide, so only the owner of the process should pass debug.SetGCPercent.
	SetGCPercent func(percent int) (previous int)
}

// Image is a reference to a complete image in the store. Callers must not modify it.
type Image struct {
	// Digest is the digest that the reference resolved to. For a multi-platform image it is the digest of the index.
	Digest string
	// LayerDirs are absolute paths, lowest layer first, without duplicates. They have one parent and short base names.
	LayerDirs []string
	Config    v1.Config
	// HealthCheckStartInterval is the StartInterval of the HEALTHCHECK, which v1.Config lacks.
	HealthCheckStartInterval time.Duration
	// ResolveError is set if the tag could not be resolved and this is the image that it last resolved to.
	ResolveError error

	release func()
}

// Release allows Prune to remove the image. Call it when the listInUse function of Prune would return the digest, or
// when the image is no longer needed. Release is idempotent.
func (i *Image) Release() { i.release() }

// Store is a directory of images. It is safe for concurrent use within one process and runs no goroutine between calls.
type Store struct {
	dir, layerDir string
	opts          Options

	sessions          sessionCache
	manifests         singleflightGroup[manifest]
	platformManifests singleflightGroup[platformManifest]
	configs           singleflightGroup[imageConfig]
	downloads         singleflightGroup[sessionKey]
	memoryLimiter     memoryLimiter

	syncMu  sync.Mutex // serializes Sync
	pruneMu sync.Mutex // serializes Prune and removeOrphans

	mu                sync.Mutex
	index             index
	bootIndexDirty    bool            // the boot index file lacks a layer, an image or a tag
	durableIndexDirty bool            // the durable index file is out of date
	layerPinCounts    map[string]int  // number of pulls in progress that need each layer key
	partialLayerDirs  map[string]bool // names of the directories that downloads are writing
	releaseCount      uint64          // number of Release calls so far
}

// Open returns the store in dir and creates the directory if needed. The index is loaded on first use.
func Open(dir string, opts Options) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if opts.HTTPClients == nil {
		opts.HTTPClients = httpclient.NewFactory(httpclient.Options{})
	}
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.ResolveTimeout = cmp.Or(opts.ResolveTimeout, defaultResolveTimeout)
	s := &Store{
		dir:              dir,
		layerDir:         filepath.Join(dir, "layers"),
		opts:             opts,
		memoryLimiter:    memoryLimiter{shared: semaphore.NewWeighted(sharedBufferBytes), setGCPercent: opts.SetGCPercent},
		layerPinCounts:   map[string]int{},
		partialLayerDirs: map[string]bool{},
	}
	_ = s.createLayerDir() // The agent must also start on a full disk. Loading the index tries again, and reports the error.
	return s, nil
}

func (s *Store) createLayerDir() error {
	// Layers contain setuid programs and device nodes, so other users must have no access.
	if err := os.MkdirAll(s.layerDir, 0o700); err != nil {
		return err
	}
	setTopDirFlag(s.layerDir)
	return nil
}

// Get returns the stored image with digest, or ErrNotStored. It does not use the network. The caller must call Release.
func (s *Store) Get(digest string) (*Image, error) {
	if err := s.lockAndLoadIndex(); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	return s.acquireImageLocked(digest)
}

// acquireImageLocked returns the image with digest and increments its reference count. The caller must hold s.mu.
func (s *Store) acquireImageLocked(digest string) (*Image, error) {
	record := s.index.Images[digest]
	if record == nil {
		return nil, ErrNotStored
	}
	image := &Image{Digest: digest, Config: record.Config, HealthCheckStartInterval: record.HealthCheckStartInterval}
	for _, key := range record.LayerKeys {
		dir, ok := s.lookupLayerLocked(key)
		if !ok {
			return nil, ErrNotStored
		}
		// Overlayfs rejects a duplicate lower directory. Only the topmost occurrence is visible, so keep that one.
		image.LayerDirs = append(slices.DeleteFunc(image.LayerDirs, func(d string) bool { return d == dir }), dir)
	}
	now := time.Now()
	s.durableIndexDirty = s.durableIndexDirty || now.Sub(record.LastUsed) > time.Hour
	record.LastUsed = now
	record.refCount++
	image.release = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.releaseCount++
		record.refCount--
		record.lastRelease = s.releaseCount
	})
	return image, nil
}

// lookupLayerLocked returns the directory of the layer with key. If the directory no longer exists, it removes the layer
// from the index. The caller must hold s.mu.
func (s *Store) lookupLayerLocked(key string) (dir string, ok bool) {
	layer := s.index.Layers[key]
	if layer == nil {
		return "", false
	}
	dir = filepath.Join(s.layerDir, layer.Dir)
	if _, err := os.Lstat(dir); errors.Is(err, os.ErrNotExist) {
		delete(s.index.Layers, key)
		return "", false
	}
	return dir, true
}
