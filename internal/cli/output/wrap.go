package output

import "strings"

// WrapLine splits line into lines of at most width runes. It breaks at spaces, and within a word only if that is longer
// than width. width must be positive.
func WrapLine(line string, width int) []string {
	var lines []string
	rest := []rune(line)
	for len(rest) > width {
		end := width
		for end > 0 && rest[end] != ' ' {
			end--
		}
		next := end + 1
		if end == 0 {
			end = width
			next = width
		}
		lines = append(lines, strings.TrimRight(string(rest[:end]), " "))
		rest = rest[next:]
	}
	return append(lines, string(rest))
}
