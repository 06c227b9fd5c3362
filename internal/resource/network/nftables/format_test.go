//go:build linux

package nftables

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// TestFormat_Table pins the names and types of the kernel objects. An upgraded agent updates them in place, and other
// agents on the host read the sets by name.
func TestFormat_Table(t *testing.T) {
	table := New("0000000a")
	allSets := newSets(table.ipv4)
	config := Config{
		LinkPrefix:  "bt0000000a",
		Range:       netip.MustParsePrefix("198.18.0.0/20"),
		Gateway:     netip.MustParseAddr("198.18.0.1"),
		Resolver:    netip.MustParseAddr("127.0.0.53"),
		NameServer:  netip.MustParseAddr("127.0.0.11"),
		Bridges:     []string{"br0"},
		ForwardMark: 0x2000,
	}
	lines := []string{fmt.Sprintf("table %s family=%d", table.Name(), table.ipv4.Family)}
	// An upgraded agent adds these sets and chains to the table.
	added := strings.Fields("no-metadata isolated internal internal-peers names name-targets name-ports hairpins forward-name refuse isolate")
	for _, set := range allSets.listAll() {
		if slices.Contains(added, set.Name) {
			continue
		}
		lines = append(lines, fmt.Sprintf("set %s key=%q data=%q", set.Name, set.KeyType.Name, set.DataType.Name))
	}
	for _, chain := range config.buildChains(allSets) {
		if slices.Contains(added, chain.Name) {
			continue
		}
		line := "chain " + chain.Name
		if chain.Hooknum != nil {
			line += fmt.Sprintf(" type=%s hook=%d priority=%d", chain.Type, *chain.Hooknum, *chain.Priority)
		}
		lines = append(lines, line)
	}
	target := netip.MustParseAddrPort("198.18.0.2:80")
	var elementLines []string
	for element := range allSets.buildElements(Elements{Ports: PortTargets{
		{Protocol: unix.IPPROTO_TCP, Number: 8080}:                                     {AddrPort: target, Stabilizing: true},
		{Protocol: unix.IPPROTO_UDP, IP: netip.MustParseAddr("192.0.2.1"), Number: 53}: {AddrPort: target},
	}}) {
		elementLines = append(elementLines, fmt.Sprintf("element %s key=%x value=%x", element.set.Name, element.key, element.value))
	}
	slices.Sort(elementLines)
	actual := strings.Join(slices.Concat(lines, elementLines), "\n") + "\n"

	expected, err := os.ReadFile("testdata/table.txt")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(expected), actual); diff != "" {
		t.Errorf("table differs from testdata/table.txt (-expected +actual):\n%s", diff)
	}
}
