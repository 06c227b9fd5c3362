package kube

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// downwardValue is a value of the downward API: fieldRef if it is known only at launch, and text otherwise.
type downwardValue struct {
	fieldRef pod.FieldRef
	divisor  int64
	text     string
}

var (
	scalarFieldPaths = []string{
		"metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName",
		"status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs",
	}
	mapFieldPathPattern = yamlnode.NewPattern(`^(metadata\.labels|metadata\.annotations)(?:\['(.+)'\])?$`)
)

// parseFieldRef parses a fieldRef. allowWholeMap permits labels or annotations without a subscript, as a file may use.
func (b *specBuilder) parseFieldRef(value yamlnode.Value, allowWholeMap bool) downwardValue {
	pathField := value.Object(fieldRefSchema).Get("fieldPath")
	if match := mapFieldPathPattern().FindStringSubmatch(pathField.Required().Text()); match != nil {
		mapPath, key := match[1], match[2]
		entries := b.spec.Labels
		if mapPath == "metadata.annotations" {
			entries = b.spec.Annotations
		}
		if key != "" {
			return downwardValue{text: entries[key]}
		}
		if !allowWholeMap {
			pathField.Errorf("needs a key here, as in %s['app']", mapPath)
		}
		// Once the copy limit is exceeded, skip the cost of formatting.
		if !b.addCopiedBytes(pathField, 0) {
			return downwardValue{}
		}
		return downwardValue{text: formatDownwardMap(entries)}
	}
	switch pathField.Enum(scalarFieldPaths...) {
	case "metadata.name":
		if b.statefulPodName != "" {
			return downwardValue{text: b.statefulPodName}
		}
		return downwardValue{fieldRef: pod.FieldPodName}
	case "metadata.uid":
		return downwardValue{fieldRef: pod.FieldPodUID}
	case "spec.nodeName":
		return downwardValue{fieldRef: pod.FieldNodeName}
	case "status.hostIP", "status.hostIPs":
		return downwardValue{fieldRef: pod.FieldHostIP}
	case "status.podIP", "status.podIPs":
		return downwardValue{fieldRef: pod.FieldPodIP}
	case "metadata.namespace":
		return downwardValue{text: b.namespace}
	case "spec.serviceAccountName":
		return downwardValue{text: b.serviceAccount}
	}
	return downwardValue{}
}

// formatDownwardMap returns the content of a downward API file for labels or annotations.
func formatDownwardMap(entries map[string]string) string {
	lines := make([]string, 0, len(entries))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		lines = append(lines, key+"="+strconv.Quote(entries[key]))
	}
	return strings.Join(lines, "\n")
}

// parseResourceFieldRef parses a resourceFieldRef. container is the default for containerName, and is nil in a volume.
func (b *specBuilder) parseResourceFieldRef(value yamlnode.Value, container *pod.Container) downwardValue {
	reference := value.Object(resourceRefSchema)
	if name := reference.Get("containerName"); container == nil || !name.IsEmpty() {
		container = b.findContainer(name.Required().Text())
		if container == nil {
			name.Errorf("no container is named %s", yamlnode.Quote(name.Text()))
			return downwardValue{}
		}
	}
	var amount int64
	var hostCapacity pod.FieldRef
	scale := int64(1)
	switch reference.Get("resource").Required().Enum("limits.cpu", "limits.memory", "requests.cpu", "requests.memory") {
	case "limits.cpu":
		amount = cmp.Or(container.Resources.CPULimit, b.spec.Resources.CPULimit)
		scale = pod.MillicoresPerCore
		hostCapacity = pod.FieldHostCPUs
	case "limits.memory":
		amount = cmp.Or(container.Resources.MemoryLimit, b.spec.Resources.MemoryLimit)
		hostCapacity = pod.FieldHostMemory
	case "requests.cpu":
		amount = container.Resources.CPURequest
		scale = pod.MillicoresPerCore
	case "requests.memory":
		amount = container.Resources.MemoryRequest
	}
	divisor := cmp.Or(parseQuantity(reference.Get("divisor"), scale), scale)
	// As in Kubernetes, a limit that neither the container nor the pod has resolves to the capacity of the host.
	if amount == 0 && hostCapacity != "" {
		if divisor == scale {
			divisor = 0
		}
		return downwardValue{fieldRef: hostCapacity, divisor: divisor}
	}
	return downwardValue{text: strconv.FormatInt((amount+divisor-1)/divisor, 10)}
}
