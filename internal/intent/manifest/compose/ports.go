package compose

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-connections/nat"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// The values of pod.Port.HostIP that stand for all addresses.
const (
	allIPv4Addresses = ""
	allAddresses     = "::"
)

// The range of selectHostPort is above the kernel's default range of ephemeral ports.
const (
	firstSelectablePort = 61000
	selectablePortCount = 1<<16 - firstSelectablePort
)

type hostPort struct {
	protocol pod.Protocol
	number   uint16
}

// publisher is one use of a host port.
type publisher struct {
	hostIP string
	line   int
}

// portRequest is one port of an item of ports. Its HostIP is as written, in canonical form.
type portRequest struct {
	pod.Port
	field yamlnode.Value
}

// parsePorts parses ports and expose.
func (s *service) parsePorts() {
	list := s.fields.Get("ports")
	if s.spec.HostNetwork {
		if !list.IsEmpty() {
			list.Warnf("ignored, as in Docker: on the host's network every port on which the service listens is open")
		}
		return
	}
	var requests []portRequest
	for _, item := range list.Items() {
		requests = append(requests, s.project.parsePortItem(item)...)
	}
	s.publishPorts(requests)
	isDeclared := map[pod.Port]bool{}
	for _, port := range s.main.Ports {
		isDeclared[pod.Port{Protocol: port.Protocol, ContainerPort: port.ContainerPort}] = true
	}
	for _, item := range s.fields.Get("expose").Items() {
		if strings.Contains(item.Text(), ":") {
			item.Errorf("must be PORT[/PROTOCOL] or a range; to publish a port, put it in ports")
			continue
		}
		for _, port := range s.project.parsePortSpec(item, item.Required().Text()) {
			if !isDeclared[port] {
				isDeclared[port] = true
				s.main.Ports = append(s.main.Ports, port)
			}
		}
	}
}

func (p *project) parsePortItem(item yamlnode.Value) []portRequest {
	var ports []pod.Port
	if item.IsMap() {
		object := parseObject(item, portSchema)
		object.Get("mode").Enum("ingress", "host")
		target := max(object.Get("target").Required().Int(1, 1<<16-1), 1)
		text := object.Get("published").Text() + ":" + strconv.FormatInt(target, 10) + "/" + cmp.Or(object.Get("protocol").Text(), "tcp")
		if hostIP := object.Get("host_ip"); !hostIP.IsEmpty() {
			text = "[" + podfield.ParseIP(hostIP.WithText(strings.Trim(hostIP.Text(), "[]"))) + "]:" + text
		}
		ports = p.parsePortSpec(item, text)
	} else {
		ports = p.parsePortSpec(item, item.Required().Text())
	}
	var requests []portRequest
	for _, port := range ports {
		requests = append(requests, portRequest{port, item})
	}
	return requests
}

// parsePortSpec parses [[HOST_IP:][HOST_PORT]:]PORT[/PROTOCOL], in which each port may be a range.
func (p *project) parsePortSpec(field yamlnode.Value, text string) []pod.Port {
	if p.portCount > MaxPorts {
		return nil
	}
	mappings, err := nat.ParsePortSpec(text)
	if err != nil {
		field.Errorf("%s is not [[HOST_IP:]HOST_PORT:]PORT[/udp], with ports from 1 to 65535 and ranges of equal length", yamlnode.Quote(text))
		return nil
	}
	p.portCount += len(mappings)
	if p.portCount > MaxPorts {
		field.Errorf("exceeds the limit of %d ports in a file; for a large range, use network_mode: host", MaxPorts)
		return nil
	}
	var ports []pod.Port
	for _, mapping := range mappings {
		port := pod.Port{Protocol: pod.Protocol(mapping.Port.Proto()), ContainerPort: uint16(mapping.Port.Int())}
		if port.Protocol != pod.TCP && port.Protocol != pod.UDP || port.ContainerPort == 0 {
			field.Errorf("%s is not supported: use tcp or udp, and a container port from 1 to 65535", yamlnode.Quote(text))
			return nil
		}
		// Docker takes any free port of a host range. The first keeps the choice stable.
		firstHostPort, _, _ := nat.ParsePortRangeToInt(mapping.Binding.HostPort) // ParsePortSpec has validated it.
		port.HostPort = uint16(firstHostPort)
		if mapping.Binding.HostIP != "" {
			port.HostIP = podfield.ParseIP(field.WithText(mapping.Binding.HostIP))
		}
		ports = append(ports, port)
	}
	return ports
}

// publishPorts adds requests to the container. A port without an address is published on IPv4 and IPv6.
func (s *service) publishPorts(requests []portRequest) {
	isRequested := map[pod.Port]bool{}
	for _, request := range requests {
		isRequested[request.Port] = true
	}
	isPublished := map[pod.Port]bool{}
	for _, request := range requests {
		port := request.Port
		hasVariant := func(hostIPs ...string) bool {
			return slices.ContainsFunc(hostIPs, func(hostIP string) bool {
				return isRequested[pod.Port{Protocol: port.Protocol, ContainerPort: port.ContainerPort, HostPort: port.HostPort, HostIP: hostIP}]
			})
		}
		switch {
		case port.HostIP == "0.0.0.0" && !hasVariant("", allAddresses):
			port.HostIP = allIPv4Addresses
		case port.HostIP == allAddresses && !hasVariant("", "0.0.0.0"):
			request.field.Warnf("the port is also published on IPv4; to avoid that, name one IPv6 address of the VM")
		case port.HostIP == "" || port.HostIP == "0.0.0.0":
			port.HostIP = allAddresses
		}
		if !isPublished[port] {
			isPublished[port] = true
			if port.HostPort == 0 {
				port.HostPort = s.selectHostPort(port)
				request.field.Warnf("has no host port, so it is published on port %d; to keep it private, move it to expose", port.HostPort)
			}
			s.project.reserveHostPort(request.field, port)
			s.main.Ports = append(s.main.Ports, port)
		}
	}
}

// selectHostPort returns a host port for a port that has none. Docker's choice is random. This one depends only on the pod and the
// port, unless the file already publishes it, so that every VM and every revision has the same.
func (s *service) selectHostPort(port pod.Port) uint16 {
	offset := crc32.ChecksumIEEE(fmt.Appendf(nil, "%s/%d", s.getPodName(), port.ContainerPort))
	// The range has more than MaxPorts ports, so one is free.
	for {
		offset %= selectablePortCount
		number := uint16(firstSelectablePort + offset)
		if len(s.project.publishers[hostPort{port.Protocol, number}]) == 0 {
			return number
		}
		offset++
	}
}

// reserveHostPort records an error at field if port overlaps one that a service already publishes.
func (p *project) reserveHostPort(field yamlnode.Value, port pod.Port) {
	key := hostPort{port.Protocol, port.HostPort}
	isWildcard := func(hostIP string) bool { return hostIP == allIPv4Addresses || hostIP == allAddresses }
	for _, other := range p.publishers[key] {
		if isWildcard(port.HostIP) || isWildcard(other.hostIP) || port.HostIP == other.hostIP {
			field.Errorf("%s port %d is already published on line %d; use another host port", port.Protocol, port.HostPort, other.line)
			return
		}
	}
	p.publishers[key] = append(p.publishers[key], publisher{port.HostIP, field.Line()})
}
