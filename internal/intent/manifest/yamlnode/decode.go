package yamlnode

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Limits on one input. MaxDepth, MaxNodes and MaxExpandedBytes count an alias as a copy of its anchor.
const (
	MaxInputBytes    = 512 << 10
	MaxDepth         = 64
	MaxNodes         = 200_000
	MaxExpandedBytes = 4 << 20
)

// Decode returns the non-null documents of input. It records an error and returns nil if input is malformed, exceeds a
// limit or has no such document.
func (p *Parser) Decode(input string) []Value {
	documents, err := p.decodeDocuments(input)
	if err != nil {
		p.Errorf("%v", err)
		return nil
	}
	if len(documents) == 0 {
		p.Errorf("the manifest is empty")
	}
	return documents
}

func (p *Parser) decodeDocuments(input string) ([]Value, error) {
	source, err := DecodeText(input)
	if err != nil {
		return nil, err
	}
	source = removeByteOrderMarks(source)
	if json.Valid([]byte(source)) {
		source = normalizeJSON(source)
	}
	p.source = source
	if p.options.FirstDocumentOnly {
		source = p.cutFirstDocument(source)
	}

	var documents []Value
	var size expandedSize
	decoder := yaml.NewDecoder(strings.NewReader(source))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, translateSyntaxError(err, source)
		}
		for _, root := range document.Content {
			if err := size.addNode(root, 1); err != nil {
				return nil, err
			}
			if value := p.newValue(root, position{line: root.Line}); value.IsSet() {
				documents = append(documents, value)
			}
		}
	}
}

// jsonOnlyPattern also matches every other escape sequence, so that an escaped backslash cannot start a surrogate pair.
var jsonOnlyPattern = NewPattern(`\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\.|[\x{7f}-\x{9f}\x{2028}\x{2029}\x{fffe}\x{ffff}]`)

// normalizeJSON returns equivalent JSON that is also valid YAML. It decodes surrogate pairs, and escapes the characters
// that YAML forbids or treats as line breaks.
func normalizeJSON(source string) string {
	return jsonOnlyPattern().ReplaceAllStringFunc(source, func(match string) string {
		var decoded string
		switch {
		case match[0] != '\\':
			return fmt.Sprintf(`\u%04x`, []rune(match)[0])
		case len(match) > len(`\n`) && json.Unmarshal([]byte(`"`+match+`"`), &decoded) == nil:
			return decoded
		}
		return match
	})
}

// cutFirstDocument returns source up to the end of its first document, and warns if any content follows.
func (p *Parser) cutFirstDocument(source string) string {
	var offset, lineNumber int
	endOffset := len(source)
	hasContent := false
	for line := range strings.Lines(source) {
		lineNumber++
		content := strings.TrimSpace(line)
		hasMarkerPrefix := strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")
		if hasMarkerPrefix && (len(content) == 3 || line[3] == ' ' || line[3] == '\t') {
			content = strings.TrimSpace(content[3:])
			if hasContent {
				endOffset = min(endOffset, offset)
			}
		}
		if content != "" && content[0] != '#' && line[0] != '%' {
			if endOffset < len(source) {
				p.warnings.addMessage(position{line: lineNumber}, "only the first YAML document is read")
				break
			}
			hasContent = true
		}
		offset += len(line)
	}
	return source[:endOffset]
}

// translateSyntaxError makes an error of the YAML library safe to print and adds a remedy where one is known. It
// matches message text because the library has no error codes.
func translateSyntaxError(err error, source string) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	// The library quotes the anchor name, which may be an unquoted password that starts with "*".
	if loadErr, ok := errors.AsType[*yaml.LoadError](err); ok && strings.HasPrefix(loadErr.Message, "unknown anchor") {
		message = fmt.Sprintf("line %d: an alias refers to an undefined anchor; quote a value that starts with *", loadErr.Mark.Line)
	}
	switch {
	case strings.Contains(message, "exceeded max depth"):
		return fmt.Errorf("the manifest is nested deeper than the limit of %d levels", MaxDepth)
	case strings.Contains(source, "\n\t") && !strings.HasPrefix(strings.TrimSpace(source), "{"):
		message += "; indent with spaces, not tabs"
	}
	escaped := strconv.Quote(message)
	return errors.New("not valid YAML or JSON: " + strings.ReplaceAll(escaped[1:len(escaped)-1], `\\`, `\`))
}

// expandedSize measures documents with their aliases expanded. The limits that it enforces bound the cost of every
// later traversal.
type expandedSize struct{ nodeCount, byteCount int }

// addNode counts node and its descendants, and returns an error as soon as a limit is exceeded.
func (s *expandedSize) addNode(node *yaml.Node, depth int) error {
	line := node.Line
	node = resolveAlias(node)
	s.nodeCount++
	s.byteCount += len(node.Value)
	switch {
	case depth > MaxDepth:
		return fmt.Errorf("line %d: the manifest is nested deeper than the limit of %d levels", line, MaxDepth)
	case s.nodeCount > MaxNodes || s.byteCount > MaxExpandedBytes:
		return fmt.Errorf("line %d: with its aliases expanded, the manifest exceeds the limit of %d values or %d MiB",
			line, MaxNodes, MaxExpandedBytes>>20)
	}
	for _, child := range node.Content {
		if err := s.addNode(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
