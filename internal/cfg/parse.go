package cfg

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxErrors = 20

// parser is used instead of an INI library, because those do not record the line number of a key.
type parser struct {
	setters map[string]map[string]setter
	section string
	// assignments maps "section key" to the assignment that set it.
	assignments map[string]assignment
}

type assignment struct {
	line  int
	value string
}

func parseFile(path string, data []byte) (Config, error) {
	data, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	c := Default()
	c.Path = path
	p := parser{setters: c.buildSetters(), assignments: map[string]assignment{}}
	var errs []error
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for i, line := range strings.Split(lines, "\n") {
		if err := p.parseLine(i+1, strings.TrimSpace(stripComment(line))); err != nil {
			errs = append(errs, fmt.Errorf("%s:%d: %w", path, i+1, err))
			if len(errs) == maxErrors {
				break
			}
		}
	}
	if len(errs) > 0 {
		return Config{}, errors.Join(errs...)
	}
	return c, nil
}

func (p *parser) parseLine(number int, line string) error {
	if line == "" {
		return nil
	}
	if line[0] == '[' && line[len(line)-1] == ']' {
		p.section = normalizeName(line[1 : len(line)-1])
		if p.setters[p.section] == nil {
			return fmt.Errorf("unknown section [%.40s]; the sections are %s", p.section, joinSortedKeys(p.setters))
		}
		return nil
	}
	separatorIndex := strings.IndexAny(line, "=:")
	isInvalidKeyRune := func(r rune) bool { return r != '_' && r != '.' && !unicode.IsLetter(r) }
	if separatorIndex <= 0 || strings.ContainsFunc(normalizeName(line[:separatorIndex]), isInvalidKeyRune) {
		return errors.New("expected [section] or key = value")
	}
	key := normalizeName(line[:separatorIndex])
	value := trimQuotes(strings.TrimSpace(line[separatorIndex+1:]))
	keys := p.setters[p.section]
	switch {
	case p.section == "":
		return fmt.Errorf("key %.40s must follow a [section] line", key)
	case keys == nil:
		return nil // the unknown section has already been reported
	case keys[key] == nil:
		return fmt.Errorf("unknown key %.40s in [%s], which has only %s", key, p.section, joinSortedKeys(keys))
	}
	if err := p.assignValue(key, assignment{number, value}); err != nil {
		return fmt.Errorf("[%s] %s: %w", p.section, key, err)
	}
	return nil
}

func (p *parser) assignValue(key string, current assignment) error {
	id := p.section + " " + key
	if previous, ok := p.assignments[id]; ok && previous.value != current.value {
		return fmt.Errorf("conflicts with the value on line %d; remove one", previous.line)
	}
	p.assignments[id] = current
	switch {
	case current.value == "":
		return nil
	case strings.ContainsAny(current.value[:1], `"'`) && !strings.Contains(current.value[1:], current.value[:1]):
		return errUnclosedQuote
	}
	return p.setters[p.section][key](current.value)
}

func normalizeName(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "-", "_")
}

func joinSortedKeys[T any](m map[string]T) string {
	return strings.Join(slices.Sorted(maps.Keys(m)), ", ")
}
