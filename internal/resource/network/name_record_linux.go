package network

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"berth/internal/pod"
	"berth/internal/resource/network/names"
)

// nameRecord has the names of all pods. It is stored, so that the starter can route them without the manifests.
type nameRecord struct {
	Pods map[pod.Name]podNames `json:"pods,omitempty"`
	// Addresses has the virtual addresses, by the result of formatPodKey or formatServiceKey.
	Addresses map[string]netip.Addr `json:"addresses,omitempty"`
}

// podNames is the union of the names in a Declaration.
type podNames struct {
	Application pod.Name `json:"application,omitempty"`
	HostNetwork bool     `json:"hostNetwork,omitempty"`
	// EmulatesDocker keeps the pod's own name out of its hosts file, so that the only pod of a VM has the file that Docker gave it.
	EmulatesDocker bool                    `json:"emulatesDocker,omitempty"`
	Networks       []pod.NetworkAttachment `json:"networks,omitempty"`
	Services       []pod.Service           `json:"services,omitempty"`
}

// mergeNames takes the single-valued fields from the spec of the oldest run, which serves until a later one replaces it.
func (d Declaration) mergeNames() (merged podNames, hasSpec bool) {
	var specs []*pod.Spec
	for _, runNumber := range slices.Sorted(maps.Keys(d.Runs)) {
		specs = append(specs, d.Runs[runNumber])
	}
	specs = append(specs, d.Others...)
	if len(specs) == 0 {
		return podNames{}, false
	}
	merged = podNames{HostNetwork: specs[0].HostNetwork, EmulatesDocker: specs[0].Compat.EmulatesDocker()}
	for _, spec := range specs {
		merged.Application = cmp.Or(merged.Application, spec.Membership.Application)
		for _, attachment := range spec.Membership.Networks {
			if !slices.ContainsFunc(merged.Networks, func(other pod.NetworkAttachment) bool {
				return other.Name == attachment.Name && slices.Equal(other.Hostnames, attachment.Hostnames)
			}) {
				merged.Networks = append(merged.Networks, attachment)
			}
		}
		for _, service := range spec.Policy.Services {
			if _, found := findService(merged.Services, service); !found {
				merged.Services = append(merged.Services, service)
			}
		}
	}
	return merged, true
}

// findService returns the element of services that has the name and the namespace of service.
func findService(services []pod.Service, service pod.Service) (pod.Service, bool) {
	for _, other := range services {
		if other.Name == service.Name && other.Namespace == service.Namespace {
			return other, true
		}
	}
	return pod.Service{}, false
}

func formatPodKey(name pod.Name) string { return string(name) }

// formatServiceKey does not name a pod, so a Service keeps its address when its selector moves to another workload.
func formatServiceKey(application pod.Name, service pod.Service) string {
	return string(application) + "/" + service.Namespace + "/" + service.Name
}

// needsVirtualAddress is false for a headless Service on the host's network. Like the name of such a pod, it resolves to the host's
// address, because a virtual one would open every port of the host in its firewall.
func (p podNames) needsVirtualAddress(service pod.Service) bool {
	return !p.HostNetwork || len(service.Ports) > 0
}

// listVirtualKeys returns the sorted keys that need a virtual address. A single pod outside of an application needs none.
func (r nameRecord) listVirtualKeys() []string {
	var keys []string
	for name, declared := range r.Pods {
		if !declared.HostNetwork && (len(r.Pods) > 1 || declared.Application != "") {
			keys = append(keys, formatPodKey(name))
		}
		for _, service := range declared.Services {
			if declared.needsVirtualAddress(service) {
				keys = append(keys, formatServiceKey(declared.Application, service))
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// buildRecords calls getHostAddress only if a pod uses the host's network.
func (r nameRecord) buildRecords(getHostAddress func() netip.Addr) []names.Record {
	var records []names.Record
	for _, name := range slices.Sorted(maps.Keys(r.Pods)) {
		declared := r.Pods[name]
		addRecords := func(record names.Record, hostnames ...string) {
			for _, hostname := range hostnames {
				record.Name = strings.ToLower(strings.TrimSuffix(hostname, "."))
				if record.Name != "" && !strings.ContainsFunc(record.Name, func(c rune) bool { return c <= ' ' || c == '#' }) {
					records = append(records, record)
				}
			}
		}
		podAddress := r.Addresses[formatPodKey(name)]
		if declared.HostNetwork {
			podAddress = getHostAddress()
		}
		if !declared.EmulatesDocker || len(r.Pods) > 1 {
			addRecords(names.Record{Address: podAddress, Pod: name}, names.FormatPodName(name))
		}
		for _, attachment := range declared.Networks {
			addRecords(names.Record{Address: podAddress, Pod: name, Application: declared.Application, Network: attachment.Name},
				attachment.Hostnames...)
		}
		for _, service := range declared.Services {
			record := names.Record{Address: podAddress, Application: declared.Application}
			if declared.needsVirtualAddress(service) {
				record.Address = r.Addresses[formatServiceKey(declared.Application, service)]
			}
			if len(service.Ports) == 0 {
				record.Pod = name
			}
			addRecords(record, names.ListServiceNames(service)...)
		}
	}
	return records
}
