//go:build linux

package link

import (
	"github.com/mdlayher/netlink"
	vnetlink "github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// RepairEventGroups are the rtnetlink multicast groups whose events NeedsRepair evaluates, as a bit mask.
const RepairEventGroups = 1<<(unix.RTNLGRP_IPV4_NETCONF-1) | 1<<(unix.RTNLGRP_IPV6_NETCONF-1) |
	1<<(unix.RTNLGRP_IPV4_RULE-1) | 1<<(unix.RTNLGRP_IPV6_RULE-1) | 1<<(unix.RTNLGRP_IPV4_ROUTE-1) | 1<<(unix.RTNLGRP_IPV6_ROUTE-1)

// NeedsRepair reports whether an event may have changed the forwarding settings or the source routing of the host.
func NeedsRepair(event netlink.Message) bool {
	const sourceLengthOffset, tableOffset = 2, 4 // in both struct rtmsg and struct fib_rule_hdr
	if len(event.Data) <= tableOffset {
		return false
	}
	switch event.Header.Type {
	case unix.RTM_NEWNETCONF:
		return needsForwardingRepair(event)
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		return event.Data[sourceLengthOffset] > 0
	case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
		return isCustomTable(int(event.Data[tableOffset])) && hasSourceRule(int(event.Data[0]), event.Data[tableOffset])
	default:
		return false
	}
}

// needsForwardingRepair reports whether the global forwarding setting has changed, or a non-pod link was added or changed.
// For IPv4 that link must also have forwarding disabled.
func needsForwardingRepair(event netlink.Message) bool {
	const (
		headerSize     = 4
		attrIndex      = 1
		attrForwarding = 2
		indexAll       = -1
		indexDefault   = -2
	)
	isIPv6 := event.Data[0] == unix.AF_INET6
	var index int32
	attributes, err := netlink.NewAttributeDecoder(event.Data[headerSize:])
	for err == nil && attributes.Next() {
		switch attributes.Type() {
		case attrIndex:
			index = attributes.Int32()
		case attrForwarding:
			if index == indexAll || isIPv6 && index == indexDefault {
				return true
			}
			device, err := vnetlink.LinkByIndex(int(index))
			return err == nil && !IsPodLink(device.Attrs().Name) && (isIPv6 || !IsForwarding(device.Attrs().Name))
		}
	}
	return false
}
