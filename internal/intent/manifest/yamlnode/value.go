package yamlnode

import (
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// Value is a node and its position in a document. A missing field is also a Value, so that errors can refer to it.
type Value struct {
	parser *Parser
	position
	// node is nil if the value is missing or null. It is never an alias.
	node *yaml.Node
	// suppressErrors is set on a missing value whose parent already has an error.
	suppressErrors bool
}

func (p *Parser) newValue(node *yaml.Node, location position) Value {
	node = resolveAlias(node)
	if node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" {
		node = nil
	}
	return Value{parser: p, position: location, node: node}
}

// Line returns the 1-based line number of v. For a missing field, it is the line of the parent.
func (v Value) Line() int { return v.line }

// LastLine returns the line on which the last descendant of v starts. An alias counts where it is written.
func (v Value) LastLine() int {
	node := v.node
	if node == nil {
		return v.line
	}
	for len(node.Content) > 0 {
		node = node.Content[len(node.Content)-1]
	}
	return max(node.Line, v.line)
}

// Path returns the field path of v, such as "spec.containers[0].image".
func (v Value) Path() string { return v.path }

// IsSet reports whether v is present and not null.
func (v Value) IsSet() bool { return v.node != nil }

// IsEmpty reports whether v is missing, null, "", [] or {}.
func (v Value) IsEmpty() bool { return !v.IsSet() || v.node.Value == "" && len(v.node.Content) == 0 }

// IsMap reports whether v is a map.
func (v Value) IsMap() bool { return v.hasKind(yaml.MappingNode) }

// IsList reports whether v is a list.
func (v Value) IsList() bool { return v.hasKind(yaml.SequenceNode) }

func (v Value) hasKind(kind yaml.Kind) bool { return v.IsSet() && v.node.Kind == kind }

// Or returns v if it is set, and fallback otherwise.
func (v Value) Or(fallback Value) Value {
	if v.IsSet() {
		return v
	}
	return fallback
}

// Errorf records an error at v. Only the first error at each position is kept.
func (v Value) Errorf(format string, args ...any) {
	if !v.suppressErrors {
		v.parser.errors.addMessage(v.position, fmt.Sprintf(format, args...))
	}
}

// IsErrorListed reports whether an error recorded now would be listed. Past MaxDiagnostics, a costly suggestion is wasted.
func (v Value) IsErrorListed() bool { return !v.parser.errors.isFull() }

// Warnf records a warning at v. Only the first warning at each position is kept.
func (v Value) Warnf(format string, args ...any) {
	v.parser.warnings.addMessage(v.position, fmt.Sprintf(format, args...))
}

// Required records an error if v is missing, null or "". It returns v.
func (v Value) Required() Value {
	if !v.IsSet() || v.hasKind(yaml.ScalarNode) && v.IsEmpty() {
		v.Errorf("is required")
	}
	return v
}

// SuppressErrorsIfMissing returns a copy of v that, if v is not set, records no errors for itself or its fields.
func (v Value) SuppressErrorsIfMissing() Value {
	v.suppressErrors = !v.IsSet()
	return v
}

// ExpectMap reports whether v is a map. It records an error if v is set and has another type.
func (v Value) ExpectMap() bool { return v.expectKind(yaml.MappingNode) }

func (v Value) expectKind(kind yaml.Kind) bool {
	if !v.IsSet() || v.hasKind(kind) {
		return v.IsSet()
	}
	subject := ""
	if v.path == "" {
		subject = "the document "
	}
	v.Errorf("%smust be %s, not %s", subject, formatKind(kind), formatKind(v.node.Kind))
	return false
}

func formatKind(kind yaml.Kind) string {
	switch kind {
	case yaml.MappingNode:
		return "a map"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a scalar"
	}
}

// Items returns the items of a list.
func (v Value) Items() []Value {
	if !v.expectKind(yaml.SequenceNode) {
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.parser.newValue(node, position{node.Line, v.path + "[" + strconv.Itoa(i) + "]"})
	}
	return items
}

// ParseItems applies parse to each item of a list. It returns nil for an empty list, so that the result is unchanged
// by a JSON round trip with omitempty.
func (v Value) ParseItems[T any](parse func(Value) T) []T {
	var results []T
	for _, item := range v.Items() {
		results = append(results, parse(item))
	}
	return results
}
