package yamlnode

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Entry is one key of a map and its value.
type Entry struct {
	Key     string
	keyNode *yaml.Node
	Value
}

// Entries returns the entries of a map, sorted by key, after applying "<<" merges and the duplicate key policy.
func (v Value) Entries() []Entry {
	if !v.ExpectMap() {
		return nil
	}
	return slices.SortedFunc(maps.Values(v.collectEntries()), func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
}

func (v Value) collectEntries() map[string]Entry {
	entries := map[string]Entry{}
	explicitKeyLines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := resolveAlias(pair[0])
		entry := Entry{key.Value, key, v.parser.newValue(pair[1], position{pair[0].Line, v.joinPath(key.Value)})}
		switch {
		case key.Kind != yaml.ScalarNode:
			v.parser.newValue(key, position{key.Line, v.path}).Errorf("has a key that is not a scalar; is a {{ template }} left unfilled?")
		case key.ShortTag() == "!!merge":
			for _, merged := range v.listMergedEntries(entry.Value) {
				if _, isExplicit := explicitKeyLines[merged.Key]; !isExplicit || v.parser.options.MergeOverridesEarlierKeys {
					entries[merged.Key] = merged
				}
			}
		default:
			if previousLine, isDuplicate := explicitKeyLines[entry.Key]; isDuplicate {
				entry = entry.resolveDuplicate(entries[entry.Key], previousLine)
			}
			explicitKeyLines[entry.Key] = entry.line
			entries[entry.Key] = entry
		}
	}
	return entries
}

// listMergedEntries returns the entries that mergeValue, the value of a "<<" key, adds to v, in ascending precedence.
func (v Value) listMergedEntries(mergeValue Value) []Entry {
	sources := []Value{mergeValue}
	if mergeValue.hasKind(yaml.SequenceNode) {
		sources = mergeValue.Items()
	}
	var entries []Entry
	for _, source := range slices.Backward(sources) {
		source.path = v.path
		entries = append(entries, source.Entries()...)
	}
	return entries
}

// resolveDuplicate applies the duplicate key policy to e, which repeats the key of previous.
func (e Entry) resolveDuplicate(previous Entry, previousLine int) Entry {
	policy := e.parser.options.DuplicateKeys
	if policy == RejectDuplicates {
		e.Errorf("duplicates the key on line %d", previousLine)
		return e
	}
	e.Warnf("duplicates the key on line %d; the last value is used", previousLine)
	if policy == MergeDuplicateMaps && e.IsMap() && previous.IsMap() {
		mergeKey := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!merge", Value: "<<"}
		e.node = &yaml.Node{Kind: yaml.MappingNode, Content: append([]*yaml.Node{mergeKey, previous.node}, e.node.Content...)}
	}
	return e
}

// Peek returns the value of key and records no diagnostics. Use it before the schema of the map is known.
func (v Value) Peek(key string) Value {
	result := v.newMissingField(key)
	// A temporary parser receives the diagnostics of Entries.
	v.parser = NewParser(v.parser.options)
	for _, entry := range v.Entries() {
		if entry.Key == key {
			result.position = entry.position
			result.node = entry.node
		}
	}
	return result
}

// TextMap returns a map whose values are scalars. It returns nil for an empty map.
func (v Value) TextMap() map[string]string {
	entries := v.Entries()
	if len(entries) == 0 {
		return nil
	}
	result := make(map[string]string, len(entries))
	for _, entry := range entries {
		result[entry.Key] = entry.Text()
	}
	return result
}

func (v Value) newMissingField(key string) Value {
	return Value{parser: v.parser, position: position{v.line, v.joinPath(key)}}
}

var unquotedKeyPattern = NewPattern(`^[A-Za-z0-9_./=-]+$`)

// joinPath returns the path of the field key of v.
func (v Value) joinPath(key string) string {
	if len(key) > maxQuotedBytes || !unquotedKeyPattern().MatchString(key) {
		key = Quote(key)
	}
	if v.path == "" {
		return key
	}
	return v.path + "." + key
}
