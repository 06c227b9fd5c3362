package pod

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func readSpecJSON(t testing.TB, name string, target any) {
	t.Helper()
	data, err := os.ReadFile("testdata/spec/" + name + ".json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, target); err != nil {
		t.Fatal(err)
	}
}

// rewriteStructs returns a copy of original in which edit has changed the fields of every struct, at any depth.
func rewriteStructs(original reflect.Type, edit func([]reflect.StructField) []reflect.StructField) reflect.Type {
	switch kind := original.Kind(); {
	case kind == reflect.Pointer:
		return reflect.PointerTo(rewriteStructs(original.Elem(), edit))
	case kind == reflect.Slice:
		return reflect.SliceOf(rewriteStructs(original.Elem(), edit))
	case kind != reflect.Struct:
		return original
	}
	var fields []reflect.StructField
	for field := range original.Fields() {
		fields = append(fields, reflect.StructField{Name: field.Name, Type: rewriteStructs(field.Type, edit), Tag: field.Tag})
	}
	return reflect.StructOf(edit(fields))
}

func TestSpecHash_IndependentOfStructDefinition(t *testing.T) {
	for editName, edit := range map[string]func([]reflect.StructField) []reflect.StructField{
		"reversed fields": func(fields []reflect.StructField) []reflect.StructField {
			slices.Reverse(fields)
			return fields
		},
		"added zero fields": func(fields []reflect.StructField) []reflect.StructField {
			return append([]reflect.StructField{
				{Name: "AddedFlag", Type: reflect.TypeFor[bool](), Tag: `json:"addedFlag"`},
				{Name: "AddedList", Type: reflect.TypeFor[[]string](), Tag: `json:"addedList"`},
				{Name: "AddedStruct", Type: reflect.TypeFor[Header](), Tag: `json:"addedStruct"`},
			}, fields...)
		},
	} {
		for _, fixture := range []string{"full", "empty"} {
			var spec Spec
			readSpecJSON(t, fixture, &spec)
			edited := reflect.New(rewriteStructs(reflect.TypeFor[Spec](), edit))
			readSpecJSON(t, fixture, edited.Interface())
			edited.Elem().FieldByName("Policy").SetZero()
			if actual := hashCanonical(edited.Interface(), specLayoutV1); actual != spec.Hash() {
				t.Errorf("%s spec with %s: expected %s, got %s", fixture, editName, spec.Hash(), actual)
			}
		}
	}
}

func TestAppendCanonical_AddedFieldsAreSortedLast(t *testing.T) {
	extendedHeader := struct {
		Zone   string `json:"zone"`
		Value  string `json:"value"`
		Unused int    `json:"unused"`
		Age    int    `json:"age"`
		Name   string `json:"name"`
	}{Zone: "z", Age: 1, Name: "n"}
	const expected = `{"name":"n","value":"","age":1,"zone":"z"}`
	if actual := string(appendCanonical(nil, reflect.ValueOf(extendedHeader), headerLayoutV1)); actual != expected {
		t.Errorf("expected %s, got %s", expected, actual)
	}
}

func TestAppendString_Escapes(t *testing.T) {
	const expected = `"\"\\/\b\f\n\r\t\u0000\u001f\u003c\u003e\u0026\u2028\u2029` + "\x7fé😀\ufffd\""
	if actual := string(appendString(nil, "\"\\/\b\f\n\r\t\x00\x1f<>&\u2028\u2029\x7fé😀\xff")); actual != expected {
		t.Errorf("expected %s, got %s", expected, actual)
	}
}

// This test fails when a new field of Spec would make Hash panic or would have no key in the encoding.
func TestSpec_AllFieldsAreEncodable(t *testing.T) {
	var visitType func(fieldType reflect.Type)
	visitType = func(fieldType reflect.Type) {
		switch kind := fieldType.Kind(); {
		case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map && fieldType.Key().Kind() == reflect.String:
			visitType(fieldType.Elem())
		case kind == reflect.Struct:
			for field := range fieldType.Fields() {
				if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key == "" || key == "-" || !field.IsExported() {
					t.Errorf("%s.%s must be exported and have a JSON key", fieldType, field.Name)
				}
				visitType(field.Type)
			}
		case kind != reflect.String && kind != reflect.Bool && (kind < reflect.Int || kind > reflect.Uint64):
			t.Errorf("the canonical encoding does not support type %s", fieldType)
		}
	}
	visitType(reflect.TypeFor[Spec]())
}

func TestComputeRevisionHash_ReleasedEncoding(t *testing.T) {
	for encoding, digests := range map[string]map[string]string{
		`{"shape":"abc","digests":null}`:              nil,
		`{"shape":"abc","digests":{}}`:                {},
		`{"shape":"abc","digests":{"a":"1","b":"2"}}`: {"b": "2", "a": "1"},
	} {
		if actual := ComputeRevisionHash("abc", digests); actual != ComputeHash(encoding) {
			t.Errorf("digests %v: expected the hash of %s, got %s", digests, encoding, actual)
		}
	}
}

func BenchmarkSpecHash(b *testing.B) {
	var spec Spec
	readSpecJSON(b, "full", &spec)
	for b.Loop() {
		spec.Hash()
	}
}
