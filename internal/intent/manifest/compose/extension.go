package compose

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// policyKeys are the keys of a service's x-berth that stand for annotations: min_ready is berth/min-ready.
var policyKeys = []string{
	"ready_deadline", "min_ready", "rollback", "rollback_window", "update", "shared_volumes", "auto_update", "deletion_grace",
}

// applyExtension applies annotations, and the keys of x-berth that concern the whole pod. The spec must have its containers
// and volumes. volumeNames is the result of resolveMounts.
func (s *service) applyExtension(volumeNames map[string]string) {
	var parser podfield.AnnotationParser
	// berth/depends-on replaces the list, and names pods outside the application.
	serviceDependencies := s.spec.Policy.DependsOn
	s.spec.Policy.DependsOn = nil
	annotations := s.fields.Get("annotations")
	s.spec.Annotations = convertToTextMap(parser.ApplyAnnotations(&s.spec, annotations.WithEntries(parseKeyValues(annotations))))
	s.spec.Policy.DependsOn = slices.Concat(serviceDependencies, s.spec.Policy.DependsOn)
	for _, key := range policyKeys {
		value := s.extension.Get(key)
		if !value.IsSet() {
			continue
		}
		if key == "shared_volumes" {
			value = resolveSharedVolumes(value, volumeNames)
		}
		parser.ApplyAnnotation(&s.spec, "berth/"+strings.ReplaceAll(key, "_", "-"), value)
	}
	parser.ValidatePolicy(&s.spec)

	s.spec.PullSecrets = s.extension.Get("pull_secrets").ParseItems(func(item yamlnode.Value) pod.SecretRef {
		return pod.SecretRef{Name: podfield.ParseSecretName(item)}
	})
	if block := s.extension.Get("block_metadata"); block.Bool() {
		s.spec.BlockMetadata = true
		if s.spec.HostNetwork {
			block.Errorf("cannot hold on the host's network; remove network_mode: host, or this key")
		}
	}
}

// resolveSharedVolumes replaces each mount path and bind source in a list by the name of its volume.
func resolveSharedVolumes(list yamlnode.Value, volumeNames map[string]string) yamlnode.Value {
	var items []yamlnode.Value
	for _, item := range listItems(list) {
		text := item.Required().Text()
		if strings.IndexAny(text, "./") == 0 {
			text = cmp.Or(volumeNames[path.Clean(text)], text)
		}
		items = append(items, item.WithText(text))
	}
	return list.WithItems(items)
}
