package intent

import (
	"fmt"
	"slices"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
)

// LookupResult is the merged, unparsed intent for one pod or application. Declaration and Hash are set only for PresencePresent.
type LookupResult struct {
	Presence    lifecycle.Presence
	Declaration pod.Declaration
	Hash        pod.Hash
	Warnings    []string
}

// Lookup returns the intent for the pod name. owner is the source in the pod's record, or "" if it has no record.
//
// A pod with an owner is absent only after that owner has delivered a snapshot without it, so an owner that is no longer
// enabled removes nothing. A manifest is unknown while a source of higher precedence has delivered no snapshot, unless
// that source is Consul and is not the owner. After PresenceUnknown, leave the pod unchanged: onChange is called when
// the result may differ.
func (c *Cache) Lookup(name pod.Name, owner pod.Source) LookupResult {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := c.lookupLocked(getPodIndex, name, owner)
	if result.Presence == lifecycle.PresenceUnknown {
		c.unknownPods[name] = true
	} else {
		delete(c.unknownPods, name)
	}
	return result
}

// Peek is Lookup for a caller that does not reconcile the pod name. It has no effect on the calls of onChange.
func (c *Cache) Peek(name pod.Name, owner pod.Source) LookupResult {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookupLocked(getPodIndex, name, owner)
}

// LookupApplication applies the rules of Lookup to the key of the application name. See WatchVersion for its changes.
func (c *Cache) LookupApplication(name pod.Name, owner pod.Source) LookupResult {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lookupLocked(getApplicationIndex, name, owner)
}

// indexSelector returns the index of pods or of applications.
type indexSelector func(*sourceState) map[pod.Name]manifestEntry

func getPodIndex(state *sourceState) map[pod.Name]manifestEntry { return state.manifests }

func getApplicationIndex(state *sourceState) map[pod.Name]manifestEntry { return state.applications }

func (c *Cache) lookupLocked(getIndex indexSelector, name pod.Name, owner pod.Source) LookupResult {
	result := LookupResult{Presence: lifecycle.PresenceUnknown}
	isSourcePending := false
	for _, source := range []pod.Source{pod.SourceInstance, pod.SourceConsul, pod.SourceProject} {
		state := c.sources[source]
		if state == nil {
			if slices.Contains(c.enabledSources, source) && (source != pod.SourceConsul || source == owner) {
				isSourcePending = true
			}
			continue
		}
		entry, ok := getIndex(state)[name]
		if !ok {
			continue
		}
		isShadowed := result.Presence == lifecycle.PresencePresent
		if !isShadowed && isSourcePending {
			return result
		}
		if source == pod.SourceProject {
			isBlocked, err := c.isProjectBlockedLocked()
			if err != nil && !isShadowed {
				result.Warnings = []string{err.Error()}
				return result
			}
			if isBlocked {
				continue
			}
		}
		result.mergeEntry(source, entry)
	}
	if result.Presence != lifecycle.PresencePresent && (owner == "" || c.sources[owner] != nil) {
		result.Presence = lifecycle.PresenceAbsent
	}
	return result
}

// mergeEntry takes the manifest of entry if r has none yet, and adds a warning for each key that is shadowed.
func (r *LookupResult) mergeEntry(source pod.Source, entry manifestEntry) {
	shadowedKeys := entry.keys
	if r.Presence != lifecycle.PresencePresent {
		r.Presence = lifecycle.PresencePresent
		r.Declaration = pod.Declaration{Source: source, Key: entry.keys[0], Manifest: entry.manifest}
		r.Hash = entry.hash
		shadowedKeys = entry.keys[1:]
	}
	for _, key := range shadowedKeys {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s key %s is shadowed by %s key %s", source, key, r.Declaration.Source, r.Declaration.Key))
	}
}

// isProjectBlockedLocked returns an error if berth-block-project-pods is not a boolean, because either default could
// start or remove pods that the user did not intend to.
func (c *Cache) isProjectBlockedLocked() (bool, error) {
	value, _ := c.getAttributeLocked(pod.KeyBlockProjectPods)
	if value == "" {
		return false, nil
	}
	isBlocked, err := metadata.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("project pods are left unchanged: %s: %w", pod.KeyBlockProjectPods, err)
	}
	return isBlocked, nil
}

// GetToken returns the value of the token key keyPrefix+name, or "". It reads Consul if manifestSource, the source of the
// effective manifest, is Consul, and instance metadata otherwise.
func (c *Cache) GetToken(keyPrefix string, name pod.Name, manifestSource pod.Source) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	tokenSource := manifestSource
	if tokenSource == pod.SourceProject {
		tokenSource = pod.SourceInstance
	}
	if state := c.sources[tokenSource]; state != nil {
		return state.snapshot[keyPrefix+string(name)]
	}
	return ""
}
