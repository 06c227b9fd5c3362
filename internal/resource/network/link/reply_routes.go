//go:build linux

package link

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// ReplyMarkMask contains the fwmark bits that select the routing table for a pod's replies.
	ReplyMarkMask = 0x1f00
	replyMarkStep = 0x100

	replyRulePriority = filterPriority + 1
)

// ReplyRoute says that the host routes packets from Source through Link, and that a pod's packets with Mark take the same route.
type ReplyRoute struct {
	Source netip.Prefix
	Link   string
	Mark   uint32
}

// SyncReplyRoutes extends the host's source routing to the pods in podRange, and returns the routes in order of precedence.
//
// A rule "from ADDRESS lookup TABLE" does not match a pod's reply, which has the pod's address until after the routing
// decision. Each such table therefore gets a rule "from podRange fwmark MARK lookup TABLE". It also gets a throw route for
// podRange, so that packets from ADDRESS to a pod do not follow its default route. A table keeps its mark while it is in use.
func SyncReplyRoutes(podRange netip.Prefix) ([]ReplyRoute, error) {
	rules, err := listRules(getFamily(podRange))
	if err != nil {
		return nil, err
	}
	marks := findReplyMarks(rules, podRange)
	unusedMarks := maps.Clone(marks)
	var routes []ReplyRoute
	for _, rule := range slices.DeleteFunc(rules, func(rule netlink.Rule) bool { return !isSourceRule(rule) }) {
		links, err := listTableLinks(getFamily(podRange), rule.Table)
		if err != nil {
			return nil, err
		}
		mark, found := allocateMark(marks, rule.Table)
		if len(links) == 0 || !found {
			continue
		}
		delete(unusedMarks, rule.Table)
		if err := addReplyRule(podRange, rule.Table, mark); err != nil {
			return nil, err
		}
		for _, name := range links {
			routes = append(routes, ReplyRoute{Source: toPrefix(rule.Src).Masked(), Link: name, Mark: mark})
		}
	}
	return routes, deleteReplyRules(podRange, unusedMarks)
}

// DeleteReplyRoutes reverts SyncReplyRoutes.
func DeleteReplyRoutes(podRange netip.Prefix) error {
	rules, err := listRules(getFamily(podRange))
	if err != nil {
		return err
	}
	return deleteReplyRules(podRange, findReplyMarks(rules, podRange))
}

func getFamily(prefix netip.Prefix) int {
	if prefix.Addr().Is6() {
		return unix.AF_INET6
	}
	return unix.AF_INET
}

func isCustomTable(table int) bool {
	return table != unix.RT_TABLE_UNSPEC && table != unix.RT_TABLE_MAIN && table != unix.RT_TABLE_LOCAL
}

// isSourceRule reports whether rule selects a custom table for the host's packets by their source address alone.
func isSourceRule(rule netlink.Rule) bool {
	return rule.Src != nil && isCustomTable(rule.Table) && !rule.Invert && rule.Dst == nil && rule.Mask == nil && rule.Mark == 0 &&
		(rule.IifName == "" || rule.IifName == "lo") && rule.OifName == "" && rule.Tos == 0 && rule.IPProto == 0 &&
		rule.Sport == nil && rule.Dport == nil && rule.UIDRange == nil && rule.SuppressPrefixlen < 0
}

// hasSourceRule reports whether a source rule selects the table. A message header has RT_TABLE_COMPAT for a table above 255.
func hasSourceRule(family int, headerTable uint8) bool {
	rules, err := listRules(family)
	return err != nil || slices.ContainsFunc(rules, func(rule netlink.Rule) bool {
		return isSourceRule(rule) && (rule.Table == int(headerTable) || headerTable == unix.RT_TABLE_COMPAT)
	})
}

// findReplyMarks returns, by table, the marks of the rules that addReplyRule has added.
func findReplyMarks(rules []netlink.Rule, podRange netip.Prefix) map[int]uint32 {
	marks := map[int]uint32{}
	for _, rule := range rules {
		if rule.Priority == replyRulePriority && rule.Mask != nil && *rule.Mask == ReplyMarkMask && toPrefix(rule.Src) == podRange {
			marks[rule.Table] = rule.Mark
		}
	}
	return marks
}

// allocateMark returns the mark of table, and adds it to marks if it is new. It returns false if every mark is in use.
func allocateMark(marks map[int]uint32, table int) (uint32, bool) {
	if mark, found := marks[table]; found {
		return mark, true
	}
	used := slices.Collect(maps.Values(marks))
	for mark := uint32(replyMarkStep); mark <= ReplyMarkMask; mark += replyMarkStep {
		if !slices.Contains(used, mark) {
			marks[table] = mark
			return mark, true
		}
	}
	return 0, false
}

// listTableLinks returns the links through which table has a unicast route.
func listTableLinks(family, table int) ([]string, error) {
	filter := &netlink.Route{Table: table, Type: unix.RTN_UNICAST}
	routes, err := netlink.RouteListFiltered(family, filter, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
	if err != nil {
		return nil, fmt.Errorf("list the routes of table %d: %w", table, err)
	}
	indexes := map[int]bool{}
	for _, route := range routes {
		indexes[route.LinkIndex] = true
		for _, hop := range route.MultiPath {
			indexes[hop.LinkIndex] = true
		}
	}
	delete(indexes, 0)
	var names []string
	for _, index := range slices.Sorted(maps.Keys(indexes)) {
		if device, err := netlink.LinkByIndex(index); err == nil { // The link may have been deleted.
			names = append(names, device.Attrs().Name)
		}
	}
	return names, nil
}

func addReplyRule(podRange netip.Prefix, table int, mark uint32) error {
	if err := netlink.RuleAdd(newReplyRule(podRange, table, mark)); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("add routing rule for table %d: %w", table, err)
	}
	if err := netlink.RouteAdd(newThrowRoute(podRange, table)); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("add route for %s to table %d: %w", podRange, table, err)
	}
	return nil
}

func deleteReplyRules(podRange netip.Prefix, marks map[int]uint32) error {
	for table, mark := range marks {
		if err := netlink.RouteDel(newThrowRoute(podRange, table)); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("delete route for %s from table %d: %w", podRange, table, err)
		}
		if err := netlink.RuleDel(newReplyRule(podRange, table, mark)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("delete routing rule for table %d: %w", table, err)
		}
	}
	return nil
}

func newReplyRule(podRange netip.Prefix, table int, mark uint32) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family = getFamily(podRange)
	rule.Priority = replyRulePriority
	rule.Src = toIPNet(podRange)
	rule.Mark = mark
	rule.Mask = new(uint32(ReplyMarkMask))
	rule.Table = table
	rule.Protocol = unix.RTPROT_KERNEL // systemd-networkd deletes rules and routes with any other protocol.
	return rule
}

func newThrowRoute(podRange netip.Prefix, table int) *netlink.Route {
	return &netlink.Route{Dst: toIPNet(podRange), Table: table, Type: unix.RTN_THROW, Protocol: unix.RTPROT_KERNEL}
}

// IsMarkValidated reports whether the IPv4 reverse path check on the named link uses the packet's fwmark.
func IsMarkValidated(name string) bool { return isSysctlSet("ipv4", name, "src_valid_mark") }

// SetMarkValidated sets the sysctl that IsMarkValidated reads. It returns nil if the link does not exist.
func SetMarkValidated(name string, enabled bool) error {
	if enabled {
		return setSysctl("ipv4", name, "src_valid_mark", "1")
	}
	return setSysctl("ipv4", name, "src_valid_mark", "0")
}
