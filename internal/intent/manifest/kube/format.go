// Package kube parses Kubernetes workloads: Pods or controllers, and the documents that they reference.
package kube

import (
	"slices"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// Format implements manifest.Format.
type Format struct{}

// Name returns "kubernetes".
func (Format) Name() string { return "kubernetes" }

// KeyKind returns the kind of berth-pod-NAME.
func (Format) KeyKind() pod.KeyKind { return pod.KeyKindPod }

// Options returns the strict policies: duplicate keys and unknown fields are errors.
func (Format) Options() yamlnode.Options {
	return yamlnode.Options{DuplicateKeys: yamlnode.RejectDuplicates}
}

// Detect reports whether document has a kind.
func (Format) Detect(document yamlnode.Value) bool { return document.Peek("kind").IsSet() }

// FindName returns the metadata.name of document if it is a workload, or of the last workload in it if it is a List.
func (Format) FindName(document yamlnode.Value) (string, bool) {
	for _, resource := range slices.Backward(listResources([]yamlnode.Value{document})) {
		if isWorkloadKind(resource.Peek("kind").Text()) {
			return resource.Peek("metadata").Peek("name").Text(), true
		}
	}
	return "", false
}

// Parse converts the one workload among documents.
func (Format) Parse(parser *yamlnode.Parser, documents []yamlnode.Value) pod.Spec {
	resources := newResourceSet(parser, documents)
	if len(resources.workloads) == 0 {
		return pod.Spec{}
	}
	for _, workload := range resources.workloads[1:] {
		workload.Peek("kind").Errorf("a second workload, after the one on line %d; move a manifest with several workloads to the key %sNAME",
			resources.workloads[0].Line(), pod.KeyApplicationPrefix)
	}
	builder := resources.buildSpec(resources.workloads[0])
	resources.applyServices([]*specBuilder{builder}, true) // Stored manifests may have any content in a Service.
	resources.validateStorageDocuments()
	return builder.spec
}

// specBuilder holds the state for converting one workload.
type specBuilder struct {
	*resourceSet
	spec        pod.Spec
	annotations podfield.AnnotationParser

	// statefulPodName is NAME-ORDINAL for a StatefulSet, and otherwise empty.
	statefulPodName string
	// governingService is the serviceName of a StatefulSet.
	governingService string
	// cronJobAnnotations are those of a CronJob, which its templates override.
	cronJobAnnotations yamlnode.Value
	// claimTemplates are the volumes that a StatefulSet adds to its pod.
	claimTemplates []pod.Volume

	// hasNamespace is false if namespace is the default because the workload has none.
	hasNamespace   bool
	namespace      string
	serviceAccount string
	podSecurity    podSecurity
	volumes        map[string]mountRules
	// appArmorAnnotations are indexed by container name.
	appArmorAnnotations map[string]yamlnode.Value
	// boundAddresses lists the host IPs on which each port is published. "" means all addresses.
	boundAddresses map[hostPort][]string
	// podPorts has the container port of each named port of the main containers and sidecars.
	podPorts map[podPortName]uint16
	// nextGPUIndex is the first unassigned CDI index of each GPU resource name.
	nextGPUIndex map[string]int
}
