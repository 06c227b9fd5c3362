package yamlnode

import (
	"strings"
	"unicode/utf8"
)

// MarkEditable adds v to the EditableValues of its Parser.
func (v Value) MarkEditable() { v.parser.editable = append(v.parser.editable, v) }

// EditableValues returns the values passed to MarkEditable, in call order. A caller can replace them in Source without
// re-encoding the document, which would lose comments and layout.
func (p *Parser) EditableValues() []Value { return p.editable }

// FindOffset returns the byte offset in Parser.Source of the content of the scalar v, after any anchor, tag or quote.
// It returns false if the content is not written literally, for example because it is escaped or folded.
func (v Value) FindOffset() (int, bool) {
	source := v.parser.source
	offset := 0
	for range v.node.Line - 1 {
		lineLength := strings.IndexAny(source[offset:], "\r\n\u0085\u2028\u2029")
		if lineLength < 0 {
			return 0, false
		}
		offset += lineLength
		_, breakWidth := utf8.DecodeRuneInString(source[offset:])
		if strings.HasPrefix(source[offset:], "\r\n") {
			breakWidth = 2
		}
		offset += breakWidth
	}
	for range v.node.Column - 1 {
		_, runeWidth := utf8.DecodeRuneInString(source[offset:])
		offset += runeWidth
	}
	remainder := source[offset:]
	// Skip anchors, tags, block scalar headers and comments.
	for remainder != "" && strings.ContainsRune("&!|>#", rune(remainder[0])) {
		delimiters := " \t\r\n"
		if remainder[0] == '#' {
			delimiters = "\r\n"
		}
		remainder = strings.TrimLeft(remainder[max(strings.IndexAny(remainder, delimiters), 1):], " \t\r\n")
	}
	remainder = strings.TrimLeft(remainder, `"'`)
	return len(source) - len(remainder), strings.HasPrefix(remainder, v.node.Value)
}
