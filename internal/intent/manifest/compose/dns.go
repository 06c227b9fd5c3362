package compose

import (
	"slices"
	"strings"

	"berth/internal/intent/manifest/podfield"
	"berth/internal/intent/manifest/yamlnode"
	"berth/internal/pod"
)

var resolverOptionPattern = yamlnode.NewPattern(`^[A-Za-z0-9_.-]+(:[A-Za-z0-9_.-]+)?$`)

// parseNameResolution parses dns, dns_search, dns_opt and extra_hosts.
func (s *service) parseNameResolution() {
	parseList := func(key string, parse func(yamlnode.Value) string) []string {
		var results []string
		for _, item := range listItems(s.fields.Get(key)) {
			if item.Text() != "" {
				results = append(results, parse(item))
			}
		}
		return removeDuplicates(results)
	}
	s.spec.DNS = pod.DNS{
		Nameservers: parseList("dns", podfield.ParseIP),
		Searches:    parseList("dns_search", podfield.ParseDomainName),
		Options:     parseList("dns_opt", func(item yamlnode.Value) string { return item.Match(resolverOptionPattern, "a resolver option") }),
	}
	s.spec.DNS.Replace = s.spec.DNS.Nameservers != nil
	s.spec.HostAliases = parseExtraHosts(s.fields.Get("extra_hosts"))
}

// parseExtraHosts returns one alias for each address, sorted by address.
func parseExtraHosts(value yamlnode.Value) []pod.HostAlias {
	hostnamesByAddress := map[string][]string{}
	var addresses []string
	for _, entry := range listHostEntries(value) {
		hostname := podfield.ParseDomainName(entry.WithText(entry.Key))
		for address := range strings.SplitSeq(entry.Required().Text(), ",") {
			if address != pod.HostGateway {
				address = podfield.ParseIP(entry.WithText(strings.Trim(address, "[]")))
			}
			addresses = append(addresses, address)
			hostnamesByAddress[address] = append(hostnamesByAddress[address], hostname)
		}
	}
	slices.Sort(addresses)
	var aliases []pod.HostAlias
	for _, address := range slices.Compact(addresses) {
		aliases = append(aliases, pod.HostAlias{IP: address, Hostnames: podfield.SortUnique(hostnamesByAddress[address])})
	}
	return aliases
}

// listHostEntries returns a map, or a list of HOST=ADDRESS or HOST:ADDRESS, as entries with scalar values. A key can repeat.
func listHostEntries(value yamlnode.Value) []yamlnode.Entry {
	var entries []yamlnode.Entry
	if value.IsMap() {
		for _, entry := range value.Entries() {
			for _, item := range listItems(entry.Required()) {
				entries = append(entries, yamlnode.Entry{Key: entry.Key, Value: item})
			}
		}
		return entries
	}
	for _, item := range value.Items() {
		hostname, address, ok := strings.Cut(item.Text(), "=")
		if !ok {
			hostname, address, ok = strings.Cut(item.Text(), ":")
		}
		if !ok {
			item.Errorf("must be HOST=ADDRESS, not %s", yamlnode.Quote(item.Text()))
		}
		entries = append(entries, yamlnode.Entry{Key: hostname, Value: item.WithText(address)})
	}
	return entries
}
