// Package resolvconf generates the contents of a pod's /etc/resolv.conf and /etc/hosts. It performs no I/O.
package resolvconf

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

const (
	metadataName = "metadata.google.internal"
	metadataLine = "169.254.169.254\t" + metadataName + "\n"
	// maxServers is MAXNS, the number of name servers that libc uses.
	maxServers = 3
)

// Resolver is a parsed resolv.conf.
type Resolver struct {
	servers           []netip.Addr
	searches, options []string
}

// ParseResolver parses a resolv.conf. Like libc, it ignores invalid lines.
func ParseResolver(text []byte) Resolver {
	var r Resolver
	for line := range strings.Lines(string(text)) {
		tokens := splitFields(line, "#;")
		if len(tokens) < 2 {
			continue
		}
		switch tokens[0] {
		case "nameserver":
			if server, err := netip.ParseAddr(tokens[1]); err == nil {
				r.servers = append(r.servers, server.Unmap())
			}
		case "search", "domain":
			r.searches = tokens[1:]
		case "options":
			r.options = append(r.options, tokens[1:]...)
		}
	}
	return r
}

// splitFields splits line at white space, ignoring everything from the first of commentChars.
func splitFields(line, commentChars string) []string {
	if i := strings.IndexAny(line, commentChars); i >= 0 {
		line = line[:i]
	}
	return strings.Fields(line)
}

// ResolveStubUpstream returns r with the name servers of upstream if r uses the systemd-resolved stub, which listens only
// on the loopback interface, and upstream has an IPv4 server. Otherwise it returns r unchanged.
func (r Resolver) ResolveStubUpstream(upstream Resolver) Resolver {
	stub := netip.AddrFrom4([4]byte{127, 0, 0, 53})
	if slices.Contains(r.servers, stub) && slices.ContainsFunc(upstream.servers, netip.Addr.Is4) {
		r.servers = upstream.servers
	}
	return r
}

// RewriteForPod adapts r to a pod network namespace: it replaces loopback name servers with gateway, and drops other IPv6
// servers that are link-local or if hasIPv6 is false. The second result is the loopback address to which queries for gateway
// must be redirected, or the zero value.
func (r Resolver) RewriteForPod(gateway netip.Addr, hasIPv6 bool) (Resolver, netip.Addr) {
	localhost := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	servers := r.servers
	if len(servers) == 0 {
		servers = []netip.Addr{localhost} // the libc default
	}
	var loopback netip.Addr
	r.servers = nil
	for _, server := range servers {
		switch onHost := server.IsLoopback() || server.IsUnspecified(); {
		case onHost && server.Is4() && server.IsLoopback():
			loopback = cmp.Or(loopback, server)
			r.servers = append(r.servers, gateway)
		case onHost:
			r.servers = append(r.servers, gateway)
		case server.Is4() || hasIPv6 && server.IsGlobalUnicast():
			r.servers = append(r.servers, server)
		}
	}
	if slices.Contains(r.servers, gateway) {
		loopback = cmp.Or(loopback, localhost)
	}
	return r, loopback
}

// ListServers returns the name servers that Render writes. It skips an invalid one in dns.
func (r Resolver) ListServers(dns pod.DNS) []netip.Addr {
	var servers []netip.Addr
	if !dns.Replace {
		servers = slices.Clone(r.servers)
	}
	for _, text := range dns.Nameservers {
		if server, err := netip.ParseAddr(text); err == nil {
			servers = append(servers, server.WithZone(""))
		}
	}
	servers = removeDuplicates(servers)
	return servers[:min(len(servers), maxServers)]
}

// Render merges the pod's dns settings into r and returns the resolv.conf contents. Invalid settings are permanent errors.
func (r Resolver) Render(dns pod.DNS) ([]byte, error) {
	if err := validateTokens(slices.Concat(dns.Searches, dns.Options)); err != nil {
		return nil, err
	}
	if dns.Replace {
		r = Resolver{}
	}
	for _, text := range dns.Nameservers {
		if _, err := netip.ParseAddr(text); err != nil {
			return nil, errdefs.Permanent(fmt.Errorf("nameserver: %w", err))
		}
	}
	var file bytes.Buffer
	for _, server := range r.ListServers(dns) {
		fmt.Fprintln(&file, "nameserver", server)
	}
	if searches := removeDuplicates(slices.Concat(r.searches, dns.Searches)); len(searches) > 0 {
		fmt.Fprintln(&file, "search", strings.Join(searches, " "))
	}
	var options []string
	for _, option := range slices.Concat(r.options, dns.Options) {
		name, _, _ := strings.Cut(option, ":")
		options = append(slices.DeleteFunc(options, func(o string) bool { return o == name || strings.HasPrefix(o, name+":") }), option)
	}
	if len(options) > 0 {
		fmt.Fprintln(&file, "options", strings.Join(options, " "))
	}
	return file.Bytes(), nil
}

// BuildBaseHosts returns the initial hosts entries for a pod with its own network namespace. The first of hostnames is canonical.
func BuildBaseHosts(address netip.Addr, hostnames ...string) ([]byte, error) {
	const fixed = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" +
		"fe00::0\tip6-localnet\nff00::0\tip6-mcastprefix\nff02::1\tip6-allnodes\nff02::2\tip6-allrouters\n"
	return fmt.Appendf(nil, "%s%s\t%s\n", fixed, address, strings.Join(hostnames, "\t")), validateTokens(hostnames)
}

// AppendIPv6Metadata appends the metadata server's entry for a VM that has no IPv4 address to the hosts file base.
func AppendIPv6Metadata(base []byte) []byte {
	return append(base, "fd20:ce::254\t"+metadataName+"\n"...)
}

// ExtendHosts appends aliases to the hosts file base, followed by an entry for the metadata server if there is none.
func ExtendHosts(base []byte, aliases []pod.HostAlias) ([]byte, error) {
	file := slices.Clone(base)
	if len(file) > 0 && !bytes.HasSuffix(file, []byte("\n")) {
		file = append(file, '\n')
	}
	for _, alias := range aliases {
		if err := validateTokens(append([]string{alias.IP}, alias.Hostnames...)); err != nil {
			return nil, err
		}
		file = fmt.Appendf(file, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	for line := range strings.Lines(string(file)) {
		if slices.Contains(splitFields(line, "#"), metadataName) {
			return file, nil
		}
	}
	return append(file, metadataLine...), nil
}

// validateTokens rejects user input that would inject lines, fields or comments into a generated file.
func validateTokens(tokens []string) error {
	for _, token := range tokens {
		if !slices.Equal(splitFields(token, "#;"), []string{token}) {
			return errdefs.Permanent(fmt.Errorf("invalid host name or DNS setting %q: expected one word without '#' or ';'", token))
		}
	}
	return nil
}

func removeDuplicates[T comparable](items []T) []T {
	var result []T
	for _, item := range items {
		if !slices.Contains(result, item) {
			result = append(result, item)
		}
	}
	return result
}
