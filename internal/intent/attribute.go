package intent

import "berth/internal/pod"

// GetAttribute returns the value of key in instance metadata, or else in project metadata.
func (c *Cache) GetAttribute(key string) (string, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.getAttributeLocked(key)
}

func (c *Cache) getAttributeLocked(key string) (string, bool) {
	for _, source := range []pod.Source{pod.SourceInstance, pod.SourceProject} {
		if state := c.sources[source]; state != nil {
			if value, ok := state.snapshot[key]; ok {
				return value, true
			}
		}
	}
	return "", false
}

type attributeWatcher struct {
	key      string
	onChange func(value string)
	// lastValue is nil before the first call of onChange.
	lastValue *string
}

// WatchAttribute calls onChange with the result of GetAttribute(key), first when no missing snapshot can alter that
// result, and then after each change. The call precedes the pod notifications of the same snapshot. The cache is locked
// during the call, so onChange must not block or use the cache.
func (c *Cache) WatchAttribute(key string, onChange func(value string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers = append(c.watchers, &attributeWatcher{key: key, onChange: onChange})
	c.notifyWatchersLocked()
}

func (c *Cache) notifyWatchersLocked() {
	if c.sources[pod.SourceInstance] == nil {
		return
	}
	for _, watcher := range c.watchers {
		value, isSet := c.getAttributeLocked(watcher.key)
		isFinal := isSet || c.sources[pod.SourceProject] != nil
		if isFinal && (watcher.lastValue == nil || *watcher.lastValue != value) {
			watcher.lastValue = &value
			watcher.onChange(value)
		}
	}
}
