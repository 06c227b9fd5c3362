package bundle

import (
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
)

type nodeKind int

const (
	kindNull nodeKind = iota
	kindScalar
	kindList
	kindMap
)

// The tags with which a later file discards what an earlier one has set.
const (
	tagReset    = "!reset"
	tagOverride = "!override"
)

// node is a YAML value without aliases, and the position at which it was written. Accessors accept a nil node, which is a
// missing value.
type node struct {
	origin
	kind nodeKind
	tag  string

	text string
	// isPlain is set for a scalar that has no quotes, so that it may be a number or a boolean.
	isPlain bool
	// variables are the names of the variables that were substituted in text.
	variables []string
	// literalText is text without the values of variables. It is set only with variables.
	literalText string

	items []*node
	// entries are sorted by key.
	entries []entry
	// context is set for a service, a secret and a config. It belongs to the last file that has defined the node.
	context *fileContext
}

type entry struct {
	key   string
	value *node
}

func newScalar(position origin, text string) *node {
	return &node{origin: position, kind: kindScalar, text: text}
}

func newPlainScalar(position origin, text string) *node {
	return &node{origin: position, kind: kindScalar, text: text, isPlain: true}
}

func newList(position origin, items ...*node) *node {
	return &node{origin: position, kind: kindList, items: items}
}

func newMap(position origin) *node { return &node{origin: position, kind: kindMap} }

// convertValue returns the tree of value, which is in the file fileName.
func convertValue(fileName string, value yamlnode.Value) *node {
	result := &node{origin: origin{fileName, value.Line(), value.Path()}, tag: value.Tag()}
	switch {
	case value.IsMap():
		result.kind = kindMap
		for _, field := range value.Entries() {
			result.entries = append(result.entries, entry{field.Key, convertValue(fileName, field.Value)})
		}
	case value.IsList():
		result.kind = kindList
		for _, item := range value.Items() {
			result.items = append(result.items, convertValue(fileName, item))
		}
	case value.IsSet():
		result.kind = kindScalar
		result.text = value.Text()
		result.isPlain = value.IsPlain()
	}
	return result
}

func (n *node) hasKind(kind nodeKind) bool { return n != nil && n.kind == kind }

func (n *node) isSet() bool { return n != nil && n.kind != kindNull }

func (n *node) getText() string {
	if n == nil {
		return ""
	}
	return n.text
}

func (n *node) isTrue() bool {
	return slices.Contains([]string{"true", "yes", "y", "on"}, strings.ToLower(n.getText()))
}

// isFalse differs from !isTrue for a missing value.
func (n *node) isFalse() bool { return n.isSet() && !n.isTrue() }

// withText returns a copy of the scalar n that has another text.
func (n *node) withText(text string) *node {
	result := *n
	result.text = text
	result.isPlain = false
	return &result
}

func (n *node) listEntries() []entry {
	if n == nil {
		return nil
	}
	return slices.Clone(n.entries)
}

// listItems returns the items of a list. Any other value that is set is a list of one item.
func (n *node) listItems() []*node {
	switch {
	case n.hasKind(kindList):
		return n.items
	case n.isSet():
		return []*node{n}
	}
	return nil
}

func (n *node) findEntry(key string) (int, bool) {
	if n == nil {
		return 0, false
	}
	return slices.BinarySearchFunc(n.entries, key, func(candidate entry, key string) int { return strings.Compare(candidate.key, key) })
}

func (n *node) getField(key string) *node {
	if index, found := n.findEntry(key); found {
		return n.entries[index].value
	}
	return nil
}

// getScalarOrField returns n if it has the short syntax, and its field key otherwise.
func (n *node) getScalarOrField(key string) *node {
	if n.hasKind(kindScalar) {
		return n
	}
	return n.getField(key)
}

// setField has no effect unless n is a map. The parser reports a value of another kind.
func (n *node) setField(key string, value *node) {
	if index, found := n.findEntry(key); found {
		n.entries[index].value = value
	} else if n.hasKind(kindMap) {
		n.entries = slices.Insert(n.entries, index, entry{key, value})
	}
}

// removeField deletes the field key and returns its value.
func (n *node) removeField(key string) *node {
	value := n.getField(key)
	if index, found := n.findEntry(key); found {
		n.entries = slices.Delete(n.entries, index, index+1)
	}
	return value
}

// ensureMap returns the field key, which it first sets to an empty map if it is missing or null.
func (n *node) ensureMap(key string) *node {
	if field := n.getField(key); field.isSet() {
		return field
	}
	field := newMap(n.origin)
	n.setField(key, field)
	return field
}

func (n *node) cloneTree() *node {
	result := *n
	result.items = nil
	result.entries = nil
	for _, item := range n.items {
		result.items = append(result.items, item.cloneTree())
	}
	for _, field := range n.entries {
		result.entries = append(result.entries, entry{field.key, field.value.cloneTree()})
	}
	return &result
}

// visitScalars calls visit for each scalar in the tree of n, other than keys.
func (n *node) visitScalars(visit func(*node)) {
	if n == nil {
		return
	}
	if n.kind == kindScalar {
		visit(n)
	}
	for _, item := range n.items {
		item.visitScalars(visit)
	}
	for _, field := range n.entries {
		field.value.visitScalars(visit)
	}
}

// hasSameContent reports whether two trees differ at most in their origins and quoting.
func hasSameContent(a, b *node) bool {
	return a.kind == b.kind && a.text == b.text && slices.EqualFunc(a.items, b.items, hasSameContent) &&
		slices.EqualFunc(a.entries, b.entries, func(a, b entry) bool { return a.key == b.key && hasSameContent(a.value, b.value) })
}
