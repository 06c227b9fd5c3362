package bundle

import (
	"regexp"
	"strconv"
	"strings"

	"berth/internal/intent/manifest/compose/embedded"
)

// maxSegmentBytes keeps an escaped line below the 19,995 characters that gpg signs.
const maxSegmentBytes = 2000

// encoder writes YAML and records the origin of each line. No line ends with a space, which a signature would not cover.
type encoder struct {
	text    strings.Builder
	origins []origin
	// files is the value of x-berth.files, and isInFiles is set while it is written.
	files     *node
	isInFiles bool
	// plainPattern matches text that needs no quotes in block style, and wordPattern text that is also always a string.
	plainPattern, wordPattern, keywordPattern *regexp.Regexp
}

// encodeDocument returns the text of root, with each $ in a value escaped against a second interpolation. The parser does
// not interpolate the embedded files.
func encodeDocument(root *node) (string, []origin) {
	e := &encoder{
		files:          root.getField(embedded.KeyExtension).getField(embedded.KeyFiles),
		plainPattern:   regexp.MustCompile(`^(?:[\w/]|[-+.][\w./])(?:[\w./@:+-]*[\w./])?$`),
		wordPattern:    regexp.MustCompile(`^[A-Za-z_][\w./-]*$`),
		keywordPattern: regexp.MustCompile(`^(?i:null|true|false|yes|no|on|off|y|n)$`),
	}
	e.writeLine(root.origin, strings.TrimSuffix(generatedHeader, "\n"))
	e.writeChildren(root, "")
	return e.text.String(), e.origins
}

func (e *encoder) writeLine(position origin, line string) {
	e.text.WriteString(line + "\n")
	e.origins = append(e.origins, position)
}

func (e *encoder) writeChildren(parent *node, indent string) {
	if parent == e.files {
		e.isInFiles = true
		defer func() { e.isInFiles = false }()
	}
	for _, item := range parent.items {
		e.writeValue(item, indent, "-")
	}
	for _, field := range parent.entries {
		key := field.key
		if !e.wordPattern.MatchString(key) || e.keywordPattern.MatchString(key) {
			key = strconv.Quote(key)
		}
		e.writeValue(field.value, indent, key+":")
	}
}

// writeValue writes value after prefix, which is a key or a dash.
func (e *encoder) writeValue(value *node, indent, prefix string) {
	switch {
	case value.kind == kindNull:
		e.writeLine(value.origin, indent+prefix+" null")
	case value.isPlain && e.plainPattern.MatchString(value.text):
		e.writeLine(value.origin, indent+prefix+" "+value.text)
	case value.kind == kindScalar:
		e.writeQuoted(value, indent, prefix)
	case len(value.items)+len(value.entries) > 0:
		e.writeLine(value.origin, indent+prefix)
		e.writeChildren(value, indent+"  ")
	case value.kind == kindList:
		e.writeLine(value.origin, indent+prefix+" []")
	default:
		e.writeLine(value.origin, indent+prefix+" {}")
	}
}

// writeQuoted writes a scalar in double quotes, with an escaped line break after each of its lines. Go's escape sequences for
// valid UTF-8 are a subset of YAML's.
func (e *encoder) writeQuoted(value *node, indent, prefix string) {
	line := indent + prefix + ` "`
	text := value.text
	if !e.isInFiles {
		text = strings.ReplaceAll(text, "$", "$$")
	}
	for i, segment := range splitSegments(text) {
		quoted := strconv.Quote(segment)
		if i > 0 {
			e.writeLine(value.origin, line+`\`)
			line = indent + " "
			if segment[0] == ' ' {
				line += `\`
			}
		}
		line += quoted[1 : len(quoted)-1]
	}
	e.writeLine(value.origin, line+`"`)
}

// splitSegments splits text after each line break, and wherever a segment reaches maxSegmentBytes.
func splitSegments(text string) []string {
	var segments []string
	start := 0
	for offset := range text {
		if offset > start && (text[offset-1] == '\n' || offset-start >= maxSegmentBytes) {
			segments = append(segments, text[start:offset])
			start = offset
		}
	}
	return append(segments, text[start:])
}
