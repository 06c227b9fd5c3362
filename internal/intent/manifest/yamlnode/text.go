package yamlnode

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeText returns input as UTF-8, without its byte order mark. input must be UTF-8, or UTF-16 with a byte order mark.
// Any other encoding is an error, because its name cannot be told from the bytes.
func DecodeText(input string) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), input)
	if err != nil {
		return "", fmt.Errorf("decode the text: %w", err)
	}
	if max(len(input), len(text)) > MaxInputBytes {
		return "", fmt.Errorf("the manifest is larger than the limit of %d KiB", MaxInputBytes>>10)
	}
	// The UTF-16 decoder replaces an invalid sequence with U+FFFD, and returns no error.
	wasConverted := !strings.HasSuffix(input, text)
	lineNumber := 0
	for line := range strings.Lines(text) {
		lineNumber++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") || wasConverted && strings.Contains(line, "\ufffd") {
			return "", fmt.Errorf("line %d: the text is not valid UTF-8; save the file as UTF-8", lineNumber)
		}
	}
	return text, nil
}

var leadingByteOrderMarkPattern = NewPattern(`(?m)^\x{feff}+`)

// removeByteOrderMarks removes the marks at the start of a line, where concatenating files leaves them.
func removeByteOrderMarks(text string) string {
	if !strings.Contains(text, "\ufeff") {
		return text
	}
	return leadingByteOrderMarkPattern().ReplaceAllString(text, "")
}
