package yamlnode

import "slices"

// Schema classifies every field of one type of map. The field tables of the manual are generated from schemas.
type Schema struct {
	// Name labels the schema's row in the manual.
	Name string
	// Fields are available through Object.Get.
	Fields []string
	// Ignored fields are accepted without a diagnostic.
	Ignored []string
	// Warned fields are ignored with a warning unless they are empty, because the author may expect an effect.
	Warned FieldGroup
	// Rejected fields are an error unless they are empty, because ignoring them would change behavior or safety.
	Rejected []FieldGroup
}

// FieldGroup is a list of unsupported fields that share a diagnostic.
type FieldGroup struct {
	Fields []string
	// Message is the reason or the remedy.
	Message string
}

func (s *Schema) listAllFields() []string {
	fields := slices.Concat(s.Fields, s.Ignored, s.Warned.Fields)
	for _, group := range s.Rejected {
		fields = append(fields, group.Fields...)
	}
	return fields
}

// Object is a map whose keys have been checked against a Schema.
type Object struct {
	Value
	fields []Entry
}

// Object checks the keys of v against schema. If v is not a map, every field of the result is missing.
func (v Value) Object(schema *Schema) Object {
	object := Object{Value: v}
	for _, entry := range v.Entries() {
		rejectedIndex := slices.IndexFunc(schema.Rejected, func(group FieldGroup) bool { return slices.Contains(group.Fields, entry.Key) })
		switch {
		case slices.Contains(schema.Fields, entry.Key):
			object.fields = append(object.fields, entry)
		case slices.Contains(schema.Ignored, entry.Key):
		case slices.Contains(schema.Warned.Fields, entry.Key):
			if !entry.IsEmpty() {
				entry.Warnf("ignored: %s", schema.Warned.Message)
			}
		case rejectedIndex >= 0:
			if !entry.IsEmpty() {
				entry.Errorf("not supported: %s", schema.Rejected[rejectedIndex].Message)
			}
		default:
			entry.reportUnknownField(schema)
		}
	}
	return object
}

func (e Entry) reportUnknownField(schema *Schema) {
	parser := e.parser
	var suggestion string
	// Diagnostics past the limit are only counted, so skip the edit distance search for them.
	if !parser.errors.isFull() && len(parser.misspellings) < MaxDiagnostics {
		suggestion = FormatSuggestion(e.Key, schema.listAllFields())
	}
	if suggestion != "" {
		parser.misspellings = append(parser.misspellings, diagnostic{e.position, "unknown field" + suggestion})
	}
	if formatWarning := parser.options.UnknownFieldWarning; formatWarning != nil {
		e.Warnf("%s", formatWarning(e.Key, suggestion))
	} else {
		e.Errorf("unknown field%s", suggestion)
	}
}

// Get returns the field key, which is missing unless Schema.Fields lists it.
func (o Object) Get(key string) Value {
	for _, entry := range o.fields {
		if entry.Key == key {
			return entry.Value
		}
	}
	missing := o.newMissingField(key)
	missing.suppressErrors = o.suppressErrors || o.IsSet() && !o.IsMap()
	return missing
}

// GetOneOf returns the one field among keys that is set, and its key. If none or several are set, it records an error
// and returns an empty key.
func (o Object) GetOneOf(keys ...string) (string, Value) {
	setKeys := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !o.Get(key).IsSet() })
	switch {
	case len(setKeys) == 1:
		return setKeys[0], o.Get(setKeys[0])
	case len(setKeys) > 1:
		o.Errorf("has both %s and %s; keep one", setKeys[0], setKeys[1])
	case !o.hasFieldError():
		o.Errorf("needs one of %s", JoinAlternatives(keys))
	}
	return "", Value{parser: o.parser, suppressErrors: true}
}

// hasFieldError reports whether an error has been recorded at a direct field of o.
func (o Object) hasFieldError() bool {
	return slices.ContainsFunc(o.Entries(), func(entry Entry) bool { return o.parser.errors.reported[entry.position] })
}
