package kube

import (
	"strconv"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// resourceList is the content of resources.limits or resources.requests.
type resourceList struct {
	millicores  int64
	memoryBytes int64
	devices     []yamlnode.Entry
}

// parseContainerResources sets container.Resources and container.Devices.
func (b *specBuilder) parseContainerResources(resources yamlnode.Object, container *pod.Container) {
	limits := parseResourceList(resources.Get("limits"))
	requests := parseResourceList(resources.Get("requests"))
	container.Resources = buildResources(resources, limits, requests)

	hasLimit := map[string]bool{}
	for _, device := range limits.devices {
		hasLimit[device.Key] = true
		b.parseDevice(device, container)
	}
	for _, device := range requests.devices {
		if !hasLimit[device.Key] {
			device.Errorf("a requested device must also be under limits")
		}
	}
}

// buildResources validates the CPU and memory amounts of resources, and applies the default requests.
func buildResources(resources yamlnode.Object, limits, requests resourceList) pod.Resources {
	if limits.memoryBytes > 0 && limits.memoryBytes < podfield.MinMemoryLimit {
		resources.Get("limits").Peek("memory").Errorf(
			"is under %dMi, too little to start a process; the unit for mebibytes is Mi, and m means thousandths", podfield.MinMemoryLimit>>20)
	}
	requestsField := resources.Get("requests")
	return pod.Resources{
		CPURequest:    resolveRequest(requestsField.Peek("cpu"), requests.millicores, limits.millicores),
		CPULimit:      limits.millicores,
		MemoryRequest: resolveRequest(requestsField.Peek("memory"), requests.memoryBytes, limits.memoryBytes),
		MemoryLimit:   limits.memoryBytes,
	}
}

// resolveRequest returns request, which must not exceed a non-zero limit. As in Kubernetes, it defaults to limit.
func resolveRequest(requestField yamlnode.Value, request, limit int64) int64 {
	if !requestField.IsSet() {
		return limit
	}
	if limit > 0 && request > limit {
		requestField.Errorf("exceeds the limit")
	}
	return request
}

func parseResourceList(value yamlnode.Value) resourceList {
	var list resourceList
	for _, entry := range value.Entries() {
		switch {
		case entry.Key == "cpu":
			list.millicores = parseQuantity(entry.Value, pod.MillicoresPerCore)
		case entry.Key == "memory":
			list.memoryBytes = parseQuantity(entry.Value, 1)
		case entry.Key == "ephemeral-storage":
			parseQuantity(entry.Value, 1)
			entry.Warnf("ignored: %s", clusterOnlyMessage)
		case strings.HasPrefix(entry.Key, "hugepages-"):
			entry.Errorf("not supported: Berth reserves no huge pages")
		case strings.Contains(entry.Key, "/"):
			list.devices = append(list.devices, entry)
		default:
			entry.Errorf("unknown resource%s", yamlnode.FormatSuggestion(entry.Key, []string{"cpu", "memory", "ephemeral-storage"}))
		}
	}
	return list
}

// parseDevice parses "VENDOR/CLASS=NAME: 1", or "VENDOR/gpu: COUNT", which selects CDI devices by index.
func (b *specBuilder) parseDevice(entry yamlnode.Entry, container *pod.Container) {
	count := int(entry.Required().Int(0, podfield.MaxDevices))
	switch {
	case count == 0:
	case strings.Contains(entry.Key, "="):
		podfield.AddDevice(entry.Value, container, entry.Key)
	case strings.HasSuffix(entry.Key, "/gpu"):
		firstIndex := 0
		// An init container exits before the next container starts, so it reserves no index.
		if container.Role != pod.RoleInit {
			firstIndex = b.nextGPUIndex[entry.Key]
			b.nextGPUIndex[entry.Key] += count
		}
		for i := range count {
			podfield.AddDevice(entry.Value, container, entry.Key+"="+strconv.Itoa(firstIndex+i))
		}
	default:
		entry.Errorf("not supported: request a device by its CDI name, as in VENDOR/CLASS=NAME: 1")
	}
}
