//go:build linux

package nftables

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// ListMissingModules returns the kernel modules that the rules for the address family of address need and that the kernel
// rejects. It leaves tables behind, so call it only in a scratch network namespace.
func ListMissingModules(address netip.Addr) []string {
	suffix := "_ipv4"
	if address.Is6() {
		suffix = "_ipv6"
	}
	newFilterChain := func(name string, r rule) chain {
		return newBaseChain(name, nftables.ChainTypeFilter, nftables.ChainHookPrerouting, priorityFilter, r)
	}
	newNATChain := func(name string, r rule) chain {
		return newBaseChain(name, nftables.ChainTypeNAT, nftables.ChainHookPostrouting, prioritySrcNAT, r)
	}
	table := New("probe")
	defer table.closeConnection()
	if table.addChain(address, newFilterChain("nf_tables", terminateRule(expr.VerdictAccept, ""))) != nil {
		return []string{"nf_tables"}
	}
	var missing []string
	for _, probe := range []chain{
		newFilterChain("nft_fib"+suffix, matchLocalDestination()),
		newFilterChain("nft_reject"+suffix, rejectTCP()),
		newFilterChain("nft_ct", matchReply()),
		newNATChain("nft_nat", applyNAT(expr.NATTypeSourceNAT, address)),
		newNATChain("nft_masq", rule{&expr.Masq{}}),
	} {
		if table.addChain(address, probe) != nil {
			missing = append(missing, probe.Name)
		}
	}
	return missing
}

func (t *Table) addChain(address netip.Addr, added chain) error {
	return t.commitTransaction(func() error {
		added.Table = t.conn.AddTable(t.selectTable(address.Is6()))
		t.conn.AddChain(added.Chain)
		for _, r := range added.rules {
			t.conn.AddRule(&nftables.Rule{Table: added.Table, Chain: added.Chain, Exprs: r})
		}
		return nil
	})
}

func (t *Table) closeConnection() {
	if t.conn != nil {
		_ = t.conn.CloseLasting() // Nothing is pending.
	}
}
