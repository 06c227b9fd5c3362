package cfg

import (
	"errors"
	"strings"
	"unicode"
)

var errUnclosedQuote = errors.New("a quote is not closed")

// quoteTracker tracks single and double quotes in a text. There are no escape sequences, so Windows paths need no escaping.
type quoteTracker struct{ openQuote rune }

// consumeRune processes the next rune, and reports whether it opened or closed a quote.
func (q *quoteTracker) consumeRune(r rune) bool {
	switch {
	case q.openQuote == 0 && (r == '"' || r == '\''):
		q.openQuote = r
	case q.openQuote != 0 && r == q.openQuote:
		q.openQuote = 0
	default:
		return false
	}
	return true
}

// stripComment truncates line at the first '#' or ';' that is outside quotes and starts the line or follows whitespace.
func stripComment(line string) string {
	var q quoteTracker
	previous := ' '
	for i, r := range line {
		q.consumeRune(r)
		if q.openQuote == 0 && (r == '#' || r == ';') && unicode.IsSpace(previous) {
			return line[:i]
		}
		previous = r
	}
	return line
}

// trimQuotes removes one pair of quotes that encloses all of s.
func trimQuotes(s string) string {
	if len(s) >= 2 && (s[0] == '"' || s[0] == '\'') && strings.IndexByte(s[1:], s[0]) == len(s)-2 {
		return s[1 : len(s)-1]
	}
	return s
}

// splitWords splits s at the separators outside quotes, and removes the quotes.
func splitWords(s string, isSeparator func(rune) bool) ([]string, error) {
	var (
		quotes quoteTracker
		words  []string
		word   []rune
		inWord bool
	)
	for _, r := range s + " " {
		switch {
		case quotes.consumeRune(r):
			inWord = true
		case quotes.openQuote != 0 || !isSeparator(r):
			word = append(word, r)
			inWord = true
		case inWord:
			words = append(words, string(word))
			word = word[:0]
			inWord = false
		}
	}
	if quotes.openQuote != 0 {
		return nil, errUnclosedQuote
	}
	return words, nil
}
