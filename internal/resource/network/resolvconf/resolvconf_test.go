package resolvconf

import (
	"net/netip"
	"strings"
	"testing"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

func TestResolver_Render(t *testing.T) {
	gateway := netip.MustParseAddr("198.18.0.1")
	for name, c := range map[string]struct {
		host, upstream     string
		dns                pod.DNS
		expected, loopback string
	}{
		"CRLF, comments and invalid lines": {
			host:     "# ours\r\nnameserver 192.0.2.1 ; first\r\nnameserver nonsense\r\ndomain a\r\nsearch b  c\r\n",
			expected: "nameserver 192.0.2.1\nsearch b c\n",
		},
		"resolved": {host: "nameserver 127.0.0.53", upstream: "nameserver 192.0.2.1", expected: "nameserver 192.0.2.1\n"},
		"resolved over IPv6": {
			host: "nameserver 127.0.0.53", upstream: "nameserver 2001:db8::1",
			expected: "nameserver 198.18.0.1\n", loopback: "127.0.0.53",
		},
		"loopback cache first": {
			host: "nameserver ::1\nnameserver 127.0.1.1\nnameserver 2001:db8::1\nnameserver 192.0.2.1", upstream: "nameserver 192.0.2.9",
			expected: "nameserver 198.18.0.1\nnameserver 192.0.2.1\n", loopback: "127.0.1.1",
		},
		"empty": {expected: "nameserver 198.18.0.1\n", loopback: "127.0.0.1"},
		"merged": {
			host: "nameserver 192.0.2.1\nsearch a\noptions ndots:5 edns0",
			dns: pod.DNS{
				Nameservers: []string{"192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"},
				Searches:    []string{"a", "b"},
				Options:     []string{"ndots:2"},
			},
			expected: "nameserver 192.0.2.1\nnameserver 192.0.2.2\nnameserver 192.0.2.3\nsearch a b\noptions edns0 ndots:2\n",
		},
		"replaced": {
			host:     "nameserver 192.0.2.1\nsearch a",
			dns:      pod.DNS{Replace: true, Nameservers: []string{"192.0.2.2"}},
			expected: "nameserver 192.0.2.2\n",
		},
	} {
		r, loopback := ParseResolver([]byte(c.host)).ResolveStubUpstream(ParseResolver([]byte(c.upstream))).RewriteForPod(gateway, false)
		expectedLoopback, _ := netip.ParseAddr(c.loopback)
		if got, err := r.Render(c.dns); err != nil || string(got) != c.expected || loopback != expectedLoopback {
			t.Errorf("%s: got %q via %v, error %v; expected %q via %v", name, got, loopback, err, c.expected, expectedLoopback)
		}
	}
}

func TestExtendHosts_AliasesAndMetadataServer(t *testing.T) {
	aliases := []pod.HostAlias{{IP: "192.0.2.7", Hostnames: []string{"a", "b"}}}
	got, err := ExtendHosts([]byte("127.0.0.1 localhost # no metadata.google.internal"), aliases)
	if expected := "internal\n192.0.2.7\ta\tb\n" + metadataLine; err != nil || !strings.HasSuffix(string(got), expected) {
		t.Errorf("got %q, %v", got, err)
	}
	if again, err := ExtendHosts(got, nil); err != nil || string(again) != string(got) {
		t.Errorf("duplicate metadata server entry: %q, %v", again, err)
	}
}

func TestValidateTokens_RejectsLineInjection(t *testing.T) {
	const text = "a\n192.0.2.66 bank"
	_, alias := ExtendHosts(nil, []pod.HostAlias{{IP: "192.0.2.7", Hostnames: []string{text}}})
	_, hostname := BuildBaseHosts(netip.IPv4Unspecified(), text)
	_, search := Resolver{}.Render(pod.DNS{Searches: []string{text}})
	_, server := Resolver{}.Render(pod.DNS{Nameservers: []string{text}})
	for i, err := range []error{alias, hostname, search, server} {
		if !errdefs.IsPermanent(err) {
			t.Errorf("case %d: got %v, expected a permanent error", i, err)
		}
	}
}

// FuzzResolver checks that parsing and rendering a generated file is the identity.
func FuzzResolver(f *testing.F) {
	f.Add("nameserver fe80::1%eth0\nnameserver ::ffff:192.0.2.1\nsearch a a b # c\noptions x:1 x:2 y\n")
	f.Fuzz(func(t *testing.T, text string) {
		once, _ := ParseResolver([]byte(text)).Render(pod.DNS{})
		if twice, err := ParseResolver(once).Render(pod.DNS{}); err != nil || string(twice) != string(once) {
			t.Errorf("%q became %q, %v", once, twice, err)
		}
	})
}
