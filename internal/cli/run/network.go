package run

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"berth/internal/pod"

	"github.com/docker/go-connections/nat"
	"github.com/spf13/pflag"
)

// maxPorts limits the ports that ranges expand to, so that the manifest fits in a metadata value.
const maxPorts = 1024

type networkFlags struct {
	mode, hostname                                                    string
	published, exposed, hosts, nameservers, searches, resolverOptions []string
}

func (f *networkFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.mode, "network", "", "the `NETWORK`: bridge (the default) or host")
	flags.StringVarP(&f.hostname, "hostname", "h", "", "the container's host `NAME`")
	flags.StringArrayVarP(&f.published, "publish", "p", nil, "publish ports, as `[IP:]HOST_PORT:PORT[/udp]`; the IP [::] adds IPv6")
	flags.StringArrayVar(&f.exposed, "expose", nil, "declare `PORT[/udp]`; with --network host, this opens it in the VM's own firewall")
	flags.StringArrayVar(&f.hosts, "add-host", nil, "add `HOST:IP` to /etc/hosts")
	flags.StringArrayVar(&f.nameservers, "dns", nil, "use the DNS server `IP` instead of the VM's DNS settings")
	flags.StringArrayVar(&f.searches, "dns-search", nil, "add the DNS search `DOMAIN`")
	flags.StringArrayVar(&f.resolverOptions, "dns-option", nil, "add the resolver `OPTION`")
}

func (f *networkFlags) applyTo(b *podBuilder) error {
	b.spec.Hostname = text(f.hostname)
	b.spec.DNSConfig.Searches = convertToTexts(f.searches)
	b.spec.DNSConfig.Nameservers = convertToTexts(f.nameservers)
	if len(f.nameservers) > 0 {
		b.spec.DNSPolicy = "None"
	}
	for _, option := range f.resolverOptions {
		name, value, _ := strings.Cut(option, ":")
		b.spec.DNSConfig.Options = append(b.spec.DNSConfig.Options, nameValue{Name: text(name), Value: text(value)})
	}
	err := errors.Join(
		applyIfSet("network", f.mode, b.setNetwork),
		applyEach("publish", f.published, b.publishPorts),
		applyEach("expose", f.exposed, b.exposePorts),
		applyEach("add-host", f.hosts, b.addHostAlias),
	)
	b.mergeDualStackPorts()
	return err
}

// mergeDualStackPorts deletes each port on all IPv4 addresses that is also published on "::", which includes them. Docker needs
// one flag for each family.
func (b *podBuilder) mergeDualStackPorts() {
	ports := slices.Clone(b.container.Ports)
	b.container.Ports = slices.DeleteFunc(b.container.Ports, func(entry port) bool {
		isIPv4Wildcard := entry.HostIP == "" || entry.HostIP == "0.0.0.0"
		entry.HostIP = "::"
		return isIPv4Wildcard && slices.Contains(ports, entry)
	})
}

func (b *podBuilder) setNetwork(mode string) error {
	b.spec.HostNetwork = mode == "host"
	if !slices.Contains([]string{"host", "bridge", "default"}, mode) {
		return errors.New("expected bridge or host; " + sharedNetworkRemedy)
	}
	return nil
}

func (b *podBuilder) publishPorts(spec string) error {
	mappings, err := nat.ParsePortSpec(spec)
	if err != nil {
		return err
	}
	if b.spec.HostNetwork {
		b.addWarning("--publish %s is discarded with --network host, as in Docker; --expose opens a port in the VM's own firewall", spec)
		return nil
	}
	if address, err := netip.ParseAddr(mappings[0].Binding.HostIP); err == nil && address == netip.IPv6Unspecified() {
		b.addWarning("--publish %s publishes on IPv4 as well as IPv6", spec)
	}
	for _, mapping := range mappings {
		hostPort, err := strconv.Atoi(mapping.Binding.HostPort)
		if err != nil || hostPort == 0 {
			return fmt.Errorf("no host port is chosen automatically; name one, as in -p %d:%s", mapping.Port.Int(), mapping.Port)
		}
		if err := b.addPort(mapping.Port, port{HostPort: hostPort, HostIP: text(mapping.Binding.HostIP)}); err != nil {
			return err
		}
	}
	return nil
}

func (b *podBuilder) exposePorts(spec string) error {
	if strings.Contains(spec, ":") {
		return errors.New("expected PORT or a range; use --publish for a host port")
	}
	mappings, err := nat.ParsePortSpec(spec)
	for _, mapping := range mappings {
		if err := b.addPort(mapping.Port, port{}); err != nil {
			return err
		}
	}
	return err
}

// addPort adds entry with the number and protocol of containerPort.
func (b *podBuilder) addPort(containerPort nat.Port, entry port) error {
	entry.ContainerPort = containerPort.Int()
	if containerPort.Proto() != "tcp" {
		entry.Protocol = strings.ToUpper(containerPort.Proto())
	}
	switch {
	case slices.Contains(b.container.Ports, entry):
	case len(b.container.Ports) == maxPorts:
		return fmt.Errorf("exceeds the limit of %d ports; use --network host", maxPorts)
	default:
		b.container.Ports = append(b.container.Ports, entry)
	}
	return nil
}

func (b *podBuilder) addHostAlias(entry string) error {
	hostname, address, ok := strings.Cut(entry, "=")
	if !ok {
		hostname, address, _ = strings.Cut(entry, ":")
	}
	parsed, err := netip.ParseAddr(strings.Trim(address, "[]"))
	if err == nil {
		address = parsed.String()
	}
	if err != nil && address != pod.HostGateway || hostname == "" {
		return errors.New("expected HOST:IP or HOST:host-gateway")
	}
	b.spec.HostAliases = append(b.spec.HostAliases, hostAlias{IP: text(address), Hostnames: []text{text(hostname)}})
	return nil
}
