package kube

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

type hostPort struct {
	protocol pod.Protocol
	number   uint16
}

// namedPorts maps the port names of one container to container ports.
type namedPorts map[string]uint16

// podPortName identifies a named port among all containers of a pod.
type podPortName struct {
	protocol pod.Protocol
	name     string
}

func parseProtocol(value yamlnode.Value) pod.Protocol {
	if value.SupportedEnum("use TCP or UDP", []string{"TCP", "UDP"}, "SCTP") == "UDP" {
		return pod.UDP
	}
	return pod.TCP
}

// parsePorts sets container.Ports, and returns the ports that have names.
func (b *specBuilder) parsePorts(list yamlnode.Value, container *pod.Container) namedPorts {
	named := namedPorts{}
	container.Ports = list.ParseItems(func(item yamlnode.Value) pod.Port {
		object := item.Object(portSchema)
		hostPortField := object.Get("hostPort")
		port := pod.Port{
			Protocol:      parseProtocol(object.Get("protocol")),
			ContainerPort: parsePortNumber(object.Get("containerPort").Required()),
			HostPort:      podfield.ParseOptionalPort(hostPortField),
		}
		if hostIP := object.Get("hostIP"); !hostIP.IsEmpty() && podfield.ParseIP(hostIP) != "0.0.0.0" {
			port.HostIP = podfield.ParseIP(hostIP)
		}
		if name := object.Get("name").Text(); name != "" {
			if _, ok := named[name]; ok {
				object.Get("name").Errorf("another port of this container is named %s", yamlnode.Quote(name))
			}
			named[name] = port.ContainerPort
			if key := (podPortName{port.Protocol, name}); b.podPorts[key] == 0 && container.Role != pod.RoleInit {
				b.podPorts[key] = port.ContainerPort
			}
		}

		switch {
		case b.spec.HostNetwork:
			if port.HostPort != 0 && port.HostPort != port.ContainerPort {
				hostPortField.Errorf("must equal containerPort on the host's network")
			}
			if !isWildcardHostIP(port.HostIP) {
				object.Get("hostIP").Warnf("does not restrict the port on the host's network; make the program listen on that address")
			}
			port.HostPort = port.ContainerPort
		case port.HostPort != 0 && container.Role != pod.RoleInit:
			b.reserveHostPort(hostPortField, port)
		default:
			// As in Kubernetes, the ports of an init container are not published.
			port.HostPort = 0
			port.HostIP = ""
		}
		return port
	})
	return named
}

// reserveHostPort records an error at field if port overlaps one that the pod already publishes.
func (b *specBuilder) reserveHostPort(field yamlnode.Value, port pod.Port) {
	key := hostPort{port.Protocol, port.HostPort}
	addresses := b.boundAddresses[key]
	if len(addresses) > 0 && (isWildcardHostIP(port.HostIP) || isWildcardHostIP(addresses[0]) || slices.Contains(addresses, port.HostIP)) {
		field.Errorf("%s port %d is already published on %s", port.Protocol, port.HostPort, cmp.Or(port.HostIP, "the host"))
		return
	}
	b.boundAddresses[key] = append(addresses, port.HostIP)
}

func isWildcardHostIP(hostIP string) bool { return hostIP == "" || hostIP == "::" }

func parsePortNumber(value yamlnode.Value) uint16 { return uint16(value.Int(1, math.MaxUint16)) }

func isPortName(text string) bool { return strings.Trim(text, "+-.0123456789") != "" }

// resolvePort returns the number of a required port that is given by name or by number.
func (p namedPorts) resolvePort(value yamlnode.Value) uint16 {
	text := value.Required().Text()
	if number, ok := p[text]; ok {
		return number
	}
	if isPortName(text) {
		value.Errorf("the container has no port named %s", yamlnode.Quote(text))
	}
	return parsePortNumber(value)
}
