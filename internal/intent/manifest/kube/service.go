package kube

import (
	"cmp"
	"slices"
	"strings"

	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// Limits of the Service documents of one manifest.
const (
	MaxServices     = 256
	MaxServicePorts = 100
)

const (
	serviceKind       = "Service"
	maxDNSLabelLength = 63
	publishMessage    = "a Service is reachable only from the pods of the VM; publish a port with hostPort"
)

var dnsLabelPattern = yamlnode.NewPattern(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)

// service is a parsed Service document.
type service struct {
	// namespace is empty if the document has none.
	name, namespace string
	isHeadless      bool
	selector        map[string]string
	ports           []servicePort
	spec            yamlnode.Object
	nameField       yamlnode.Value
}

// servicePort has either a TargetPort or a targetName.
type servicePort struct {
	pod.ServicePort
	targetName  string
	targetField yamlnode.Value
}

// serviceBinding is the effect of one Service on one workload.
type serviceBinding struct {
	builder *specBuilder
	service pod.Service
}

// applyServices adds each Service to the workloads that it selects. If ignoresInvalid is set, an error is only a warning.
func (s *resourceSet) applyServices(builders []*specBuilder, ignoresInvalid bool) {
	for i, document := range s.services {
		var bindings []serviceBinding
		bindDocument := func(value yamlnode.Value) {
			if i >= MaxServices {
				value.Peek("kind").Errorf("the manifest has more than the limit of %d Services", MaxServices)
				return
			}
			parsed := parseService(value.Object(workloadSchema))
			bindings = parsed.bindWorkloads(builders)
			if len(bindings) > 0 && hasService(builders, bindings[0].service) {
				parsed.nameField.Errorf("another Service is named %s", yamlnode.Quote(parsed.name))
			}
		}
		if !ignoresInvalid {
			bindDocument(document)
		} else if !document.WarnOnError("the Service is ignored", bindDocument) {
			continue
		}
		for _, binding := range bindings {
			binding.builder.addService(binding.service)
		}
	}
}

func hasService(builders []*specBuilder, expected pod.Service) bool {
	return slices.ContainsFunc(builders, func(builder *specBuilder) bool {
		_, isFound := slices.BinarySearchFunc(builder.spec.Policy.Services, expected, compareServices)
		return isFound
	})
}

func compareServices(a, b pod.Service) int {
	return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Namespace, b.Namespace))
}

// addService keeps the services sorted, so that the order of the documents has no effect. The governing Service of a
// StatefulSet also gives the replica the name POD.SERVICE.
func (b *specBuilder) addService(added pod.Service) {
	services := &b.spec.Policy.Services
	*services = append(*services, added)
	if added.Name == b.governingService && len(added.Ports) == 0 {
		*services = append(*services, pod.Service{Name: b.statefulPodName + "." + added.Name, Namespace: added.Namespace})
	}
	slices.SortFunc(*services, compareServices)
}

func parseService(document yamlnode.Object) *service {
	document.Get("apiVersion").Text() // Validates the type only.
	metadata := document.Get("metadata").Object(metadataSchema)
	spec := document.Get("spec").Required().SuppressErrorsIfMissing().Object(serviceSchema)
	parsed := &service{
		name: parseDNSLabel(metadata.Get("name").Required()), namespace: parseDNSLabel(metadata.Get("namespace")),
		selector: spec.Get("selector").TextMap(), spec: spec, nameField: metadata.Get("name"),
	}
	typeField := spec.Get("type")
	switch typeField.SupportedEnum("use the external name itself", []string{"ClusterIP", "NodePort", "LoadBalancer"}, "ExternalName") {
	case "NodePort", "LoadBalancer":
		typeField.Warnf("%s is treated as ClusterIP: %s", typeField.Text(), publishMessage)
	}
	switch clusterIP := spec.Get("clusterIP"); clusterIP.Text() {
	case "":
	case "None":
		parsed.isHeadless = true
	default:
		clusterIP.Warnf("ignored: Berth assigns the address")
	}
	for _, item := range spec.Get("ports").Items() {
		if len(parsed.ports) == MaxServicePorts {
			spec.Get("ports").Errorf("has more than the limit of %d ports", MaxServicePorts)
			break
		}
		parsed.addPort(item.Object(servicePortSchema))
	}
	if len(parsed.ports) == 0 && !parsed.isHeadless && typeField.Text() != "ExternalName" {
		spec.Get("ports").Errorf("is required unless clusterIP is None")
	}
	return parsed
}

