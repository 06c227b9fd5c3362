package output

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzWrapLine(f *testing.F) {
	for _, line := range []string{"", "one two three four", " leading  and trailing ", strings.Repeat("é", 20) + " x"} {
		f.Add(line, uint8(6))
		f.Add(line, uint8(0))
	}
	f.Fuzz(func(t *testing.T, line string, extraWidth uint8) {
		line = EscapeControlChars(line)
		width := int(extraWidth) + 1
		lines := WrapLine(line, width)
		for _, wrapped := range lines {
			if utf8.RuneCountInString(wrapped) > width {
				t.Errorf("line %q exceeds width %d", wrapped, width)
			}
		}
		if strings.ReplaceAll(strings.Join(lines, ""), " ", "") != strings.ReplaceAll(line, " ", "") {
			t.Errorf("the lines %q lack part of %q", lines, line)
		}
	})
}
