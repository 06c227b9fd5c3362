package main

import (
	_ "embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

//go:embed retired_words.txt
var retiredWords string

var (
	// wordPattern matches one word of prose or of a camelCase identifier.
	wordPattern = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
	// literalPattern matches the parts of prose that name a stored or user-visible item, which keeps its released
	// spelling: quoted text, flags, paths, hyphenated names and unit file keys.
	literalPattern = regexp.MustCompile("`[^`]*`" + `|"[^" ]*"|\S*[-/=]\S*`)
)

// checker collects the violations of the files that it is given.
type checker struct {
	replacements map[string]string
	violations   []string

	privateFunctionCount int
	oneWordFunctions     []string
}

func newChecker() *checker {
	replacements := map[string]string{}
	for line := range strings.Lines(retiredWords) {
		forms, replacement, _ := strings.Cut(line, ":")
		if strings.HasPrefix(line, "#") {
			continue
		}
		for form := range strings.FieldsSeq(forms) {
			replacements[form] = strings.TrimSpace(replacement)
		}
	}
	return &checker{replacements: replacements}
}

func (c *checker) reportViolation(position token.Position, format string, args ...any) {
	c.violations = append(c.violations, fmt.Sprintf("%s:%d: ", position.Filename, position.Line)+fmt.Sprintf(format, args...))
}

func (c *checker) checkWords(position token.Position, text string) {
	for _, word := range wordPattern.FindAllString(text, -1) {
		if replacement, retired := c.replacements[strings.ToLower(word)]; retired {
			c.reportViolation(position, "retired word %q; use: %s", word, replacement)
		}
	}
}

func (c *checker) checkProse(position token.Position, text string) {
	c.checkWords(position, literalPattern.ReplaceAllString(text, " "))
}

// checkMarkdown checks the prose of a page, outside of its fenced code blocks.
func (c *checker) checkMarkdown(path, source string) {
	inCodeBlock := false
	for index, line := range strings.Split(source, "\n") {
		if strings.HasPrefix(strings.TrimSpace(line), "```") {
			inCodeBlock = !inCodeBlock
		} else if !inCodeBlock {
			c.checkProse(token.Position{Filename: path, Line: index + 1}, line)
		}
	}
}

// checkGo checks the name, comments, identifiers, messages and statements of a Go file.
func (c *checker) checkGo(path string, source []byte) error {
	fileSet := token.NewFileSet()
	file, err := parser.ParseFile(fileSet, path, source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	c.checkWords(fileSet.Position(file.Pos()), path)
	for _, group := range file.Comments {
		for _, comment := range group.List {
			c.checkProse(fileSet.Position(comment.Pos()), comment.Text[len("//"):])
		}
	}
	ast.PreorderStack(file, nil, func(node ast.Node, ancestors []ast.Node) bool {
		position := fileSet.Position(node.Pos())
		switch node := node.(type) {
		case *ast.Ident:
			// A selected name is checked where it is declared, which may be in a library.
			if selector, ok := ancestors[len(ancestors)-1].(*ast.SelectorExpr); !ok || selector.Sel != node {
				c.checkWords(position, node.Name)
			}
		case *ast.BasicLit:
			// A string without a space is a key or a path, not a message.
			if text, err := strconv.Unquote(node.Value); err == nil && strings.Contains(text, " ") {
				c.checkProse(position, text)
			}
		case *ast.FuncDecl:
			c.countFunction(position, node.Name)
		case *ast.AssignStmt:
			c.checkAssignment(position, node, ancestors[len(ancestors)-1])
		}
		return true
	})
	return nil
}

func (c *checker) countFunction(position token.Position, name *ast.Ident) {
	if name.IsExported() || name.Name == "main" {
		return
	}
	c.privateFunctionCount++
	if name.Name == strings.ToLower(name.Name) {
		c.oneWordFunctions = append(c.oneWordFunctions, fmt.Sprintf("%s:%d: one-word name %s", position.Filename, position.Line, name))
	}
}

// checkAssignment refuses a statement that changes several variables, or that changes state in the header of an if.
// Assigning the results of one call, and swapping two variables, are single changes.
func (c *checker) checkAssignment(position token.Position, statement *ast.AssignStmt, parent ast.Node) {
	if statement.Tok == token.DEFINE {
		return
	}
	if len(statement.Rhs) > 1 && !isSwap(statement) {
		c.reportViolation(position, "statement assigns %d values; use one statement for each", len(statement.Rhs))
	}
	if _, inIf := parent.(*ast.IfStmt); inIf && !slices.ContainsFunc(statement.Lhs, isErrorVariable) {
		c.reportViolation(position, "assignment in the header of an if; move it to its own statement")
	}
}

func isSwap(statement *ast.AssignStmt) bool {
	return len(statement.Rhs) == 2 && types.ExprString(statement.Lhs[0]) == types.ExprString(statement.Rhs[1])
}

func isErrorVariable(expression ast.Expr) bool {
	identifier, ok := expression.(*ast.Ident)
	return ok && identifier.Name == "err"
}
