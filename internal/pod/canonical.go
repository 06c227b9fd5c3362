package pod

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The canonical encoding is the input of the spec hash. It is compact JSON in which:
//
//   - an object has the keys of its objectLayout in that order, followed by all other keys in sorted order;
//   - an empty value is omitted, unless the layout sets keepEmpty;
//   - map keys are sorted, and a byte slice is base64.
//
// It does not use encoding/json, whose output follows the order of struct fields and whose string escapes have changed
// between Go releases.

// objectLayout is the frozen key order of one struct type.
type objectLayout []keyLayout

type keyLayout struct {
	key       string
	keepEmpty bool
	// nested is the layout of the value, or of its elements, if that is a struct.
	nested objectLayout
}

// appendCanonical appends the canonical encoding of value to buffer. It panics on a kind that no Spec contains.
func appendCanonical(buffer []byte, value reflect.Value, layout objectLayout) []byte {
	switch kind := value.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map) && value.IsNil():
		return append(buffer, "null"...)
	case kind == reflect.Pointer:
		return appendCanonical(buffer, value.Elem(), layout)
	case kind == reflect.Struct:
		return appendStruct(buffer, value, layout)
	case kind == reflect.Slice:
		return appendSlice(buffer, value, layout)
	case kind == reflect.Map && value.Type().Key().Kind() == reflect.String:
		return appendMap(buffer, value, layout)
	case kind == reflect.String:
		return appendString(buffer, value.String())
	case kind == reflect.Bool:
		return strconv.AppendBool(buffer, value.Bool())
	case value.CanInt():
		return strconv.AppendInt(buffer, value.Int(), 10)
	case value.CanUint():
		return strconv.AppendUint(buffer, value.Uint(), 10)
	}
	panic(fmt.Sprintf("canonical encoding: unsupported type %s", value.Type()))
}

// objectMember is a struct field that the encoding includes.
type objectMember struct {
	key string
	// rank is the index of key in the layout, or the length of the layout for any other key.
	rank   int
	value  reflect.Value
	nested objectLayout
}

func appendStruct(buffer []byte, value reflect.Value, layout objectLayout) []byte {
	members := make([]objectMember, 0, 16)
	for i := range value.NumField() {
		key, _, _ := strings.Cut(value.Type().Field(i).Tag.Get("json"), ",")
		member := objectMember{key: key, rank: len(layout), value: value.Field(i)}
		keepEmpty := false
		if index := slices.IndexFunc(layout, func(candidate keyLayout) bool { return candidate.key == key }); index >= 0 {
			member.rank = index
			member.nested = layout[index].nested
			keepEmpty = layout[index].keepEmpty
		}
		if keepEmpty || !isEmptyValue(member.value) {
			members = append(members, member)
		}
	}
	return appendObject(buffer, members)
}

func appendMap(buffer []byte, value reflect.Value, layout objectLayout) []byte {
	members := make([]objectMember, 0, value.Len())
	for key, element := range value.Seq2() {
		members = append(members, objectMember{key: key.String(), value: element, nested: layout})
	}
	return appendObject(buffer, members)
}

// appendObject sorts members by rank and then by key, and appends them as an object.
func appendObject(buffer []byte, members []objectMember) []byte {
	slices.SortFunc(members, func(a, b objectMember) int {
		if a.rank != b.rank {
			return a.rank - b.rank
		}
		return strings.Compare(a.key, b.key)
	})
	buffer = append(buffer, '{')
	for i, member := range members {
		if i > 0 {
			buffer = append(buffer, ',')
		}
		buffer = append(appendString(buffer, member.key), ':')
		buffer = appendCanonical(buffer, member.value, member.nested)
	}
	return append(buffer, '}')
}

func appendSlice(buffer []byte, value reflect.Value, layout objectLayout) []byte {
	if value.Type().Elem().Kind() == reflect.Uint8 {
		return append(base64.StdEncoding.AppendEncode(append(buffer, '"'), value.Bytes()), '"')
	}
	buffer = append(buffer, '[')
	for i := range value.Len() {
		if i > 0 {
			buffer = append(buffer, ',')
		}
		buffer = appendCanonical(buffer, value.Index(i), layout)
	}
	return append(buffer, ']')
}

// isEmptyValue reports whether value is zero, or is a slice or map without elements.
func isEmptyValue(value reflect.Value) bool {
	if kind := value.Kind(); kind == reflect.Slice || kind == reflect.Map {
		return value.Len() == 0
	}
	return value.IsZero()
}

// appendString appends text as a JSON string, with the escapes of json.Marshal in Go 1.27. An invalid byte becomes U+FFFD.
func appendString(buffer []byte, text string) []byte {
	const shortEscapeChars, shortEscapeCodes = "\"\\\b\f\n\r\t", `"\bfnrt`
	buffer = append(buffer, '"')
	for _, char := range text {
		switch {
		case char == '<' || char == '>' || char == '&' || char == '\u2028' || char == '\u2029':
			buffer = fmt.Appendf(buffer, `\u%04x`, char)
		case char >= ' ' && char != '"' && char != '\\':
			buffer = utf8.AppendRune(buffer, char)
		case strings.ContainsRune(shortEscapeChars, char):
			buffer = append(buffer, '\\', shortEscapeCodes[strings.IndexRune(shortEscapeChars, char)])
		default:
			buffer = fmt.Appendf(buffer, `\u%04x`, char)
		}
	}
	return append(buffer, '"')
}
