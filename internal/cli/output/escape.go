// Package output formats text for a terminal or a pipe: tables, color, and escaping of untrusted text.
package output

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// EscapeControlChars replaces control characters, bidirectional controls and invalid UTF-8 with Go escape sequences.
// It also escapes newlines and tabs, so the result fits in one table cell.
func EscapeControlChars(text string) string { return escapeExcept(text, "") }

// EscapeMultiline is like EscapeControlChars, but preserves newlines and tabs.
func EscapeMultiline(text string) string { return escapeExcept(text, "\n\t") }

func escapeExcept(text, allowedChars string) string {
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		text = text[size:]
		invalid := r == utf8.RuneError && size == 1
		if (invalid || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) && !strings.ContainsRune(allowedChars, r) {
			char = strings.Trim(strconv.QuoteToASCII(char), `"`)
		}
		escaped.WriteString(char)
	}
	return escaped.String()
}

// EscapeLogLine is like EscapeMultiline, except for SGR (color) sequences. If keepColor is true, they are preserved and
// the attributes are reset at the end of line; otherwise they are removed.
func EscapeLogLine(line string, keepColor bool) string {
	const csi = "\x1b[" // Control Sequence Introducer
	segments := strings.Split(line, csi)
	var escaped strings.Builder
	escaped.WriteString(EscapeMultiline(segments[0]))
	for _, segment := range segments[1:] {
		rest, isSGR := strings.CutPrefix(strings.TrimLeft(segment, "0123456789;:"), "m")
		if !isSGR {
			rest = csi + segment
		} else if keepColor {
			escaped.WriteString(csi + segment[:len(segment)-len(rest)])
		}
		escaped.WriteString(EscapeMultiline(rest))
	}
	if keepColor && len(segments) > 1 {
		escaped.WriteString(csi + "0m")
	}
	return escaped.String()
}
