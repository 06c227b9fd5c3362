package kube

import (
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

// parseNameResolution parses the hostname, the host aliases and the DNS settings.
func (b *specBuilder) parseNameResolution(podSpec yamlnode.Object) {
	hostname := podSpec.Get("hostnameOverride").Or(podSpec.Get("hostname"))
	b.spec.Hostname = podfield.ParseHostname(hostname)
	if asFQDN := podSpec.Get("setHostnameAsFQDN"); asFQDN.Bool() {
		asFQDN.Warnf("ignored: a pod has no cluster domain; set the full name in hostnameOverride")
	}
	for _, item := range podSpec.Get("hostAliases").Items() {
		alias := item.Object(hostAliasSchema)
		address := pod.HostGateway
		if alias.Get("ip").PeekText() != pod.HostGateway {
			address = podfield.ParseIP(alias.Get("ip"))
		}
		if hostnames := alias.Get("hostnames").ParseItems(podfield.ParseDomainName); hostnames != nil {
			b.spec.HostAliases = append(b.spec.HostAliases, pod.HostAlias{IP: address, Hostnames: hostnames})
		}
	}

	dnsConfig := podSpec.Get("dnsConfig").Object(dnsConfigSchema)
	b.spec.DNS = pod.DNS{
		Replace:     podSpec.Get("dnsPolicy").Enum("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None") == "None",
		Nameservers: dnsConfig.Get("nameservers").ParseItems(podfield.ParseIP),
		Searches:    dnsConfig.Get("searches").ParseItems(podfield.ParseDomainName),
		Options:     dnsConfig.Get("options").ParseItems(parseResolverOption),
	}
	if b.spec.DNS.Replace && b.spec.DNS.Nameservers == nil {
		dnsConfig.Get("nameservers").Errorf("is required when dnsPolicy is None")
	}
}

// parseResolverOption returns NAME or NAME:VALUE.
func parseResolverOption(item yamlnode.Value) string {
	option := item.Object(nameValueSchema)
	name := option.Get("name").Required().Match(podfield.HostPattern, "a resolver option")
	return strings.TrimSuffix(name+":"+option.Get("value").Match(podfield.HostPattern, "a resolver option's value"), ":")
}
