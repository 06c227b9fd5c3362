// Package intent caches the latest snapshot of each source, merges the snapshots by precedence, and reports which pods
// a new snapshot affects.
//
// Sources deliver only complete snapshots from successful reads, and a pod is reported absent on no other evidence. A
// manifest is hashed once per change, and is never parsed here, so the cache does not list the pods of an application.
package intent

import (
	"log/slog"
	"maps"
	"slices"
	"sync"

	"berth/internal/pod"
)

// Cache holds the latest snapshot of each source. It is safe for concurrent use.
type Cache struct {
	log            *slog.Logger
	onChange       func(pod.Name)
	enabledSources []pod.Source
	synced         chan struct{}

	mu sync.Mutex
	// sources has an entry for each source that has delivered a snapshot.
	sources map[pod.Source]*sourceState
	// unknownPods holds the pods whose last Lookup result was PresenceUnknown. They must be notified of the first
	// snapshot of a source even if no snapshot contains them.
	unknownPods nameSet
	watchers    []*attributeWatcher
	// version counts the snapshots that changed anything. onNewVersion is called after each.
	version      uint64
	onNewVersion func()
}

type nameSet map[pod.Name]bool

func (s nameSet) addAll(names []pod.Name) {
	for _, name := range names {
		s[name] = true
	}
}

// NewCache returns a cache that ignores the snapshots of any source not in enabledSources.
//
// SetSnapshot calls onChange once for each pod whose manifest, tokens or node selection may have changed. The
// calls are made in name order, on the caller's goroutine, with no lock held.
func NewCache(log *slog.Logger, onChange func(pod.Name), enabledSources ...pod.Source) *Cache {
	cache := &Cache{
		log:            log,
		onChange:       onChange,
		enabledSources: slices.Clone(enabledSources),
		synced:         make(chan struct{}),
		sources:        map[pod.Source]*sourceState{},
		unknownPods:    nameSet{},
		onNewVersion:   func() {},
	}
	if len(enabledSources) == 0 {
		close(cache.synced)
	}
	return cache
}

// Synced returns a channel that is closed by the first snapshot of any source, or at once if no source is enabled.
func (c *Cache) Synced() <-chan struct{} { return c.synced }

// SetSnapshot replaces the content of source with a copy of snapshot.
func (c *Cache) SetSnapshot(source pod.Source, snapshot Snapshot) {
	if !slices.Contains(c.enabledSources, source) {
		return
	}
	previousVersion := c.GetVersion()
	for _, name := range slices.Sorted(maps.Keys(c.applySnapshot(source, maps.Clone(snapshot)))) {
		c.onChange(name)
	}
	c.mu.Lock()
	hasChanged, onNewVersion := c.version != previousVersion, c.onNewVersion
	c.mu.Unlock()
	if hasChanged {
		onNewVersion()
	}
}

// GetVersion returns a number that increases whenever the content of a source changes.
func (c *Cache) GetVersion() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// WatchVersion has SetSnapshot call onNewVersion, with no lock held, after each change of the version. It replaces the
// function of an earlier call.
func (c *Cache) WatchVersion(onNewVersion func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onNewVersion = onNewVersion
}

// applySnapshot stores snapshot, and returns the affected pods.
func (c *Cache) applySnapshot(source pod.Source, snapshot Snapshot) nameSet {
	c.mu.Lock()
	defer c.mu.Unlock()
	affected := nameSet{}
	state := c.sources[source]
	if state == nil {
		if len(c.sources) == 0 {
			close(c.synced)
		}
		affected.addAll(c.listNamesLocked())
		maps.Copy(affected, c.unknownPods)
		clear(c.unknownPods)
		c.version++
		state = newSourceState(source)
		c.sources[source] = state
	}

	changes := state.replaceSnapshot(snapshot, c.log)
	if !changes.isEmpty() {
		c.version++
	}
	c.notifyWatchersLocked()
	maps.Copy(affected, changes.manifests)
	for _, name := range changes.tokens {
		if c.isDeclaredLocked(name) {
			affected[name] = true
		}
	}
	// The nodeSelector of a project pod can refer to any attribute.
	if project := c.sources[pod.SourceProject]; project != nil && len(changes.attributes) > 0 {
		for name := range project.manifests {
			affected[name] = true
		}
	}
	if slices.Contains(changes.attributes, pod.KeyBlockProjectPods) {
		if _, err := c.isProjectBlockedLocked(); err != nil {
			c.log.Warn("invalid metadata setting", "error", err)
		}
		maps.Copy(affected, c.unknownPods)
	}
	return affected
}

// ListApplications returns the sorted names of all applications for which any source has a key.
func (c *Cache) ListApplications() []pod.Name {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listIndexedLocked(getApplicationIndex)
}

// ListNames returns the sorted names of all pods for which any source has a key of their own.
func (c *Cache) ListNames() []pod.Name {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listNamesLocked()
}

func (c *Cache) listNamesLocked() []pod.Name { return c.listIndexedLocked(getPodIndex) }

func (c *Cache) listIndexedLocked(getIndex indexSelector) []pod.Name {
	var names []pod.Name
	for _, state := range c.sources {
		names = slices.AppendSeq(names, maps.Keys(getIndex(state)))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *Cache) isDeclaredLocked(name pod.Name) bool {
	for _, state := range c.sources {
		if _, ok := state.manifests[name]; ok {
			return true
		}
	}
	return false
}
