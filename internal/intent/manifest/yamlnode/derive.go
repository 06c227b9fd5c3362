package yamlnode

import "go.yaml.in/yaml/v4"

// The functions of this file build values from others, for a format that substitutes or merges before it parses. A derived value
// has the position of the value from which it was built, and its children keep their lines.

// Tag returns the short form of the explicit or implied tag of v, such as "!!int" or "!reset".
func (v Value) Tag() string {
	if !v.IsSet() {
		return "!!null"
	}
	return v.node.ShortTag()
}

// IsDerived reports whether v is set and is not written in Parser.Source.
func (v Value) IsDerived() bool { return v.IsSet() && v.node.Column == 0 }

// AsNull returns a null value at the position of v.
func (v Value) AsNull() Value {
	v.node = nil
	return v
}

// WithText returns a string at the position of v.
func (v Value) WithText(text string) Value {
	v.node = newStringNode(text, v.line)
	return v
}

// WithItems returns a list at the position of v.
func (v Value) WithItems(items []Value) Value {
	v.node = &yaml.Node{Kind: yaml.SequenceNode, Line: v.line}
	for _, item := range items {
		v.node.Content = append(v.node.Content, item.newReferenceNode())
	}
	return v
}

// WithEntries returns a map at the position of v. The keys of entries must be distinct.
func (v Value) WithEntries(entries []Entry) Value {
	v.node = &yaml.Node{Kind: yaml.MappingNode, Line: v.line}
	for _, entry := range entries {
		v.node.Content = append(v.node.Content, newStringNode(entry.Key, entry.line), entry.newReferenceNode())
	}
	return v
}

func newStringNode(text string, line int) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Line: line}
}

// newReferenceNode returns a node that resolves to v and has its line.
func (v Value) newReferenceNode() *yaml.Node {
	if !v.IsSet() {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: v.line}
	}
	return &yaml.Node{Kind: yaml.AliasNode, Alias: v.node, Line: v.line}
}

// SizeCounter applies MaxNodes and MaxExpandedBytes to the sum of several values. Its zero value is ready to use.
type SizeCounter struct{ size expandedSize }

// Add counts v and its descendants, and reports whether the sum is within the limits.
func (c *SizeCounter) Add(v Value) bool { return c.size.addNode(v.newReferenceNode(), 1) == nil }
