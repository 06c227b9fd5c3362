package kube

import (
	"slices"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

var (
	workloadKinds = []string{"Pod", "Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"}

	helmTestHooks = []string{"test", "test-success"}
	// nonDataSecretFields are the fields of a Secret that cannot contain secret data.
	nonDataSecretFields = []string{"apiVersion", "kind", "metadata", "type", "immutable"}
)

// maxListedKinds limits the kinds that the "nothing to run" error lists.
const maxListedKinds = 10

func isWorkloadKind(kind string) bool { return slices.Contains(workloadKinds, kind) }

// listResources replaces each List by its items. Like helm install, it omits the tests of a Helm chart.
func listResources(documents []yamlnode.Value) []yamlnode.Value {
	var resources []yamlnode.Value
	for _, document := range documents {
		if document.Peek("kind").Text() == "List" {
			list := document.Object(listSchema)
			list.Get("apiVersion").Text() // Validates the type only.
			resources = append(resources, listResources(list.Get("items").Items())...)
			continue
		}
		if hook := document.Peek("metadata").Peek("annotations").Peek("helm.sh/hook"); slices.Contains(helmTestHooks, hook.Text()) {
			hook.Warnf("the document is ignored: only helm test runs it")
			continue
		}
		resources = append(resources, document)
	}
	return resources
}

// resourceSet holds the documents of one manifest, and the state that its workloads share.
type resourceSet struct {
	resources, workloads, services []yamlnode.Value
	configMaps                     map[string]*configMap
	// claims and serviceAccounts are documents by name. They are parsed only if a pod references them.
	claims, serviceAccounts map[string]yamlnode.Value
	// usedClaims has the claimName of each persistentVolumeClaim volume.
	usedClaims       map[string]bool
	hasClaimTemplate bool
	// copiedBytes counts the data that ConfigMap and downward API references have copied into specs.
	copiedBytes int
}

// newResourceSet parses every document but the workloads, which may reference a ConfigMap that follows them. It records
// an error if there is no workload.
func newResourceSet(parser *yamlnode.Parser, documents []yamlnode.Value) *resourceSet {
	set := &resourceSet{
		resources:       listResources(documents),
		configMaps:      map[string]*configMap{},
		claims:          map[string]yamlnode.Value{},
		serviceAccounts: map[string]yamlnode.Value{},
		usedClaims:      map[string]bool{},
	}
	var auxiliaryKinds []string
	for _, resource := range set.resources {
		if !resource.Required().ExpectMap() {
			continue
		}
		if kind := resource.Peek("kind"); isWorkloadKind(kind.Text()) {
			set.workloads = append(set.workloads, resource)
		} else {
			set.parseAuxiliaryResource(resource, kind)
			auxiliaryKinds = append(auxiliaryKinds, yamlnode.Quote(kind.Text()))
		}
	}
	if len(set.workloads) == 0 && !parser.HasErrors() {
		parser.Errorf("nothing to run: no document is a %s; the kinds found are %s",
			yamlnode.JoinAlternatives(workloadKinds), auxiliaryKinds[:min(len(auxiliaryKinds), maxListedKinds)])
	}
	return set
}

// buildSpec converts workload, and returns the builder that holds its spec.
func (s *resourceSet) buildSpec(workload yamlnode.Value) *specBuilder {
	builder := &specBuilder{
		resourceSet:    s,
		spec:           podfield.NewSpec(podfield.DefaultStopGracePeriod),
		volumes:        map[string]mountRules{},
		boundAddresses: map[hostPort][]string{},
		podPorts:       map[podPortName]uint16{},
		nextGPUIndex:   map[string]int{},
	}
	builder.parseWorkload(workload.Object(workloadSchema))
	s.hasClaimTemplate = s.hasClaimTemplate || len(builder.claimTemplates) > 0
	return builder
}

// parseAuxiliaryResource parses a resource that is not a workload.
func (s *resourceSet) parseAuxiliaryResource(resource, kindField yamlnode.Value) {
	knownKinds := slices.Concat(workloadKinds, []string{"ConfigMap", "Secret", "List", claimKind})
	switch kind := kindField.Text(); {
	case kind == "":
		reportMissingKind(resource, kindField)
	case kind == "ConfigMap":
		s.parseConfigMap(resource.Object(configMapSchema))
	case strings.EqualFold(kind, "Secret"):
		rejectSecretData(resource, kindField)
	case kind == claimKind:
		resource.Peek("metadata").ExpectMap()
		s.claims[resource.Peek("metadata").Peek("name").Text()] = resource
	case kind == "ServiceAccount":
		s.serviceAccounts[resource.Peek("metadata").Peek("name").PeekText()] = resource
		kindField.Warnf("the ServiceAccount is ignored, except for automountServiceAccountToken: a pod has the VM's own identity")
	case kind == persistentVolumeKind: // See validateStorageDocuments.
	case strings.HasSuffix(kind, "NetworkPolicy"):
		kindField.Errorf("not supported: Berth would not enforce a NetworkPolicy; use VPC firewall rules")
	case kind == serviceKind:
		s.services = append(s.services, resource)
	case yamlnode.FindClosest(kind, knownKinds) != "":
		kindField.Errorf("unknown kind %s%s", yamlnode.Quote(kind), yamlnode.FormatSuggestion(kind, knownKinds))
	default:
		kindField.Warnf("the %s document is ignored: %s", yamlnode.Quote(kind), clusterOnlyMessage)
	}
}

// rejectSecretData reports at kindField, so that no field path can reveal the content of the Secret.
func rejectSecretData(secret, kindField yamlnode.Value) {
	for _, entry := range secret.Entries() {
		if !slices.Contains(nonDataSecretFields, entry.Key) && !entry.IsEmpty() {
			kindField.Errorf("a Secret's data would be readable by every process on the VM; " +
				"store it in Secret Manager under the same name, and remove this document")
		}
	}
	kindField.Warnf("ignored: secrets come from Secret Manager")
}

func reportMissingKind(resource, kindField yamlnode.Value) {
	for _, entry := range resource.Entries() {
		if entry.Key != "kind" && yamlnode.FindClosest(entry.Key, []string{"kind"}) != "" {
			entry.Errorf("unknown field; did you mean kind?")
			return
		}
	}
	if resource.Peek("spec").IsSet() {
		kindField.Errorf("is required: add kind: Pod or, for a konlet declaration, use the key %s", pod.KeyContainerDeclaration)
		return
	}
	kindField.Errorf("is required: a Kubernetes document has a kind, and a p2 manifest has an id and launchables")
}
