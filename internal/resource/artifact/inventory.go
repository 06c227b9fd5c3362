package artifact

import (
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/api/usageapi"
	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// ListStoredItems returns one item per installation.
func (s *Store) ListStoredItems() (items []usageapi.StoredItem, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, err := s.listEntries("")
	for _, e := range slices.Concat(entries, s.listUnrecordedEntries("")) {
		item := usageapi.StoredItem{Kind: usageapi.KindArtifact, Name: e.Name, Digest: digestPrefix + e.SHA256, Paths: []string{e.dir}}
		if owner, _, hasOwner := strings.Cut(filepath.Base(e.dir), "@"); hasOwner {
			item.Owners = []pod.Name{pod.Name(owner)}
		}
		items = append(items, item)
	}
	return items, err
}

// measureUnused maps the directory of each installation that inUseDigests does not name to its allocated size. It does not hold
// s.mu, so it delays no launch.
func (s *Store) measureUnused(inUseDigests []string) map[string]int64 {
	entries, _ := s.listEntries("") // Prune lists them again, and reports the error.
	measuredBytes := map[string]int64{}
	for _, e := range entries {
		if !slices.Contains(inUseDigests, digestPrefix+e.SHA256) {
			measuredBytes[e.dir] = fsutil.MeasureTree(e.dir).AllocatedBytes
		}
	}
	return measuredBytes
}
