package yamlnode

// ReportError records err at v, unless it is nil.
func (v Value) ReportError(err error) {
	if err != nil {
		v.Errorf("%v", err)
	}
}

// WarnOnError calls parse with a copy of v, and reports whether it recorded no error. Each error becomes a warning that ends
// with consequence.
func (v Value) WarnOnError(consequence string, parse func(Value)) bool {
	original := v.parser
	v.parser = NewParser(original.options)
	parse(v)
	for _, item := range v.parser.errors.items {
		original.warnings.addMessage(item.position, item.message+"; "+consequence)
	}
	for _, item := range v.parser.warnings.items {
		original.warnings.addMessage(item.position, item.message)
	}
	return !v.parser.HasErrors()
}
