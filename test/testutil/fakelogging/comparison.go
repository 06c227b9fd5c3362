package fakelogging

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/logging/apiv2/loggingpb"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// isKnownPath reports whether path can name a field of a LogEntry.
func isKnownPath(path []string) bool {
	switch path[0] {
	case "jsonPayload":
		return true
	case "labels":
		return len(path) == 2
	case "resource":
		return slices.Equal(path[1:], []string{"type"}) || len(path) == 3 && path[1] == "labels"
	}
	scalars := []string{"logName", "timestamp", "receiveTimestamp", "severity", "insertId", "textPayload", "trace", "spanId"}
	return len(path) == 1 && slices.Contains(scalars, path[0])
}

// buildComparison returns the predicate "path operator value". It is false for an entry that lacks the field.
func buildComparison(path []string, operator, value string) (predicate, error) {
	matchesField, err := buildFieldMatcher(path[0], operator, value)
	return func(entry map[string]any) bool {
		var field any = entry
		for _, segment := range path {
			object, _ := field.(map[string]any)
			field = object[segment]
		}
		return field != nil && matchesField(field)
	}, err
}

func buildFieldMatcher(root, operator, value string) (func(field any) bool, error) {
	switch operator {
	case ":":
		return func(field any) bool { return value == "*" || containsText(field, value) }, nil
	case "=~", "!~":
		pattern, err := regexp.Compile(value)
		return func(field any) bool { return pattern.MatchString(fmt.Sprint(field)) == (operator == "=~") }, err
	}
	compareField, err := buildComparator(root, value)
	return func(field any) bool {
		order := compareField(field)
		if operator == "!=" {
			return order != 0
		}
		return strings.Contains(operator, [...]string{"<", "=", ">"}[order+1])
	}, err
}

// buildComparator returns a function that compares a field below root with value. Strings are compared without regard to case.
func buildComparator(root, value string) (func(field any) int, error) {
	switch root {
	case "timestamp", "receiveTimestamp":
		limit, err := time.Parse(time.RFC3339Nano, value)
		if err != nil {
			limit, err = time.Parse(time.DateOnly, value)
		}
		return func(field any) int {
			actual, _ := time.Parse(time.RFC3339Nano, fmt.Sprint(field)) // protojson formatted it
			return actual.Compare(limit)
		}, err
	case "severity":
		levels := new(loggingpb.LogEntry).GetSeverity().Descriptor().Values()
		limit := levels.ByName(protoreflect.Name(strings.ToUpper(value)))
		if limit == nil {
			return nil, fmt.Errorf("unknown severity %q", value)
		}
		return func(field any) int {
			return cmp.Compare(levels.ByName(protoreflect.Name(fmt.Sprint(field))).Number(), limit.Number())
		}, nil
	}
	limit, numberErr := strconv.ParseFloat(value, 64)
	return func(field any) int {
		if number, isNumber := field.(float64); isNumber && numberErr == nil {
			return cmp.Compare(number, limit)
		}
		return cmp.Compare(strings.ToLower(fmt.Sprint(field)), strings.ToLower(value))
	}, nil
}

// containsText reports whether field, or a value within it, contains text without regard to case.
func containsText(field any, text string) bool {
	object, isObject := field.(map[string]any)
	if !isObject {
		return strings.Contains(strings.ToLower(fmt.Sprint(field)), strings.ToLower(text))
	}
	for _, value := range object {
		if containsText(value, text) {
			return true
		}
	}
	return false
}
