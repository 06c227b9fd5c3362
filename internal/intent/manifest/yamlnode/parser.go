// Package yamlnode reads typed values from YAML or JSON documents, and collects diagnostics with line numbers and
// field paths. It has no knowledge of any manifest format: Options and Schema describe what a format accepts.
//
// Accessors do not return errors. They record a diagnostic in the Parser and return a zero value, so one pass reports
// every error. Diagnostics contain no control characters.
package yamlnode

import (
	"errors"
	"fmt"
	"strings"
)

// Options are the parsing policies that differ between formats. The zero value is the strictest.
type Options struct {
	// FirstDocumentOnly makes Decode discard the text after the first document, which then need not be valid YAML.
	FirstDocumentOnly bool
	DuplicateKeys     DuplicateKeyPolicy
	// MergeOverridesEarlierKeys lets a "<<" key override the keys that precede it in the same map. The YAML
	// specification gives explicit keys precedence in any position.
	MergeOverridesEarlierKeys bool
	// UnknownFieldWarning returns the warning for a key that the schema does not list. suggestion is the result of
	// FormatSuggestion. If the function is nil, an unknown field is an error.
	UnknownFieldWarning func(key, suggestion string) string
}

// DuplicateKeyPolicy selects the handling of a key that occurs more than once in a map.
type DuplicateKeyPolicy int

const (
	// RejectDuplicates reports an error.
	RejectDuplicates DuplicateKeyPolicy = iota
	// KeepLastDuplicate uses the last value and reports a warning.
	KeepLastDuplicate
	// MergeDuplicateMaps is KeepLastDuplicate, except that two maps are merged, with precedence for the keys of the last.
	MergeDuplicateMaps
)

// Parser holds the options and the diagnostics for one input. It is not safe for concurrent use.
type Parser struct {
	options Options
	// source is the input as UTF-8. Node positions refer to it.
	source   string
	errors   diagnosticList
	warnings diagnosticList
	// misspellings are unknown fields that resemble known ones. Err includes them, because a field that was ignored
	// with a warning may be the cause of an error.
	misspellings []diagnostic
	editable     []Value
}

// NewParser returns a Parser for one input.
func NewParser(options Options) *Parser { return &Parser{options: options} }

// SetOptions replaces the options, for a caller that detects the format after Decode.
func (p *Parser) SetOptions(options Options) { p.options = options }

// Source returns the input of Decode as UTF-8, without a byte order mark.
func (p *Parser) Source() string { return p.source }

// Errorf records an error that applies to the whole input.
func (p *Parser) Errorf(format string, args ...any) {
	p.errors.addMessage(position{}, fmt.Sprintf(format, args...))
}

// HasErrors reports whether any error has been recorded.
func (p *Parser) HasErrors() bool { return len(p.errors.items) > 0 }

// Warnings returns the recorded warnings, sorted by line.
func (p *Parser) Warnings() []string { return p.warnings.formatLines() }

// FilterWarnings returns the recorded warnings whose line and field path satisfy keep, sorted by line.
func (p *Parser) FilterWarnings(keep func(line int, path string) bool) []string {
	var filtered diagnosticList
	for _, item := range p.warnings.items {
		if keep(item.line, item.path) {
			filtered.addMessage(item.position, item.message)
		}
	}
	return filtered.formatLines()
}

// Err returns an error that lists the recorded errors, one per line, or nil if there are none.
func (p *Parser) Err() error {
	if !p.HasErrors() {
		return nil
	}
	for _, misspelling := range p.misspellings {
		p.errors.addMessage(misspelling.position, misspelling.message)
	}
	lines := p.errors.formatLines()
	if cause := detectPasteError(p.source); cause != "" {
		lines = append(lines, cause)
	}
	return errors.New(strings.Join(lines, "\n"))
}

// detectPasteError describes a hard-to-see copy-and-paste artifact in source, or returns "" if it finds none.
func detectPasteError(source string) string {
	trimmed := strings.TrimSpace(source)
	switch {
	case strings.HasPrefix(trimmed, "```"):
		return "the text starts with a Markdown fence; remove the ``` lines"
	case strings.Contains(trimmed, `\n`) && !strings.Contains(trimmed, "\n") && trimmed[0] != '{':
		return `the text is one line with \n in it; put real line breaks there`
	}
	lineNumber := 0
	for line := range strings.Lines(source) {
		lineNumber++
		switch content := strings.TrimLeft(line, " \t"); {
		case strings.HasPrefix(content, "\u00a0") || strings.Contains(content, ":\u00a0") || strings.HasPrefix(content, "-\u00a0"):
			return fmt.Sprintf("line %d has a no-break space; use a plain one", lineNumber)
		case strings.HasPrefix(content, "//") && trimmed[0] == '{':
			return fmt.Sprintf("line %d has a // comment, which JSON does not allow", lineNumber)
		}
	}
	return ""
}
