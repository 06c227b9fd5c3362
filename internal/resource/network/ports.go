package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

// portBinding is a host port that is reserved for a run.
type portBinding struct {
	Protocol pod.Protocol `json:"protocol"`
	// IP is the host address. The zero value means all addresses; on a pod network, only those of IPv4 unless DualStack is set.
	IP   netip.Addr `json:"ip,omitzero"`
	Port uint16     `json:"port"`
	// ContainerPort is the destination port inside the pod.
	ContainerPort uint16 `json:"target"`
	DualStack     bool   `json:"dualStack,omitempty"`
}

func (b portBinding) String() string {
	if b.IP.IsValid() {
		return fmt.Sprintf("%s/%s", netip.AddrPortFrom(b.IP, b.Port), b.Protocol)
	}
	return fmt.Sprintf("%d/%s", b.Port, b.Protocol)
}

func (b portBinding) conflictsWith(other portBinding) bool {
	return b.Protocol == other.Protocol && b.Port == other.Port && (b.IP == other.IP || !b.IP.IsValid() || !other.IP.IsValid())
}

// newRunRecord validates the ports of spec and returns a record without an address. Its errors are permanent.
func newRunRecord(spec *pod.Spec) (runRecord, error) {
	record := runRecord{HostNetwork: spec.HostNetwork, OpenFirewall: spec.Compat.OpenFirewall}
	record.BlockMetadata = spec.BlockMetadata && !spec.HostNetwork
	record.Application = spec.Membership.Application
	record.Services = spec.Policy.Services
	if attachments := spec.Membership.Networks; len(attachments) > 0 && !spec.HostNetwork {
		record.Internal = true
		for _, attachment := range attachments {
			record.Networks = append(record.Networks, attachment.Name)
			record.Internal = record.Internal && attachment.Internal
		}
	}
	for _, port := range spec.Ports() {
		binding := portBinding{Protocol: cmp.Or(port.Protocol, pod.TCP), Port: port.HostPort, ContainerPort: port.ContainerPort}
		if spec.HostNetwork {
			binding.Port = port.ContainerPort
		}
		if binding.Port == 0 {
			continue
		}
		ip, err := netip.ParseAddr(cmp.Or(port.HostIP, "0.0.0.0"))
		if err != nil {
			return record, errdefs.Permanent(fmt.Errorf("port %s: hostIP: %w", binding, err))
		}
		ip = ip.Unmap().WithZone("")
		if !ip.IsUnspecified() {
			binding.IP = ip
		}
		binding.DualStack = ip == netip.IPv6Unspecified() && !spec.HostNetwork
		switch {
		case slices.Contains(record.Ports, binding):
			continue
		case spec.HostNetwork:
		case binding.IP.Is6() && binding.IP.IsLinkLocalUnicast():
			return record, errdefs.Permanent(fmt.Errorf("port %s: a link-local hostIP cannot be forwarded; use another or hostNetwork", binding))
		case slices.ContainsFunc(record.Ports, binding.conflictsWith):
			return record, errdefs.Permanent(fmt.Errorf("port %s is published twice", binding))
		}
		record.Ports = append(record.Ports, binding)
	}
	return record, nil
}

// filterUnreserved returns the ports that no run of the named pod has reserved. It fails if another pod has reserved one.
func (s *allocationStore) filterUnreserved(name pod.Name, ports []portBinding) ([]portBinding, error) {
	var unreserved []portBinding
	for _, b := range ports {
		reservedByPod := false
		for run, r := range s.liveRuns() {
			if !slices.ContainsFunc(r.Ports, b.conflictsWith) {
				continue
			}
			if run.Pod != name {
				return nil, fmt.Errorf("port %s is taken by pod %s", b, run.Pod)
			}
			reservedByPod = true
		}
		if !reservedByPod {
			unreserved = append(unreserved, b)
		}
	}
	return unreserved, nil
}
