package output

import (
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscape(t *testing.T) {
	for _, test := range []struct{ got, expected string }{
		{EscapeControlChars("naïve 日本 \"q\" \\ \ufffd"), "naïve 日本 \"q\" \\ \ufffd"},
		{EscapeControlChars("a\n\tb\r\x1b[2J\u009b\u202e\xff"), `a\n\tb\r\x1b[2J\u009b\u202e\xff`},
		{EscapeMultiline("a\n\tb\r"), "a\n\tb\\r"},
		{EscapeLogLine("\x1b[1;31mred\x1b[2J", true), "\x1b[1;31mred\\x1b[2J\x1b[0m"},
		{EscapeLogLine("\x1b[1;31mred\x1b]0;title\a", false), `red\x1b]0;title\a`},
	} {
		if test.got != test.expected {
			t.Errorf("expected %q, got %q", test.expected, test.got)
		}
	}
}

func FuzzEscapeLogLine(f *testing.F) {
	f.Add("\x1b[\x1b[m2J\xc2\x1b[0m\x9b")
	allowed := regexp.MustCompile("\x1b\\[[0-9;:]*m|[\t\n]")
	f.Fuzz(func(t *testing.T, line string) {
		for _, escaped := range []string{EscapeLogLine(line, true), EscapeLogLine(line, false)} {
			if !utf8.ValidString(escaped) || strings.ContainsFunc(allowed.ReplaceAllString(escaped, ""), unicode.IsControl) {
				t.Errorf("output contains invalid UTF-8 or a control character: %q", escaped)
			}
		}
	})
}
