package compose

import (
	"errors"
	"fmt"
	"strings"

	"github.com/compose-spec/compose-go/v2/template"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// MaxInterpolatedBytes limits the text that interpolation scans. A line counts once for each "${" in it, because compose-go
// scans the remainder of the line again for each.
const MaxInterpolatedBytes = 4 << 20

// projectNameVariable is the only variable that has a value.
const projectNameVariable = "COMPOSE_PROJECT_NAME"

// interpolator substitutes variables. The environment of the process is never read.
type interpolator struct {
	application  pod.Name
	scannedBytes int
}

// unsetVariableError reports a reference that has no default.
type unsetVariableError struct{ name string }

func (e *unsetVariableError) Error() string {
	return fmt.Sprintf("the variable %s has no value on a VM; set it in .env and use berth apply, write a default as in ${NAME:-VALUE}, "+
		"or write $$ for a literal $", yamlnode.Quote(e.name))
}

// interpolateValue returns value with the variables in its scalars substituted, and without the entries that are tagged !reset.
func (i *interpolator) interpolateValue(value yamlnode.Value) yamlnode.Value {
	switch {
	case value.Tag() == tagReset:
		return value
	case value.IsList():
		return value.WithItems(value.ParseItems(i.interpolateValue))
	case value.IsMap():
		var entries []yamlnode.Entry
		for _, entry := range value.Entries() {
			if entry.Tag() != tagReset {
				entries = append(entries, yamlnode.Entry{Key: entry.Key, Value: i.interpolateValue(entry.Value)})
			}
		}
		return value.WithEntries(entries)
	case strings.Contains(value.PeekText(), "$"):
		return value.WithText(i.interpolateScalar(value))
	}
	return value
}

// interpolateScalar does not quote value in an error, because it may contain a password.
func (i *interpolator) interpolateScalar(value yamlnode.Value) string {
	text := value.Text()
	for line := range strings.Lines(text) {
		i.scannedBytes += strings.Count(strings.ReplaceAll(line, "$$", ""), "${") * len(line)
	}
	if i.scannedBytes > MaxInterpolatedBytes {
		value.Errorf("exceeds the limit of %d MiB of interpolated text; put fewer variables on one line", MaxInterpolatedBytes>>20)
		return ""
	}
	result, err := i.substituteVariables(text)
	if unset, ok := errors.AsType[*unsetVariableError](err); ok {
		value.Errorf("%v", unset)
	} else if err != nil {
		value.Errorf("has an invalid variable reference; write ${NAME} or ${NAME:-DEFAULT}, or $$ for a literal $")
	}
	return result
}

func (i *interpolator) substituteVariables(text string) (string, error) {
	var unsetErr error
	lookupVariable := func(name string) (string, bool) {
		if name != projectNameVariable && unsetErr == nil {
			unsetErr = &unsetVariableError{name}
		}
		return string(i.application), true
	}
	result, err := template.SubstituteWithOptions(text, lookupVariable, template.WithSubstitutionFunction(i.applyOperator))
	return result, errors.Join(unsetErr, err)
}

// applyOperator evaluates NAME:-DEFAULT and its relatives. It replaces compose-go's functions, which report an unset variable
// inside a default only to a global logger.
func (i *interpolator) applyOperator(expression string, _ template.Mapping) (result string, isApplied bool, err error) {
	index := strings.IndexAny(expression, "-+?")
	if index < 0 {
		return "", false, nil
	}
	name := strings.TrimSuffix(expression[:index], ":")
	operator := expression[index]
	isSet := name == projectNameVariable
	switch {
	case operator == '+' && !isSet:
		return "", true, nil
	case operator == '?' && !isSet:
		return "", true, &unsetVariableError{name}
	case operator != '+' && isSet:
		return string(i.application), true, nil
	}
	result, err = i.substituteVariables(expression[index+1:])
	return result, true, err
}
