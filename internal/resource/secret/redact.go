package secret

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	redactionMarker = "[secret]"
	// Redacting shorter values would corrupt messages, and the context of the marker would reveal the value.
	minRedactedBytes     = 4
	minRedactedLineBytes = 8
)

// Redact replaces each secret value in text with "[secret]". It also matches quoted and encoded values, and single lines
// of a multiline value. Call it before truncating text, because a partial value is not matched.
func (s *Set) Redact(text string) string {
	var covered []bool
	for _, value := range s.loadData().Hidden {
		for _, encoding := range listEncodings(value) {
			for offset, end := 0, 0; ; offset++ {
				i := strings.Index(text[offset:], encoding)
				if i < 0 {
					break
				}
				if covered == nil {
					covered = make([]bool, len(text))
				}
				offset += i
				for end = max(end, offset); end < offset+len(encoding); end++ {
					covered[end] = true
				}
			}
		}
	}
	if covered == nil {
		return text
	}
	var out strings.Builder
	for i, isCovered := range covered {
		if !isCovered {
			out.WriteByte(text[i])
		} else if i == 0 || !covered[i-1] {
			out.WriteString(redactionMarker)
		}
	}
	return out.String()
}

// listEncodings returns the distinct strings that represent value in a message.
func listEncodings(value string) []string {
	trimmed := strings.TrimSpace(value)
	if len(trimmed) < minRedactedBytes {
		return nil
	}
	jsonQuoted, _ := json.Marshal(trimmed) // cannot fail for a string
	goQuoted := strconv.Quote(trimmed)
	encodings := []string{
		trimmed, goQuoted[1 : len(goQuoted)-1], string(jsonQuoted[1 : len(jsonQuoted)-1]),
		url.QueryEscape(trimmed), url.PathEscape(trimmed),
		base64.RawStdEncoding.EncodeToString([]byte(value)),
	}
	for line := range strings.Lines(trimmed) {
		line = strings.TrimSpace(line)
		if len(line) >= minRedactedLineBytes {
			encodings = append(encodings, line)
		}
	}
	slices.Sort(encodings)
	return slices.Compact(encodings)
}
