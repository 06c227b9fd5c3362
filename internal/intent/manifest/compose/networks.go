package compose

import (
	"slices"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

const (
	defaultNetwork = "default"
	// The networks that stand for a network_mode have names that no key can have.
	bridgeNetwork     = "mode:bridge"
	noneNetworkPrefix = "mode:none:"
)

// parseNetworks parses network_mode and networks, and the names that resolve to the service.
func (s *service) parseNetworks() {
	s.spec.Hostname = podfield.ParseHostname(s.fields.Get("hostname"))
	var commonNames []string
	for _, field := range []yamlnode.Value{s.fields.Get("container_name"), s.fields.Get("hostname")} {
		if !field.IsEmpty() {
			commonNames = append(commonNames, parseHostname(field))
		}
	}
	networksField, modeField := s.fields.Get("networks"), s.fields.Get("network_mode")
	entries := parseNamedEntries(networksField)
	switch {
	case !modeField.IsEmpty() && len(entries) > 0:
		modeField.Errorf("cannot be set together with networks; remove one of them")
		return
	case !modeField.IsEmpty():
		s.parseNetworkMode(modeField)
		return
	case len(entries) > MaxServiceNetworks:
		networksField.Errorf("has more than the limit of %d networks", MaxServiceNetworks)
		return
	case len(entries) == 0:
		entries = []yamlnode.Entry{{Key: defaultNetwork, Value: networksField.AsNull()}}
	}
	for _, entry := range entries {
		object := parseObject(entry.Value, attachmentSchema)
		attachment := s.project.resolveNetwork(entry.Value, entry.Key)
		attachment.Hostnames = slices.Concat(commonNames, object.Get("aliases").ParseItems(parseHostname))
		if useName := object.Get("use_service_name_alias"); !useName.IsSet() || useName.Bool() {
			attachment.Hostnames = append(attachment.Hostnames, strings.ToLower(s.name))
		}
		s.attachNetwork(attachment)
	}
}

func (s *service) parseNetworkMode(field yamlnode.Value) {
	switch mode := field.Text(); {
	case strings.HasPrefix(mode, "service:") || strings.HasPrefix(mode, "container:"):
		field.Errorf("not supported: each service has its own network namespace; remove this key and connect by the service's name, " +
			"or put both containers in one Kubernetes Pod")
	case mode == "host":
		s.spec.HostNetwork = true
	case mode == "none":
		s.spec.BlockMetadata = true
		s.attachNetwork(pod.NetworkAttachment{Name: noneNetworkPrefix + s.name, Internal: true})
	default:
		field.Enum("host", "none", "bridge", "default")
		s.attachNetwork(pod.NetworkAttachment{Name: bridgeNetwork})
	}
}

// findAttachment returns nil unless the service joins the network.
func (s *service) findAttachment(network string) *pod.NetworkAttachment {
	attachments := s.spec.Membership.Networks
	if index := slices.IndexFunc(attachments, func(attachment pod.NetworkAttachment) bool { return attachment.Name == network }); index >= 0 {
		return &attachments[index]
	}
	return nil
}

func (s *service) attachNetwork(attachment pod.NetworkAttachment) {
	if existing := s.findAttachment(attachment.Name); existing != nil {
		existing.Hostnames = append(existing.Hostnames, attachment.Hostnames...)
		return
	}
	s.spec.Membership.Networks = append(s.spec.Membership.Networks, attachment)
}

// addLinkAlias makes alias resolve to s on the networks that it shares with client.
func (s *service) addLinkAlias(client *service, alias string) {
	for _, network := range client.spec.Membership.Networks {
		if shared := s.findAttachment(network.Name); shared != nil {
			shared.Hostnames = append(shared.Hostnames, alias)
		}
	}
}

// resolveNetwork returns an attachment without host names. Keys that have the same explicit name are one network.
func (p *project) resolveNetwork(field yamlnode.Value, key string) pod.NetworkAttachment {
	if _, isDeclared := p.networks.values[key]; key == defaultNetwork && !isDeclared {
		return pod.NetworkAttachment{Name: key}
	}
	network, ok := p.findDeclaration(p.networks, field, key)
	if !ok {
		return pod.NetworkAttachment{Name: key}
	}
	validateNetworkDriver(network)
	name, isExternal := parseExternalName(network, key)
	switch {
	case isExternal && name == "host":
		network.Get("external").Errorf("not supported: for the VM's network, give the service network_mode: host")
	case isExternal:
		network.Get("external").Warnf("the network joins only this application's services; another pod is reached as POD.berth.internal")
	}
	if name != "" {
		if p.networkKeys[name] == "" {
			p.networkKeys[name] = key
		}
		key = p.networkKeys[name]
	}
	return pod.NetworkAttachment{Name: key, Internal: network.Get("internal").Bool()}
}

func validateNetworkDriver(network yamlnode.Object) {
	if driver := network.Get("driver"); !slices.Contains([]string{"", "default", "bridge", "overlay"}, driver.Text()) {
		driver.Errorf("%s is not supported: remove this key and publish ports, or give the service network_mode: host",
			yamlnode.Quote(driver.Text()))
	}
	for _, option := range network.Get("driver_opts").Entries() {
		if option.Key == "com.docker.network.driver.mtu" || option.Key == "com.docker.network.bridge.name" {
			option.Warnf("ignored: a network has no bridge device, and its MTU is the VM's")
		} else {
			option.Errorf("not supported: a network has no driver; remove the option, and isolate services with separate networks or internal")
		}
	}
	if ipv4 := network.Get("enable_ipv4"); ipv4.IsSet() && !ipv4.Bool() {
		ipv4.Errorf("false is not supported: services reach each other over IPv4; remove this key")
	}
	if ipv6 := network.Get("enable_ipv6"); ipv6.Bool() {
		ipv6.Warnf("ignored: services reach each other over IPv4, and ports are published on IPv6 in any case")
	}
}

func parseHostname(value yamlnode.Value) string {
	return strings.ToLower(podfield.ParseDomainName(value))
}
