package compose

import (
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
)

// The tags that remove an inherited value, and that replace it instead of merging with it.
const (
	tagReset    = "!reset"
	tagOverride = "!override"
)

// extendsResolver applies extends among the services, or among the jobs, of one file.
type extendsResolver struct {
	interpolator *interpolator
	definitions  map[string]yamlnode.Value
	resolved     map[string]resolvedDefinition
	size         *yamlnode.SizeCounter
}

type resolvedDefinition struct {
	// value is null after an error.
	value yamlnode.Value
	// depth is the number of definitions that value extends.
	depth int
}

func newExtendsResolver(interpolator *interpolator, definitions []yamlnode.Entry, size *yamlnode.SizeCounter) *extendsResolver {
	return &extendsResolver{interpolator, indexEntries(definitions), map[string]resolvedDefinition{}, size}
}

// resolveDefinition returns the definition of name merged with those that it extends, or false after an error. descendants
// are the definitions whose resolution led here.
func (r *extendsResolver) resolveDefinition(name string, descendants []string) (yamlnode.Value, bool) {
	result, isResolved := r.resolved[name]
	if !isResolved {
		result = r.mergeWithBase(r.definitions[name], append(descendants, name))
		if result.value.IsSet() && !r.size.Add(result.value) {
			result.value.Errorf("with extends applied, the file exceeds the limit of %d values or %d MiB",
				yamlnode.MaxNodes, yamlnode.MaxExpandedBytes>>20)
			result.value = result.value.AsNull()
		}
		r.resolved[name] = result
	}
	return result.value, result.value.IsSet()
}

// mergeWithBase resolves definition, whose name is the last element of chain.
func (r *extendsResolver) mergeWithBase(definition yamlnode.Value, chain []string) resolvedDefinition {
	failure := resolvedDefinition{value: definition.AsNull()}
	if !definition.Required().ExpectMap() {
		return failure
	}
	field := r.interpolator.interpolateValue(definition.Peek("extends"))
	if !field.IsSet() {
		return resolvedDefinition{value: definition}
	}
	if field.IsMap() {
		object := parseObject(field, extendsSchema)
		if !field.Peek("file").IsEmpty() {
			return failure
		}
		field = object.Get("service")
	}
	baseName := field.Required().Text()
	if _, isDefined := r.definitions[baseName]; !isDefined {
		field.Errorf("no service is named %s%s", yamlnode.Quote(baseName), formatKeySuggestion(field, baseName, r.definitions))
		return failure
	}
	if slices.Contains(chain, baseName) {
		field.Errorf("forms a cycle, because %s is or extends this service", yamlnode.Quote(baseName))
		return failure
	}
	base, ok := r.resolveDefinition(baseName, chain)
	depth := r.resolved[baseName].depth + 1
	if depth > MaxExtendsDepth {
		field.Errorf("exceeds the limit of %d levels of extends", MaxExtendsDepth)
	}
	if !ok || depth > MaxExtendsDepth {
		return failure
	}
	return resolvedDefinition{value: r.mergeMaps(base, definition, ""), depth: depth}
}

// mergeMaps merges two maps at fieldPath, which is relative to the service and is empty or ends with a dot.
func (r *extendsResolver) mergeMaps(base, override yamlnode.Value, fieldPath string) yamlnode.Value {
	entries := override.Entries()
	inherited := indexEntries(base.Entries())
	for i, entry := range entries {
		if baseValue, ok := inherited[entry.Key]; ok {
			entries[i].Value = r.mergeValues(baseValue, entry.Value, fieldPath+entry.Key)
			delete(inherited, entry.Key)
		}
	}
	for key, value := range inherited {
		entries = append(entries, yamlnode.Entry{Key: key, Value: value})
	}
	return override.WithEntries(entries)
}

// mergeValues follows the merge rules of the Compose specification. Lists are concatenated, and their parsers keep the last item
// for each key or target.
func (r *extendsResolver) mergeValues(base, override yamlnode.Value, fieldPath string) yamlnode.Value {
	isReplaced := slices.Contains([]string{"command", "entrypoint", "healthcheck.test", "extends"}, fieldPath) ||
		strings.HasPrefix(fieldPath, "environment.") || fieldPath == "logging" && hasDifferentDriver(base, override)
	switch {
	case isReplaced || override.Tag() == tagOverride || override.Tag() == tagReset || base.Tag() == tagReset || !base.IsSet():
		return override
	case !override.IsSet():
		return base
	case fieldPath == "depends_on":
		return r.mergeMaps(r.convertDependencies(base), r.convertDependencies(override), fieldPath+".")
	case fieldPath == "networks":
		return r.mergeMaps(r.convertNames(base), r.convertNames(override), fieldPath+".")
	case base.IsMap() && override.IsMap() && fieldPath != "extra_hosts":
		return r.mergeMaps(base, override, fieldPath+".")
	case slices.Contains([]string{"environment", "labels", "annotations", "sysctls", "extra_hosts", "dns", "dns_search", "tmpfs"}, fieldPath):
		return override.WithItems(slices.Concat(convertToItems(base), convertToItems(override)))
	case base.IsList() && override.IsList():
		return override.WithItems(slices.Concat(base.Items(), override.Items()))
	}
	return override
}

func hasDifferentDriver(base, override yamlnode.Value) bool {
	baseDriver := base.Peek("driver")
	overrideDriver := override.Peek("driver")
	return baseDriver.IsSet() && overrideDriver.IsSet() && baseDriver.PeekText() != overrideDriver.PeekText()
}

// convertNames returns a list of names as a map with null values. Keys are not interpolated later, so the names are here.
func (r *extendsResolver) convertNames(value yamlnode.Value) yamlnode.Value {
	if !value.IsList() {
		return value
	}
	return value.WithEntries(parseNamedEntries(r.interpolator.interpolateValue(value)))
}

// convertDependencies returns depends_on in the long syntax.
func (r *extendsResolver) convertDependencies(value yamlnode.Value) yamlnode.Value {
	if !value.IsList() {
		return value
	}
	entries := r.convertNames(value).Entries()
	for i, entry := range entries {
		entries[i].Value = entry.WithEntries([]yamlnode.Entry{
			{Key: "condition", Value: entry.WithText(conditionStarted)},
			{Key: "required", Value: entry.WithText("true")},
		})
	}
	return value.WithEntries(entries)
}

// convertToItems returns a scalar, a list, or a map in the form KEY=VALUE, as list items that are not yet interpolated.
func convertToItems(value yamlnode.Value) []yamlnode.Value {
	if !value.IsMap() {
		return listItems(value)
	}
	var items []yamlnode.Value
	for _, entry := range value.Entries() {
		key := strings.ReplaceAll(entry.Key, "$", "$$")
		if !entry.IsSet() || entry.Tag() == tagReset {
			items = append(items, entry.WithText(key))
			continue
		}
		for _, item := range listItems(entry.Value) {
			items = append(items, item.WithText(key+"="+item.Text()))
		}
	}
	return items
}
