package image

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/platform/fsutil"
)

const indexVersion = 1

// index is the metadata of the store. It is saved in two files. The boot index is written without fsync and is read only
// in the boot that wrote it. The durable index references only layers that were synced before it was written.
//
// A layer directory has a random name that is never reused. An entry is therefore valid while its directory exists, and
// a directory without an entry is an orphan unless a container uses it.
type index struct {
	Version int `json:"version"`
	// Layers has the keys that layerDescriptor defines.
	Layers map[string]*layerRecord `json:"layers"`
	Images map[string]*imageRecord `json:"images"`
	Tags   map[string]string       `json:"tags"`
	// CorruptBootID is the boot in which an index file was found corrupt. Until the next boot, pods may have mounted
	// directories that the index does not reference.
	CorruptBootID string `json:"damagedIn,omitempty"`
}

type layerRecord struct {
	Dir    string `json:"dir"`
	Bytes  int64  `json:"bytes"`
	synced bool
	// isMeasured is set once Bytes is the allocated size and not an estimate.
	isMeasured bool
}

type imageRecord struct {
	LayerKeys []string  `json:"layers"`
	Config    v1.Config `json:"config"`
	LastUsed  time.Time `json:"used"`

	HealthCheckStartInterval time.Duration `json:"healthCheckStartInterval,omitempty"`

	refCount    int
	lastRelease uint64 // value of Store.releaseCount after the last Release
}

func (s *Store) getDurableIndexPath() string { return filepath.Join(s.dir, "index.json") }

func (s *Store) getBootIndexPath() string {
	return filepath.Join(s.dir, fmt.Sprintf("boot-%.8x.json", sha256.Sum256([]byte(s.opts.BootID))))
}

// lockAndLoadIndex locks s.mu and loads the index on first use. If it returns an error, s.mu is not held.
func (s *Store) lockAndLoadIndex() error {
	s.mu.Lock()
	if s.index.Version != 0 {
		return nil
	}
	if err := s.loadIndexLocked(); err != nil {
		s.mu.Unlock()
		return fmt.Errorf("load image index: %w", err)
	}
	return nil
}

func (s *Store) loadIndexLocked() error {
	if err := s.createLayerDir(); err != nil {
		return err
	}
	durable, durableErr := readIndex(s.getDurableIndexPath())
	current, currentErr := readIndex(s.getBootIndexPath())
	for _, err := range []error{durableErr, currentErr} {
		if err != nil && !errors.Is(err, errCorruptIndex) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.index = current
	s.durableIndexDirty = true // so that the first Sync also removes orphans
	if currentErr != nil {
		s.index = durable
		if err := errors.Join(currentErr, durableErr); errors.Is(err, errCorruptIndex) {
			s.opts.Logger.Warn("image index is corrupt; some images will be pulled again", "error", err)
			s.index.CorruptBootID = s.opts.BootID
			s.bootIndexDirty = true
		}
	}
	for key, layer := range s.index.Layers {
		layer.synced = durable.Layers[key] != nil && durable.Layers[key].Dir == layer.Dir
		s.lookupLayerLocked(key) // removes the entry if its directory is missing
	}
	return nil
}

var errCorruptIndex = errors.New("index is corrupt")

// readIndex decodes the index in file. On error it returns a usable empty index.
func readIndex(file string) (index, error) {
	empty := index{Version: indexVersion, Layers: map[string]*layerRecord{}, Images: map[string]*imageRecord{}, Tags: map[string]string{}}
	data, err := os.ReadFile(file)
	if errors.Is(err, syscall.EIO) {
		return empty, fmt.Errorf("%w: %w", errCorruptIndex, err)
	} else if err != nil {
		return empty, err
	}
	var decoded index
	err = json.Unmarshal(data, &decoded)
	if decoded.Version > indexVersion {
		return empty, fmt.Errorf("%s has format version %d, which a newer Berth wrote; upgrade Berth", file, decoded.Version)
	}
	if err != nil || !decoded.isValid() {
		return empty, fmt.Errorf("%s: %w", file, errCorruptIndex)
	}
	return decoded, nil
}

func (idx index) isValid() bool {
	for _, layer := range idx.Layers {
		if layer == nil || len(layer.Dir) != dirNameLength || filepath.Base(layer.Dir) != layer.Dir {
			return false
		}
	}
	for _, record := range idx.Images {
		if record == nil {
			return false
		}
	}
	return idx.Version == indexVersion && idx.Layers != nil && idx.Images != nil && idx.Tags != nil
}

// saveBootIndexLocked writes the boot index if it is dirty. The file survives an agent restart but not a reboot: it is
// not synced, because a pod launch is waiting. The caller must hold s.mu.
func (s *Store) saveBootIndexLocked() error {
	if !s.bootIndexDirty {
		return nil
	}
	if err := fsutil.ReplaceJSON(s.getBootIndexPath(), s.index); err != nil {
		return err
	}
	s.bootIndexDirty = false
	return nil
}
