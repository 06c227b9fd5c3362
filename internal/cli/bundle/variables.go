package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"
)

// lookupFunc returns the value of a variable, and whether it is set.
type lookupFunc = func(name string) (string, bool)

// withFallback returns a lookupFunc that uses fallback for the variables that primary lacks.
func withFallback(primary lookupFunc, fallback map[string]string) lookupFunc {
	return func(name string) (string, bool) {
		if value, ok := primary(name); ok {
			return value, true
		}
		value, ok := fallback[name]
		return value, ok
	}
}

func withVariable(variables lookupFunc, name, value string) lookupFunc {
	return func(candidate string) (string, bool) {
		if candidate == name && value != "" {
			return value, true
		}
		return variables(candidate)
	}
}

// envFile is a reference to a file of variables.
type envFile struct {
	origin
	absolutePath string
	isOptional   bool
	// isRaw selects the format in which quotes and dollar signs are ordinary characters.
	isRaw bool
}

func (l *loader) listEnvFileFlags() []envFile {
	var files []envFile
	for _, path := range l.EnvFiles {
		files = append(files, envFile{file: l.mainFile, absolutePath: resolvePath(".", path)})
	}
	return files
}

// loadVariables returns inherited, extended by files or, if there are none, by the file .env in dir.
func (l *loader) loadVariables(inherited lookupFunc, dir string, files []envFile) lookupFunc {
	// A directory named .env is usually a Python environment.
	defaultPath := filepath.Join(dir, ".env")
	if info, err := os.Stat(defaultPath); len(files) == 0 && (err != nil || !info.IsDir()) {
		files = []envFile{{file: l.mainFile, absolutePath: defaultPath, isOptional: true}}
	}
	return withFallback(inherited, l.readEnvFiles(files, inherited))
}

// readEnvFiles returns the variables of files, of which a later one has precedence.
func (l *loader) readEnvFiles(files []envFile, inherited lookupFunc) map[string]string {
	values := map[string]string{}
	for _, file := range files {
		l.sensitivePaths[file.absolutePath] = true
		text, err := l.readText(file.absolutePath)
		switch {
		case file.isOptional && errors.Is(err, fs.ErrNotExist):
		case err != nil:
			l.addError(file.origin, "%v", err)
		case file.isRaw:
			maps.Copy(values, parseRawEnvFile(text, inherited))
		default:
			maps.Copy(values, l.parseEnvFile(l.getDisplayName(file.absolutePath), text, withFallback(inherited, values)))
		}
	}
	return values
}

func parseRawEnvFile(text string, inherited lookupFunc) map[string]string {
	values := map[string]string{}
	for line := range strings.SplitSeq(text, "\n") {
		name, value, hasValue := strings.Cut(strings.TrimLeft(line, " \t"), "=")
		if !hasValue {
			value, hasValue = inherited(name)
		}
		if hasValue && name != "" && name[0] != '#' {
			values[name] = value
		}
	}
	return values
}

// parseEnvFile parses text in the syntax of Docker Compose. It repeats nothing of the library's errors, which quote values.
func (l *loader) parseEnvFile(fileName, text string, inherited lookupFunc) map[string]string {
	values, err := dotenv.UnmarshalWithLookup(text, inherited)
	if required, ok := errors.AsType[*template.MissingRequiredError](err); ok {
		l.addError(origin{file: fileName}, "the required variable %s has no value", required.Variable)
	} else if err != nil {
		position := origin{file: fileName}
		_, _ = fmt.Sscanf(err.Error(), "line %d:", &position.line) // an invalid ${...} has no line number
		l.addError(position, "expected NAME=VALUE, with every quote and ${ closed; put a value with a literal $ in single quotes")
	}
	for index, line := range strings.Split(text, "\n") {
		unsetNames := listUnsetVariables(strings.ReplaceAll(line, `\$`, ""), withFallback(inherited, values))
		if err == nil && !isLiteralLine(line) && len(unsetNames) > 0 {
			l.addWarning(origin{file: fileName, line: index + 1},
				"a $ refers to a variable that is not set, and is replaced by nothing; put a value with a literal $ in single quotes")
		}
	}
	return values
}

// isLiteralLine reports whether a line of an env file is a comment, or has a value in single quotes.
func isLiteralLine(line string) bool {
	_, value, _ := strings.Cut(line, "=")
	return strings.HasPrefix(strings.TrimSpace(line), "#") || strings.HasPrefix(strings.TrimSpace(value), "'")
}

// listUnsetVariables returns the variables that text needs and that are not set: those without a default, outside any branch
// that is not taken.
func listUnsetVariables(text string, variables lookupFunc) []string {
	if !strings.Contains(text, "$") {
		return nil
	}
	// Each reference gets its own name, between two NUL characters, as its default. No value contains NUL.
	marked := regexp.MustCompile(`\$(?:\$|[A-Za-z_]\w*|\{[A-Za-z_]\w*\})`).ReplaceAllStringFunc(text, func(reference string) string {
		if name := strings.Trim(reference, "${}"); name != "" {
			return "${" + name + "-\x00" + name + "\x00}"
		}
		return reference
	})
	result, _ := template.Substitute(marked, variables) // the caller reports an invalid reference
	var names []string
	for index, part := range strings.Split(result, "\x00") {
		if index%2 == 1 {
			names = append(names, part)
		}
	}
	return names
}

// interpolateTree substitutes variables in each scalar of root.
func (l *loader) interpolateTree(root *node, variables lookupFunc) {
	root.visitScalars(func(scalar *node) {
		if strings.Contains(scalar.text, "$") {
			l.interpolateScalar(scalar, variables)
		}
	})
}

func (l *loader) interpolateScalar(scalar *node, variables lookupFunc) {
	source := scalar.text
	text, err := template.Substitute(source, func(name string) (string, bool) {
		value, isSet := variables(name)
		if value != "" && name != envProjectName {
			scalar.variables = append(scalar.variables, name)
		}
		l.IsGenerated = true
		l.NeedsWorkstation = l.NeedsWorkstation || isSet && name != envProjectName
		return value, isSet
	})
	for _, name := range listUnsetVariables(source, variables) {
		l.NeedsWorkstation = true
		if !l.warnedVariables[name] {
			l.warnedVariables[name] = true
			l.addWarning(scalar.origin, "the variable %s is not set, and is replaced by nothing; set it in .env, or write $$ for a literal $", name)
		}
	}
	if required, ok := errors.AsType[*template.MissingRequiredError](err); ok {
		l.addError(scalar.origin, "%v; set it in .env", required)
	} else if err != nil {
		l.addError(scalar.origin, "has a $ that begins no valid ${VARIABLE}; write $$ for a literal $")
	}
	l.IsGenerated = l.IsGenerated || err != nil
	scalar.text = l.checkText(scalar.origin, text)
	scalar.isPlain = false
	if len(scalar.variables) > 0 {
		scalar.literalText, _ = template.Substitute(source, func(string) (string, bool) { return "\x00", true })
	}
}

// checkText returns text, which comes from a variable, or records an error if a manifest cannot hold it.
func (l *loader) checkText(position origin, text string) string {
	if !isText(text) {
		l.addError(position, "the value of a variable is not UTF-8 text")
		return ""
	}
	return text
}

// newVariableScalar returns a scalar that consists of the value of the variable name.
func (l *loader) newVariableScalar(position origin, name, value string) *node {
	l.NeedsWorkstation = true
	return &node{origin: position, kind: kindScalar, text: l.checkText(position, value), variables: []string{name}}
}
