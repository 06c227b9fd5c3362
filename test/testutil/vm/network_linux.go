package vm

import (
	"os/exec"
	"strings"
)

// ListNetworkResources lists the links, routes, routing rules, nftables tables and iptables rules that the agent has
// created.
func (v *VM) ListNetworkResources() []string {
	id := v.Layout().ID
	var found []string
	for _, query := range []struct{ command, marker string }{
		{"ip -brief link", id},
		{"ip route", "unreachable"},
		{"ip rule", "blackhole"},
		{"nft list tables", id},
		{"iptables-nft-save", id},
		{"ip6tables-nft-save", id},
		{"iptables-legacy-save", id},
		{"ip6tables-legacy-save", id},
	} {
		argv := strings.Fields(query.command)
		output, err := exec.Command(argv[0], argv[1:]...).Output()
		v.RequireNoError(err)
		for line := range strings.Lines(string(output)) {
			if strings.Contains(line, query.marker) {
				found = append(found, query.command+": "+strings.TrimSpace(line))
			}
		}
	}
	return found
}
