package yamlnode

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// Pattern returns a regular expression that is compiled on first use, which keeps compilation out of process startup.
type Pattern func() *regexp.Regexp

// NewPattern returns a Pattern for expression.
func NewPattern(expression string) Pattern {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// getRawText returns a scalar as written, with !!binary decoded.
func (v Value) getRawText() string {
	if !v.expectKind(yaml.ScalarNode) {
		return ""
	}
	text := v.node.Value
	if v.node.Tag == "!!binary" && v.node.Decode(&text) != nil {
		v.Errorf("is not valid base64")
	}
	return text
}

// Text returns a scalar as written, whatever its YAML type: 1.10 is "1.10", and no is "no". The result is valid UTF-8
// without NUL, so it can be passed to a process and stored as JSON. A missing value yields "".
func (v Value) Text() string {
	text := v.getRawText()
	if strings.Contains(text, "\x00") || !utf8.ValidString(text) {
		v.Errorf("must be UTF-8 text with no NUL character")
		return ""
	}
	return text
}

// PeekText returns a scalar as written, or "" for any other value. It records no error.
func (v Value) PeekText() string {
	if !v.hasKind(yaml.ScalarNode) {
		return ""
	}
	return v.node.Value
}

// TextList returns a list of scalars, or nil if it is empty.
func (v Value) TextList() []string { return v.ParseItems(Value.Text) }

// LimitLength records an error if the text of v is longer than maxBytes. It returns v. A counted repetition in a
// Pattern would do the same, but compiles to a large program.
func (v Value) LimitLength(maxBytes int) Value {
	if len(v.Text()) > maxBytes {
		v.Errorf("is longer than %d characters", maxBytes)
	}
	return v
}

// Match returns the text of v. If the text is not empty and does not match pattern, it records the error
// "TEXT is not DESCRIPTION".
func (v Value) Match(pattern Pattern, description string) string {
	text := v.Text()
	if text != "" && !pattern().MatchString(text) {
		v.Errorf("%s is not %s", Quote(text), description)
	}
	return text
}

// Enum returns the text of v, which must be empty or one of allowed.
func (v Value) Enum(allowed ...string) string {
	text := v.Text()
	if text == "" || slices.Contains(allowed, text) {
		return text
	}
	v.Errorf("must be %s, not %s%s", JoinAlternatives(allowed), Quote(text), FormatSuggestion(text, allowed))
	return ""
}

// SupportedEnum is Enum for a field that also has valid but unsupported values. Their error includes remedy.
func (v Value) SupportedEnum(remedy string, allowed []string, unsupported ...string) string {
	if text := v.Text(); slices.Contains(unsupported, text) {
		v.Errorf("%s is not supported: %s", text, remedy)
		return ""
	}
	return v.Enum(allowed...)
}

// Bool accepts the YAML 1.1 booleans, quoted or not, and the 1 and 0 that old versions of Terraform wrote. A missing
// value yields false.
func (v Value) Bool() bool {
	text := v.Text()
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on", "1":
		return true
	case "false", "no", "n", "off", "0":
	default:
		if v.IsSet() {
			v.Errorf("must be true or false, not %s", Quote(text))
		}
	}
	return false
}

// Int returns an integer in [minimum, maximum]. A leading zero means octal, as in YAML 1.1. A missing value yields 0,
// even if that is out of range.
func (v Value) Int(minimum, maximum int64) int64 {
	if !v.IsSet() {
		return 0
	}
	text := v.Text()
	number, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 0, 64)
	if err != nil || number < minimum || number > maximum {
		v.Errorf("must be an integer from %d to %d, not %s", minimum, maximum, Quote(text))
		return 0
	}
	return number
}

// NonNegativeInt returns an integer in [0, math.MaxInt32].
func (v Value) NonNegativeInt() int { return int(v.Int(0, math.MaxInt32)) }

// Seconds returns a duration that is written as a non-negative number of seconds.
func (v Value) Seconds() time.Duration { return time.Duration(v.NonNegativeInt()) * time.Second }

// Duration returns a non-negative duration in the syntax of time.ParseDuration. A missing value is an error.
func (v Value) Duration() time.Duration {
	text := v.Text()
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		v.Errorf("must be a duration with a unit, such as 30s or 5m, not %s", Quote(text))
	}
	return duration
}

var (
	yaml11Booleans = []string{"y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "n", "N", "no", "No", "NO", "off", "Off", "OFF"}
	nonStringTags  = []string{"!!int", "!!float", "!!bool"}
)

// Untyped converts v to Go maps, slices and scalars by the type resolution of YAML 1.1, for data that has no schema.
func (v Value) Untyped() any {
	switch {
	case !v.IsSet():
		return nil
	case v.hasKind(yaml.SequenceNode):
		return v.ParseItems(Value.Untyped)
	case v.IsMap():
		result := map[any]any{}
		for _, entry := range v.Entries() {
			key := v.parser.newValue(entry.keyNode, entry.position).Untyped()
			// A float key stays text because it may be NaN, which cannot be sorted.
			if _, isFloat := key.(float64); isFloat {
				key = entry.Key
			}
			result[key] = entry.Untyped()
		}
		return result
	}
	if v.node.Style == 0 && slices.Contains(yaml11Booleans, v.node.Value) {
		return v.Bool()
	}
	var decoded any
	if slices.Contains(nonStringTags, v.node.ShortTag()) && v.node.Decode(&decoded) == nil {
		return decoded
	}
	return v.getRawText()
}
