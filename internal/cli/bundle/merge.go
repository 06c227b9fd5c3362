package bundle

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/format"
)

// mergeNodes returns base overridden by override, by the rules of the Compose specification. It reuses both trees, either of
// which may be nil. keys is the path of both in their documents.
//
// The merge functions of compose-go take untyped maps, and would lose each value's line and whether it came from a variable.
func mergeNodes(base, override *node, keys []string) *node {
	field := ""
	if len(keys) > 2 && slices.Contains(strings.Fields(serviceSections), keys[0]) {
		field = strings.Join(keys[2:], ".")
	}
	switch {
	case override == nil:
		return base
	case base == nil, override.tag == tagReset, override.tag == tagOverride, base.tag == tagReset, replacesBase(field, base, override):
		return override
	case override.kind == kindNull:
		return base
	case base.kind != override.kind, base.kind == kindScalar:
		return override
	}
	for _, overriding := range override.entries {
		base.setField(overriding.key, mergeNodes(base.getField(overriding.key), overriding.value, append(slices.Clip(keys), overriding.key)))
	}
	for _, item := range override.items {
		index := slices.IndexFunc(base.items, func(existing *node) bool {
			identity := getItemIdentity(field, item)
			return hasSameContent(existing, item) || identity != "" && identity == getItemIdentity(field, existing)
		})
		if index >= 0 {
			base.items[index] = item
		} else {
			base.items = append(base.items, item)
		}
	}
	base.context = cmp.Or(override.context, base.context)
	return base
}

// replacesBase reports whether override, the value of a service's field, is not merged with base.
func replacesBase(field string, base, override *node) bool {
	switch field {
	case "command", "entrypoint", "healthcheck.test":
		return true
	case "logging":
		baseDriver := base.getField("driver")
		driver := override.getField("driver")
		return baseDriver.isSet() && driver.isSet() && baseDriver.text != driver.text
	}
	return strings.HasPrefix(field, "environment.")
}

// getItemIdentity returns what makes an item of a service's list field replace another, or "" if only an equal item does.
func getItemIdentity(field string, item *node) string {
	target := item.getField("target").getText()
	switch field {
	case "volumes":
		if volume, err := format.ParseVolume(item.text); err == nil {
			target = volume.Target
		}
		return strings.TrimSuffix(target, "/")
	case "devices":
		if parts := strings.Split(item.text, ":"); item.kind == kindScalar {
			return parts[min(1, len(parts)-1)]
		}
		return target
	case "configs":
		return path.Join("/", cmp.Or(target, item.getScalarOrField("source").getText()))
	case "secrets":
		return strings.TrimPrefix(cmp.Or(target, item.getScalarOrField("source").getText()), "/run/secrets/")
	case "env_file":
		return item.getScalarOrField("path").getText()
	}
	return ""
}

// removeResetNodes deletes the values that are tagged !reset from the tree of parent.
func removeResetNodes(parent *node) {
	parent.items = slices.DeleteFunc(parent.items, func(item *node) bool { return item.tag == tagReset })
	parent.entries = slices.DeleteFunc(parent.entries, func(field entry) bool { return field.value.tag == tagReset })
	for _, item := range parent.items {
		removeResetNodes(item)
	}
	for _, field := range parent.entries {
		removeResetNodes(field.value)
	}
}

// normalizeService converts each field that has two syntaxes to the one in which it can be merged.
func normalizeService(service *node) {
	for _, key := range []string{"environment", "labels", "annotations", "sysctls"} {
		convertListToMap(service.getField(key), splitAssignment)
	}
	convertListToMap(service.getField("networks"), func(item *node) entry { return entry{item.text, &node{origin: item.origin}} })
	convertListToMap(service.getField("depends_on"), func(item *node) entry {
		dependency := newMap(item.origin)
		dependency.setField("condition", newPlainScalar(item.origin, "service_started"))
		return entry{item.text, dependency}
	})
	for _, key := range []string{"dns", "dns_opt", "dns_search", "env_file", "label_file", "tmpfs"} {
		if field := service.getField(key); field.hasKind(kindScalar) {
			list := newList(field.origin, field)
			list.tag = field.tag
			service.setField(key, list)
		}
	}
	if hosts := service.getField("extra_hosts"); hosts.hasKind(kindMap) {
		for _, host := range hosts.entries {
			for _, address := range host.value.listItems() {
				hosts.items = append(hosts.items, address.withText(host.key+"="+address.text))
			}
		}
		hosts.kind = kindList
		hosts.entries = nil
	}
}

// convertListToMap converts field in place if it is a list of scalars.
func convertListToMap(field *node, convertItem func(*node) entry) {
	if !field.hasKind(kindList) || slices.ContainsFunc(field.items, func(item *node) bool { return item.kind != kindScalar }) {
		return
	}
	field.kind = kindMap
	for _, item := range field.items {
		converted := convertItem(item)
		field.setField(converted.key, converted.value)
	}
	field.items = nil
}

// splitAssignment converts NAME=VALUE, or NAME, whose value is null.
func splitAssignment(item *node) entry {
	name, value, hasValue := strings.Cut(item.text, "=")
	if !hasValue {
		return entry{name, &node{origin: item.origin}}
	}
	return entry{name, item.withText(value)}
}
