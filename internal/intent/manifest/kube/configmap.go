package kube

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
)

type configMap struct {
	sortedKeys []string
	items      map[string]configMapItem
}

type configMapItem struct {
	data string
	// isBinary is set for an item of binaryData, which can be a file but not a variable.
	isBinary bool
}

const maxConfigMapKeyLength = 253

var configMapKeyPattern = yamlnode.NewPattern(`^[A-Za-z0-9_.-]+$`)

func (s *resourceSet) parseConfigMap(object yamlnode.Object) {
	object.Get("apiVersion").Text() // Validates the type only.
	config := &configMap{items: map[string]configMapItem{}}
	for _, entry := range object.Get("data").Entries() {
		config.addItem(entry, configMapItem{data: entry.Text()})
	}
	for _, entry := range object.Get("binaryData").Entries() {
		data, err := base64.StdEncoding.DecodeString(entry.Text())
		if err != nil {
			entry.Errorf("is not valid base64")
		}
		config.addItem(entry, configMapItem{data: string(data), isBinary: true})
	}
	config.sortedKeys = slices.Sorted(maps.Keys(config.items))

	nameField := object.Get("metadata").Object(metadataSchema).Get("name")
	name := nameField.Required().Text()
	if _, ok := s.configMaps[name]; ok {
		nameField.Errorf("another ConfigMap is named %s", yamlnode.Quote(name))
	}
	s.configMaps[name] = config
}

func (c *configMap) addItem(entry yamlnode.Entry, item configMapItem) {
	key := entry.Key
	if len(key) > maxConfigMapKeyLength || !configMapKeyPattern().MatchString(key) || key == "." || strings.HasPrefix(key, "..") {
		entry.Errorf("is not a ConfigMap key: use up to %d letters, digits, '-', '_' or '.'", maxConfigMapKeyLength)
	}
	if _, ok := c.items[key]; ok {
		entry.Errorf("duplicates a key of data")
	}
	c.items[key] = item
}

// configMapRef is a resolved reference to a ConfigMap. A missing ConfigMap has no items.
type configMapRef struct {
	configMap
	name     string
	optional bool
}

// resolveConfigMap resolves an object with the fields name and optional.
func (b *specBuilder) resolveConfigMap(reference yamlnode.Object) configMapRef {
	nameField := reference.Get("name")
	resolved := configMapRef{name: nameField.Required().Text(), optional: reference.Get("optional").Bool()}
	if config, ok := b.configMaps[resolved.name]; ok {
		resolved.configMap = *config
	} else if !resolved.optional {
		nameField.Errorf("no ConfigMap is named %s; add it to this manifest as another YAML document, after a --- line",
			yamlnode.Quote(resolved.name))
		// Suppress a further error for each of its keys.
		resolved.optional = true
	}
	return resolved
}

// findItem returns the item that keyField names. A missing item is an error unless the reference is optional.
func (r configMapRef) findItem(keyField yamlnode.Value, allowBinary bool) (configMapItem, bool) {
	item, exists := r.items[keyField.Required().Text()]
	found := exists && (allowBinary || !item.isBinary)
	if !found && !r.optional {
		keyField.Errorf("ConfigMap %s has no key %s", yamlnode.Quote(r.name), yamlnode.Quote(keyField.Text()))
	}
	return item, found
}

// addCopiedBytes counts data that the reference at field copies into the spec, and reports whether the total is within
// the limit. Like aliases, many references to one ConfigMap multiply its size.
func (b *specBuilder) addCopiedBytes(field yamlnode.Value, byteCount int) bool {
	const overheadPerCopy = 64
	wasWithinLimit := b.copiedBytes <= yamlnode.MaxExpandedBytes
	b.copiedBytes += byteCount + overheadPerCopy
	isWithinLimit := b.copiedBytes <= yamlnode.MaxExpandedBytes
	if wasWithinLimit && !isWithinLimit {
		field.Errorf("references to ConfigMaps and the downward API copy more than the limit of %d MiB", yamlnode.MaxExpandedBytes>>20)
	}
	return isWithinLimit
}
