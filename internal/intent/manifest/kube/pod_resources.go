package kube

import (
	"slices"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// maxTotalRequest saturates a sum of requests. It exceeds every amount that parseQuantity returns.
const maxTotalRequest = 1 << 61

// parsePodResources sets the resources that all containers share. containers are the objects of b.spec.Containers.
func (b *specBuilder) parsePodResources(resources yamlnode.Object, containers []yamlnode.Object) {
	limits := parseResourceList(resources.Get("limits"))
	requests := parseResourceList(resources.Get("requests"))
	for _, device := range slices.Concat(limits.devices, requests.devices) {
		device.Errorf("a pod has only cpu and memory; request a device under the resources of a container")
	}
	shared := buildResources(resources, limits, requests)
	for i, object := range containers {
		own := b.spec.Containers[i].Resources
		limitsField := object.Get("resources").Peek("limits")
		validateContainerLimit(limitsField.Peek("cpu"), own.CPULimit, shared.CPULimit)
		validateContainerLimit(limitsField.Peek("memory"), own.MemoryLimit, shared.MemoryLimit)
	}
	cpuTotal := sumRequests(b.spec.Containers, func(own pod.Resources) int64 { return own.CPURequest })
	memoryTotal := sumRequests(b.spec.Containers, func(own pod.Resources) int64 { return own.MemoryRequest })
	shared.CPURequest = resolvePodRequest(resources, "cpu", shared.CPURequest, cpuTotal)
	shared.MemoryRequest = resolvePodRequest(resources, "memory", shared.MemoryRequest, memoryTotal)
	b.spec.Resources = shared
}

func validateContainerLimit(field yamlnode.Value, containerLimit, podLimit int64) {
	if podLimit > 0 && containerLimit > podLimit {
		field.Errorf("exceeds the limit of the pod")
	}
}

// resolvePodRequest returns the pod's request for the resource name. declared is its request, or else its limit. As in
// Kubernetes, a pod with only a limit requests containerTotal, or the limit if no container has a request.
func resolvePodRequest(resources yamlnode.Object, name string, declared, containerTotal int64) int64 {
	requestField := resources.Get("requests").Peek(name)
	if declared > 0 && containerTotal > declared {
		requestField.Or(resources.Get("limits").Peek(name)).Errorf("is less than the containers request together")
	}
	if declared > 0 && containerTotal > 0 && !requestField.IsSet() {
		return containerTotal
	}
	return declared
}

// sumRequests returns the largest total of the requests of the containers that run at the same time.
func sumRequests(containers []pod.Container, getRequest func(pod.Resources) int64) int64 {
	var running, peak int64
	for i := range containers {
		total := min(running+getRequest(containers[i].Resources), maxTotalRequest)
		peak = max(peak, total)
		if containers[i].Role != pod.RoleInit {
			running = total
		}
	}
	return peak
}
