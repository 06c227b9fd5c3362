package driver

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	// compiledFilterAnnotation makes crun load the given BPF program. Other runtimes ignore it, and compile the profile.
	compiledFilterAnnotation = "run.oci.seccomp_bpf_data"
	// compiledFilterFileName is the file in which crun stores a container's BPF program, in its state directory.
	compiledFilterFileName = "seccomp.bpf"
	// maxCachedFilters bounds the memory of a seccompCache. A filter has at most 32 KiB.
	maxCachedFilters = 16
)

// seccompCache keeps the BPF programs that crun has compiled from seccomp profiles. A crun that has no cache of its own, such
// as that of Debian 12, otherwise spends most of each create in the compilation. The zero value is ready to use.
type seccompCache struct {
	mu sync.Mutex
	// filters has each program in base64.
	filters map[profileHash]string
}

type profileHash [sha256.Size]byte

// applyCachedFilter adds the compiled filter for the profile of config to its annotations. If none is cached, it returns the
// hash for storeFilter; otherwise nil.
func (c *seccompCache) applyCachedFilter(config *specs.Spec) (missing *profileHash) {
	if config.Linux.Seccomp == nil {
		return nil
	}
	profile, _ := json.Marshal(config.Linux.Seccomp) // cannot fail for a value that was decoded from JSON
	hash := profileHash(sha256.Sum256(profile))
	c.mu.Lock()
	defer c.mu.Unlock()
	filter, isCached := c.filters[hash]
	if !isCached {
		return &hash
	}
	if config.Annotations == nil {
		config.Annotations = map[string]string{}
	}
	config.Annotations[compiledFilterAnnotation] = filter
	return nil
}

// storeFilter caches the filter of a container that has been created, if the runtime has left one in containerDir.
func (c *seccompCache) storeFilter(hash profileHash, containerDir string) {
	path := filepath.Join(containerDir, compiledFilterFileName)
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil || stat.Nlink > 1 { // the second link is in crun's own cache
		return
	}
	filter, err := os.ReadFile(path)
	if err != nil || len(filter) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.filters == nil || len(c.filters) >= maxCachedFilters {
		c.filters = map[profileHash]string{}
	}
	c.filters[hash] = base64.StdEncoding.EncodeToString(filter)
}
