package fakelogging

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// predicate reports whether an entry, in its JSON form, matches a part of a filter.
type predicate func(entry map[string]any) bool

// tokenPattern matches space, a comment, a string, an operator or a word.
var tokenPattern = regexp.MustCompile(`^(?:\s+|--.*|"(?:[^"\\\n]|\\.)*"|=~|!~|!=|<=|>=|[=<>:().-]|[\w*][\w*+-]*)`)

// filterParser parses the Logging query language. NOT has the highest precedence, then OR, then AND, which may be implicit. Of
// the functions, it has only log_id.
type filterParser struct{ tokens []string }

func parseFilter(filter string) (predicate, error) {
	var p filterParser
	for rest := filter; rest != ""; {
		token := tokenPattern.FindString(rest)
		if token == "" {
			return nil, fmt.Errorf("syntax error at offset %d", len(filter)-len(rest))
		}
		rest = rest[len(token):]
		if strings.TrimSpace(token) != "" && !strings.HasPrefix(token, "--") {
			p.tokens = append(p.tokens, token)
		}
	}
	if len(p.tokens) == 0 {
		return func(map[string]any) bool { return true }, nil
	}
	matches, err := p.parseConjunction(p.parseComparison)
	if err == nil && len(p.tokens) > 0 {
		err = p.newSyntaxError()
	}
	return matches, err
}

func (p *filterParser) peekToken() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

// acceptToken consumes the next token if it is one of choices.
func (p *filterParser) acceptToken(choices ...string) bool {
	if len(p.tokens) == 0 || !slices.Contains(choices, p.tokens[0]) {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *filterParser) newSyntaxError() error {
	return fmt.Errorf("syntax error at token '%s'", p.peekToken())
}

// parseConjunction parses a Boolean expression whose operands parseOperand parses.
func (p *filterParser) parseConjunction(parseOperand func() (predicate, error)) (predicate, error) {
	var clauses [][]predicate
	for len(clauses) == 0 || p.acceptToken("AND") || p.peekToken() != "" && p.peekToken() != ")" {
		var alternatives []predicate
		for len(alternatives) == 0 || p.acceptToken("OR") {
			alternative, err := p.parseUnary(parseOperand)
			if err != nil {
				return nil, err
			}
			alternatives = append(alternatives, alternative)
		}
		clauses = append(clauses, alternatives)
	}
	return func(entry map[string]any) bool {
		return !slices.ContainsFunc(clauses, func(alternatives []predicate) bool {
			return !slices.ContainsFunc(alternatives, func(matches predicate) bool { return matches(entry) })
		})
	}, nil
}

func (p *filterParser) parseUnary(parseOperand func() (predicate, error)) (predicate, error) {
	if p.acceptToken("NOT", "-") {
		matches, err := p.parseUnary(parseOperand)
		return func(entry map[string]any) bool { return !matches(entry) }, err
	}
	if !p.acceptToken("(") {
		return parseOperand()
	}
	matches, err := p.parseConjunction(parseOperand)
	if err == nil && !p.acceptToken(")") {
		err = p.newSyntaxError()
	}
	return matches, err
}

// parseValue returns a word, or the content of a string.
func (p *filterParser) parseValue() (string, error) {
	token := p.peekToken()
	if token == "" || strings.ContainsAny(token[:1], "=!<>:().-") || slices.Contains([]string{"AND", "OR", "NOT"}, token) {
		return "", p.newSyntaxError()
	}
	p.tokens = p.tokens[1:]
	if token[0] != '"' {
		return token, nil
	}
	return strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\r`, "\r").Replace(token[1 : len(token)-1]), nil
}

// parseComparison parses "PATH OPERATOR VALUE", a call of log_id, or a lone value, which is searched in every field.
func (p *filterParser) parseComparison() (predicate, error) {
	var path []string
	for len(path) == 0 || p.acceptToken(".") {
		segment, err := p.parseValue()
		if err != nil {
			return nil, err
		}
		path = append(path, segment)
	}
	if path[0] == "log_id" && p.acceptToken("(") {
		logID, err := p.parseValue()
		if err == nil && !p.acceptToken(")") {
			err = p.newSyntaxError()
		}
		suffix := "/logs/" + strings.ReplaceAll(logID, "/", "%2F")
		return func(entry map[string]any) bool { return strings.HasSuffix(fmt.Sprint(entry["logName"]), suffix) }, err
	}
	operator := p.peekToken()
	if !p.acceptToken("=", "!=", "<", "<=", ">", ">=", ":", "=~", "!~") {
		return func(entry map[string]any) bool { return containsText(entry, strings.Join(path, ".")) }, nil
	}
	if !isKnownPath(path) {
		return nil, errors.New("field not found: '" + strings.Join(path, ".") + "'")
	}
	return p.parseUnary(func() (predicate, error) {
		value, err := p.parseValue()
		if err != nil {
			return nil, err
		}
		return buildComparison(path, operator, value)
	})
}
