package yamlnode

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// MaxDiagnostics is the number of errors, and of warnings, that are listed. Further ones are only counted.
const MaxDiagnostics = 50

// position is a line number and a field path. Line 0 refers to the whole input.
type position struct {
	line int
	path string
}

type diagnostic struct {
	position
	message string
}

// diagnosticList keeps only the first message for each position, because later ones are consequences of it.
type diagnosticList struct {
	items    []diagnostic
	reported map[position]bool
}

func (l *diagnosticList) addMessage(location position, message string) {
	if l.reported[location] {
		return
	}
	if l.reported == nil {
		l.reported = map[position]bool{}
	}
	l.reported[location] = true
	if !l.isFull() {
		l.items = append(l.items, diagnostic{location, message})
	}
}

func (l *diagnosticList) isFull() bool { return len(l.items) >= MaxDiagnostics }

func (l *diagnosticList) formatLines() []string {
	slices.SortStableFunc(l.items, func(a, b diagnostic) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	for _, item := range l.items {
		line := item.message
		if item.path != "" {
			line = item.path + ": " + line
		}
		if item.line > 0 {
			line = fmt.Sprintf("line %d: %s", item.line, line)
		}
		lines = append(lines, line)
	}
	if omittedCount := len(l.reported) - len(l.items); omittedCount > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", omittedCount))
	}
	return lines
}

// maxQuotedBytes limits the user input that a diagnostic repeats.
const maxQuotedBytes = 100

// Quote truncates and escapes user input for use in a diagnostic.
func Quote(text string) string {
	if len(text) > maxQuotedBytes {
		return strconv.Quote(strings.ToValidUTF8(text[:maxQuotedBytes], "")) + "..."
	}
	return strconv.Quote(text)
}

// FindClosest returns the candidate of which word is probably a misspelling, or "". It ignores case and underscores,
// and allows an edit distance of 1 to 3, depending on the length of word.
func FindClosest(word string, candidates []string) string {
	normalize := func(text string) string { return strings.ToLower(strings.ReplaceAll(text, "_", "")) }
	word = normalize(word)
	closest := ""
	distanceLimit := min(len(word)/4, 2) + 2
	for _, candidate := range candidates {
		if len(word) >= len(candidate)+distanceLimit {
			continue
		}
		if distance := levenshtein.ComputeDistance(word, normalize(candidate)); distance < distanceLimit {
			closest = candidate
			distanceLimit = distance
		}
	}
	return closest
}

// FormatSuggestion returns the message suffix "; did you mean X?" for the result of FindClosest, or "" if there is none.
func FormatSuggestion(word string, candidates []string) string {
	if closest := FindClosest(word, candidates); closest != "" {
		return "; did you mean " + closest + "?"
	}
	return ""
}

// JoinAlternatives formats a non-empty list as "a, b or c".
func JoinAlternatives(words []string) string {
	lastIndex := len(words) - 1
	if lastIndex == 0 {
		return words[0]
	}
	return strings.Join(words[:lastIndex], ", ") + " or " + words[lastIndex]
}
