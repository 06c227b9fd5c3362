//go:build linux

package nftables

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
)

// tableSets are the sets and maps that the rules refer to. Those with the suffix At hold ports bound to one host address.
type tableSets struct {
	reserved, reservedAt, targets, targetsAt, uplinks, stabilizing, metadataBlocked *nftables.Set
	// sources is nil for IPv4.
	sources *nftables.Set
	// names is nil for IPv6.
	names     *nameSets
	isolation isolationSets
}

func newSets(table *nftables.Table) tableSets {
	address, firstID := nftables.TypeIPAddr, uint32(1)
	if table.Family == nftables.TableFamilyIPv6 {
		address = nftables.TypeIP6Addr
		firstID = 101 // IDs are unique within a transaction, which covers both families.
	}
	port := nftables.MustConcatSetType(nftables.TypeInetProto, nftables.TypeInetService)
	portAt := nftables.MustConcatSetType(address, nftables.TypeInetProto, nftables.TypeInetService)
	target := nftables.MustConcatSetType(address, nftables.TypeInetService)
	order := binaryutil.NativeEndian
	sets := tableSets{
		reserved:    &nftables.Set{Table: table, ID: firstID, Name: "held", KeyType: port},
		reservedAt:  &nftables.Set{Table: table, ID: firstID + 1, Name: "held-at", KeyType: portAt},
		targets:     &nftables.Set{Table: table, ID: firstID + 2, Name: "targets", KeyType: port, IsMap: true, DataType: target},
		targetsAt:   &nftables.Set{Table: table, ID: firstID + 3, Name: "targets-at", KeyType: portAt, IsMap: true, DataType: target},
		uplinks:     &nftables.Set{Table: table, ID: firstID + 4, Name: "uplinks", KeyType: nftables.TypeIFName, KeyByteOrder: order},
		stabilizing: &nftables.Set{Table: table, ID: firstID + 5, Name: "on-trial", KeyType: address},

		metadataBlocked: &nftables.Set{Table: table, ID: firstID + 6, Name: "no-metadata", KeyType: address},
		isolation:       newIsolationSets(table, address, firstID+10),
	}
	if sets.isIPv6() {
		linkAddress := nftables.MustConcatSetType(nftables.TypeIFName, address)
		sets.sources = &nftables.Set{Table: table, ID: firstID + 7, Name: "sources", KeyType: linkAddress}
	} else {
		sets.names = newNameSets(table, firstID+20)
	}
	return sets
}

func (s tableSets) listAll() []*nftables.Set {
	all := []*nftables.Set{
		s.reserved, s.reservedAt, s.targets, s.targetsAt, s.uplinks, s.stabilizing, s.metadataBlocked,
		s.isolation.denied, s.isolation.confined, s.isolation.allowed,
	}
	if s.isIPv6() {
		return append(all, s.sources)
	}
	return append(all, s.names.addresses, s.names.addressTargets, s.names.portTargets, s.names.hairpins)
}

// element is a set member or a map entry, in the kernel's encoding.
type element struct {
	set        *nftables.Set
	key, value string
}

type elementSet map[element]bool

// buildElements encodes the elements that belong to the address family of s.
func (s tableSets) buildElements(elements Elements) elementSet {
	isIPv6 := s.isIPv6()
	found := elementSet{}
	addAddresses := func(set *nftables.Set, addresses []netip.Addr) {
		for _, address := range addresses {
			if address.Is6() == isIPv6 {
				found[element{set: set, key: string(address.AsSlice())}] = true
			}
		}
	}
	addAddresses(s.metadataBlocked, elements.MetadataBlocked)
	addAddresses(s.stabilizing, elements.Stabilizing)
	s.isolation.addElements(found, elements.Isolation, isIPv6)
	if isIPv6 {
		for name, address := range elements.IPv6Sources {
			found[element{set: s.sources, key: string(slices.Concat(encodeLinkName(name), address.AsSlice()))}] = true
		}
	} else {
		s.names.addElements(found, elements)
	}
	for port, target := range elements.Ports {
		if port.IPv6 != isIPv6 {
			continue
		}
		reserved, targets := s.reserved, s.targets
		if port.IP.IsValid() {
			reserved = s.reservedAt
			targets = s.targetsAt
		}
		key := encodePortKey(port.IP, port.Protocol, port.Number)
		found[element{set: reserved, key: key}] = true
		if target.IsValid() {
			found[element{targets, key, encodeTarget(target.AddrPort)}] = true
		}
		if target.Stabilizing {
			found[element{set: s.stabilizing, key: string(target.Addr().AsSlice())}] = true
		}
	}
	return found
}