func parseDNSLabel(value yamlnode.Value) string {
	return value.LimitLength(maxDNSLabelLength).Match(dnsLabelPattern, "a DNS label: use lowercase letters, digits and '-'")
}

func (s *service) addPort(object yamlnode.Object) {
	port := servicePort{
		Protocol: parseProtocol(object.Get("protocol")), Port: parsePortNumber(object.Get("port").Required()),
		targetField: object.Get("targetPort"),
	}
	switch target := port.targetField.Text(); {
	case target == "" || target == "0":
		port.TargetPort = port.Port
	case isPortName(target):
		port.targetName = target
	default:
		port.TargetPort = parsePortNumber(port.targetField)
	}
	if slices.ContainsFunc(s.ports, func(other servicePort) bool { return other.Protocol == port.Protocol && other.Port == port.Port }) {
		object.Get("port").Errorf("the Service already has %s port %d", port.Protocol, port.Port)
	}
	s.ports = append(s.ports, port)
}

// bindWorkloads returns a binding for each workload that s selects and that has one of its ports. A job counts only if s
// selects nothing else, because charts often give a migration the labels of its server.
func (s *service) bindWorkloads(builders []*specBuilder) []serviceBinding {
	selected := slices.DeleteFunc(slices.Clone(builders), func(builder *specBuilder) bool { return !s.selectsWorkload(builder) })
	if slices.ContainsFunc(selected, func(builder *specBuilder) bool { return !builder.spec.Job }) {
		selected = slices.DeleteFunc(selected, func(builder *specBuilder) bool { return builder.spec.Job })
	}
	selectorField := s.spec.Get("selector")
	if len(selected) == 0 {
		selectorField.Warnf("the Service is ignored: it selects the labels of no pod in this manifest")
		return nil
	}
	var bindings []serviceBinding
	for _, builder := range selected {
		bound := pod.Service{Name: s.name, Namespace: cmp.Or(s.namespace, builder.namespace), Ports: s.resolvePorts(builder)}
		if s.isHeadless || len(bound.Ports) > 0 {
			bindings = append(bindings, serviceBinding{builder, bound})
		}
	}
	s.warnAboutUnresolvedPorts(selected)
	if len(bindings) > 1 {
		selectorField.Warnf("selects %d workloads, and Berth does not balance between them: one receives all connections", len(bindings))
	}
	return bindings
}

// selectsWorkload lets a missing namespace match any other, because helm template leaves it to the installation.
func (s *service) selectsWorkload(builder *specBuilder) bool {
	for key, expected := range s.selector {
		if actual, isSet := builder.spec.Labels[key]; !isSet || actual != expected {
			return false
		}
	}
	return len(s.selector) > 0 && (s.namespace == "" || !builder.hasNamespace || s.namespace == builder.namespace)
}

// resolvePorts returns the ports of s without those whose targets the workload of builder lacks, or nil if s is headless.
func (s *service) resolvePorts(builder *specBuilder) []pod.ServicePort {
	var ports []pod.ServicePort
	for _, port := range s.ports {
		port.TargetPort = port.resolveTarget(builder)
		if port.TargetPort != 0 && !s.isHeadless {
			ports = append(ports, port.ServicePort)
		}
	}
	return ports
}

// resolveTarget returns 0 if no container has the named port.
func (p servicePort) resolveTarget(builder *specBuilder) uint16 {
	return cmp.Or(p.TargetPort, builder.podPorts[podPortName{p.Protocol, p.targetName}])
}

func (s *service) warnAboutUnresolvedPorts(selected []*specBuilder) {
	for _, port := range s.ports {
		hasTarget := func(builder *specBuilder) bool { return port.resolveTarget(builder) != 0 }
		if !s.isHeadless && !slices.ContainsFunc(selected, hasTarget) {
			port.targetField.Warnf("the port is ignored: no selected container has a %s port named %s",
				port.Protocol, yamlnode.Quote(port.targetName))
		}
	}
}
