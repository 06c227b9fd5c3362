//go:build linux

package link

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ForwardMark is the fwmark bit that exempts a packet from the forwarding filter. Kubernetes, Calico and Tailscale use
// other bits.
const ForwardMark = 0x2000

// AddForwardingFilter adds a routing rule that discards packets forwarded from the named link unless they have ForwardMark.
// Unlike a firewall rule, it survives a ruleset flush.
func AddForwardingFilter(name string) error { return addForwardingFilter(unix.AF_INET, name) }

func addForwardingFilter(family int, name string) error {
	if err := netlink.RuleAdd(newForwardingFilter(family, name)); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("add routing rule for link %s: %w", name, err)
	}
	return nil
}

// RemoveForwardingFilter deletes the rule that AddForwardingFilter added, even if the link no longer exists.
func RemoveForwardingFilter(name string) error { return removeForwardingFilter(unix.AF_INET, name) }

func removeForwardingFilter(family int, name string) error {
	if err := netlink.RuleDel(newForwardingFilter(family, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("delete routing rule for link %s: %w", name, err)
	}
	return nil
}

// ListFilteredLinks returns the links that have the rule of AddForwardingFilter.
func ListFilteredLinks() ([]string, error) { return listFilteredLinks(unix.AF_INET) }

func listFilteredLinks(family int) ([]string, error) {
	rules, err := listRules(family)
	var names []string
	for _, rule := range rules {
		if rule.Priority == filterPriority && rule.IifName != "" && rule.Mask != nil && *rule.Mask == ForwardMark {
			names = append(names, rule.IifName)
		}
	}
	return names, err
}

func listRules(family int) ([]netlink.Rule, error) {
	rules, err := netlink.RuleList(family)
	if err != nil {
		return nil, fmt.Errorf("list routing rules: %w", err)
	}
	return rules, nil
}

// filterPriority is directly after the lookup in the local table.
const filterPriority = 1

func newForwardingFilter(family int, name string) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family = family
	rule.Priority = filterPriority
	rule.IifName = name
	rule.Mask = new(uint32(ForwardMark))
	rule.Type = unix.FR_ACT_BLACKHOLE
	rule.Protocol = unix.RTPROT_KERNEL // systemd-networkd deletes rules with any other protocol.
	return rule
}
