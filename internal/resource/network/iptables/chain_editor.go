//go:build linux

package iptables

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-iptables/iptables"
	"github.com/google/nftables"

	"berth/internal/platform/executable"
)

// TableName is the iptables table that contains the managed chains.
const TableName = "filter"

// chainEditor edits one chain through one iptables backend, nft or legacy. A packet must be accepted by both backends.
type chainEditor struct {
	*iptables.IPTables
	chain chain
}

// openChainEditors returns one editor for each of chains in each backend where that chain is active.
func (f *Firewall) openChainEditors(chains []chain) ([]chainEditor, error) {
	if len(chains) == 0 {
		return nil, nil
	}
	if f.conn == nil {
		// Keep the connection open, because closing it is slow. If nftables is unavailable, only the legacy backend can be active.
		f.conn, _ = nftables.New(nftables.AsLasting())
	}
	var editors []chainEditor
	opened := map[string]*iptables.IPTables{}
	for _, c := range chains {
		base, family := "iptables", iptables.ProtocolIPv4
		if c.isIPv6() {
			base = "ip6tables"
			family = iptables.ProtocolIPv6
		}
		for suffix, used := range map[string]bool{"-nft": f.isActiveInNftables(c), "-legacy": isActiveInLegacy(c)} {
			if !used {
				continue
			}
			path, err := executable.FindSystemTool(base + suffix)
			if err != nil {
				path, err = executable.FindSystemTool(base)
			}
			if err != nil {
				f.log.Warn("cannot add firewall rules: command not found; install it", "command", base, "chain", c.builtinName())
				continue
			}
			if opened[path] == nil {
				const lockTimeoutSeconds = 10
				ipt, err := iptables.New(iptables.Path(path), iptables.IPFamily(family), iptables.Timeout(lockTimeoutSeconds))
				if err != nil {
					return nil, err
				}
				opened[path] = ipt
			}
			editors = append(editors, chainEditor{opened[path], c})
		}
	}
	return editors, nil
}

// isActiveInNftables reports whether c has a rule or the policy DROP in the nft backend. It returns false if the chain
// cannot be read, for example without CAP_NET_ADMIN.
func (f *Firewall) isActiveInNftables(c chain) bool {
	if f.conn == nil {
		return false
	}
	table := &nftables.Table{Name: TableName, Family: nftables.TableFamilyIPv4}
	if c.isIPv6() {
		table.Family = nftables.TableFamilyIPv6
	}
	found, err := f.conn.ListChain(table, c.builtinName())
	if err != nil {
		return false
	}
	if found.Policy != nil && *found.Policy == nftables.ChainPolicyDrop {
		return true
	}
	rules, err := f.conn.GetRules(table, found)
	return err != nil || len(rules) > 0 // GetRules fails on expressions that the library cannot decode.
}

func isActiveInLegacy(c chain) bool {
	path := "/proc/thread-self/net/ip_tables_names"
	if c.isIPv6() {
		path = "/proc/thread-self/net/ip6_tables_names"
	}
	names, err := os.ReadFile(path)
	return err == nil && slices.Contains(strings.Fields(string(names)), TableName)
}

// syncChain edits the rules whose comment starts with commentPrefix, so that the chain has each desired rule exactly
// once. It adds no rule if the chain would accept the traffic anyway.
func (e chainEditor) syncChain(commentPrefix string, desired []AcceptRule) error {
	policy, rules, err := e.listRules(e.chain.builtinName())
	if err != nil {
		return err
	}
	dropIndex, err := e.findCatchAllDrop(rules)
	if err != nil {
		return err
	}
	missing := slices.Clone(desired)
	var surplus []ruleArgs
	for i, r := range rules {
		key, managed := strings.CutPrefix(r.getOption("--comment"), commentPrefix)
		if !managed {
			continue
		}
		index := slices.IndexFunc(missing, func(a AcceptRule) bool { return a.key == key && (a.appendLast || i < dropIndex) })
		if index >= 0 {
			missing = slices.Delete(missing, index, index+1)
		} else {
			surplus = append(surplus, r)
		}
	}
	// Delete by rule specification, because another process may change the rule numbers concurrently.
	for _, r := range surplus {
		if err := e.Delete(TableName, e.chain.builtinName(), r...); err != nil {
			return err
		}
	}
	if len(surplus) > 0 && len(missing) > 0 {
		return e.syncChain(commentPrefix, desired)
	}
	for _, a := range missing {
		spec := slices.Concat(a.matchArgs, []string{"-m", "comment", "--comment", commentPrefix + a.key, "-j", "ACCEPT"})
		if dropIndex < len(rules) && !a.appendLast {
			err = e.Insert(TableName, e.chain.builtinName(), dropIndex+1, spec...)
		} else if policy != "ACCEPT" {
			err = e.Append(TableName, e.chain.builtinName(), spec...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e chainEditor) listRules(chain string) (policy string, rules []ruleArgs, err error) {
	lines, err := e.List(TableName, chain)
	for _, line := range lines {
		switch words := strings.Fields(line); {
		case len(words) == 3 && words[0] == "-P":
			policy = words[2]
		case len(words) > 2 && words[0] == "-A":
			rules = append(rules, parseRule(line))
		}
	}
	return policy, rules, err
}

// findCatchAllDrop returns the index of the first catch-all rule that drops or rejects, either directly or in a chain
// that it jumps to. It returns len(rules) if there is none.
func (e chainEditor) findCatchAllDrop(rules []ruleArgs) (int, error) {
	for i, r := range rules {
		if !r.isCatchAll() {
			continue
		}
		switch target := r.getOption("-j") + r.getOption("-g"); target {
		case "DROP", "REJECT":
			return i, nil
		case "", "ACCEPT", "RETURN", "LOG", "NFLOG":
		default:
			_, subchainRules, err := e.listRules(target)
			if _, isCommandError := errors.AsType[*iptables.Error](err); isCommandError {
				continue // The target is an extension, not a chain.
			} else if err != nil {
				return 0, err
			}
			if end := slices.IndexFunc(subchainRules, func(r ruleArgs) bool { return slices.Equal(r, ruleArgs{"-j", "RETURN"}) }); end >= 0 {
				subchainRules = subchainRules[:end]
			}
			if subchainDropIndex, err := e.findCatchAllDrop(subchainRules); err != nil || subchainDropIndex < len(subchainRules) {
				return i, err
			}
		}
	}
	return len(rules), nil
}