func (s tableSets) isIPv6() bool { return s.reserved.Table.Family == nftables.TableFamilyIPv6 }

// decodeElements adds found to elements. It is the inverse of buildElements, and skips elements of an unexpected size.
func (s tableSets) decodeElements(found elementSet, elements *Elements) {
	for e := range found {
		if len(e.key) != int(e.set.KeyType.Bytes) || len(e.value) != int(e.set.DataType.Bytes) {
			continue
		}
		if s.names != nil && e.set == s.names.addressTargets {
			address, _ := netip.AddrFromSlice([]byte(e.key))
			target, _ := netip.AddrFromSlice([]byte(e.value))
			elements.Names[VirtualPort{Address: address}] = netip.AddrPortFrom(target, 0)
		}
		switch e.set {
		case s.metadataBlocked:
			address, _ := netip.AddrFromSlice([]byte(e.key))
			elements.MetadataBlocked = append(elements.MetadataBlocked, address)
		case s.reserved, s.reservedAt:
			if port := s.parsePortKey([]byte(e.key)); !elements.Ports[port].IsValid() {
				elements.Ports[port] = Target{}
			}
		case s.targets, s.targetsAt:
			ip, port := e.value[:len(e.value)-4], e.value[len(e.value)-4:]
			address, _ := netip.AddrFromSlice([]byte(ip))
			elements.Ports[s.parsePortKey([]byte(e.key))] = Target{
				AddrPort:    netip.AddrPortFrom(address, binary.BigEndian.Uint16([]byte(port))),
				Stabilizing: found[element{set: s.stabilizing, key: ip}],
			}
		}
	}
}

// applyDifference calls apply, in batches per set, with the elements of s that are not in others.
func (s elementSet) applyDifference(others elementSet, apply func(*nftables.Set, []nftables.SetElement) error) error {
	bySet := map[*nftables.Set][]nftables.SetElement{}
	for e := range s {
		if !others[e] {
			bySet[e.set] = append(bySet[e.set], nftables.SetElement{Key: []byte(e.key), Val: []byte(e.value)})
		}
	}
	const elementsPerMessage = 500 // A netlink attribute is limited to 64 KiB.
	for set, members := range bySet {
		for chunk := range slices.Chunk(members, elementsPerMessage) {
			if err := apply(set, chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

// encodePort returns port in network byte order, padded to the size of a 32-bit register.
func encodePort(port uint16) []byte { return append(binary.BigEndian.AppendUint16(nil, port), 0, 0) }

// encodePortKey omits ip if it is the zero value.
func encodePortKey(ip netip.Addr, protocol uint8, port uint16) string {
	return string(slices.Concat(ip.AsSlice(), []byte{protocol, 0, 0, 0}, encodePort(port)))
}

func encodeTarget(target netip.AddrPort) string {
	return string(slices.Concat(target.Addr().AsSlice(), encodePort(target.Port())))
}

// portKeySize is the size of a protocol and a port in a set key.
const portKeySize = 8

func (s tableSets) parsePortKey(key []byte) Port {
	ip, rest := key[:len(key)-portKeySize], key[len(key)-portKeySize:]
	address, _ := netip.AddrFromSlice(ip)
	return Port{IPv6: s.isIPv6(), IP: address, Protocol: rest[0], Number: binary.BigEndian.Uint16(rest[4:])}
}
