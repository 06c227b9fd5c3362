//go:build linux

package nftables

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// rule is a sequence of nftables expressions: a complete rule or a fragment of one.
type rule []expr.Any

func joinExprs(fragments ...rule) rule { return slices.Concat(fragments...) }

// register0 holds a value, or the first 32-bit word of a concatenation.
const register0 = unix.NFT_REG_1

// findRegister returns the register that holds the field of a concatenation at byteOffset.
func findRegister(byteOffset uint32) uint32 { return unix.NFT_REG32_00 + byteOffset/4 }

// Conntrack status bits (IPS_SRC_NAT and IPS_DST_NAT).
const (
	statusSrcNAT = 1 << 4
	statusDstNAT = 1 << 5
)

// addressField is the source or the destination address of the IP header.
type addressField uint32

const (
	source addressField = iota
	destination
)

// loadAddress returns the expression that loads the field from a header whose addresses have size bytes.
func (f addressField) loadAddress(size uint32) *expr.Payload {
	const ipv4SourceOffset, ipv6SourceOffset = 12, 8
	offset := uint32(ipv4SourceOffset)
	if size == net.IPv6len {
		offset = ipv6SourceOffset
	}
	return &expr.Payload{DestRegister: register0, Base: expr.PayloadBaseNetworkHeader, Offset: offset + uint32(f)*size, Len: size}
}

func getAddressSize(address netip.Addr) uint32 { return uint32(address.BitLen() / 8) }

func getFamily(address netip.Addr) nftables.TableFamily {
	if address.Is6() {
		return nftables.TableFamilyIPv6
	}
	return nftables.TableFamilyIPv4
}

func loadPort(register uint32) expr.Any {
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
}

func compareEqual(data ...byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpEq, Register: register0, Data: data}
}

func applyMask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: register0, DestRegister: register0, Len: uint32(len(bits)), Mask: bits, Xor: make([]byte, len(bits))}
}

func matchAddress(f addressField, address netip.Addr) rule {
	return rule{f.loadAddress(getAddressSize(address)), compareEqual(address.AsSlice()...)}
}

func matchPrefix(f addressField, prefix netip.Prefix) rule {
	address := prefix.Addr()
	if prefix.IsSingleIP() {
		return matchAddress(f, address)
	}
	mask := net.CIDRMask(prefix.Bits(), address.BitLen())
	return rule{f.loadAddress(getAddressSize(address)), applyMask(mask), compareEqual(address.AsSlice()...)}
}

func matchProtocol(protocol byte) rule {
	return rule{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register0}, compareEqual(protocol)}
}

func matchPort(op expr.CmpOp, port uint16) rule {
	return rule{loadPort(register0), &expr.Cmp{Op: op, Register: register0, Data: encodePort(port)[:2]}}
}

func encodeLinkName(name string) []byte {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return padded
}

func matchLinkPrefix(key expr.MetaKey, op expr.CmpOp, prefix string) rule {
	return rule{&expr.Meta{Key: key, Register: register0}, &expr.Cmp{Op: op, Register: register0, Data: []byte(prefix)}}
}

func matchLink(key expr.MetaKey, name string) rule {
	return matchLinkPrefix(key, expr.CmpOpEq, string(encodeLinkName(name)))
}

// lookupSet matches if the registers hold a key of s. If s is a map, it also loads the value into the registers.
func lookupSet(s *nftables.Set) expr.Any {
	return &expr.Lookup{SourceRegister: register0, SetName: s.Name, SetID: s.ID, DestRegister: register0, IsDestRegSet: s.IsMap}
}

func matchInputLinkIn(links *nftables.Set) rule {
	return rule{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: register0}, lookupSet(links)}
}

func matchSourceIn(s *nftables.Set) rule {
	return rule{source.loadAddress(s.KeyType.Bytes), lookupSet(s)}
}

func matchDestinationIn(s *nftables.Set) rule {
	return rule{destination.loadAddress(s.KeyType.Bytes), lookupSet(s)}
}

// matchPairIn matches if the concatenation of the source and the destination address is in s or, with invert, if it is not.
func matchPairIn(s *nftables.Set, invert bool) rule {
	size := s.KeyType.Bytes / 2
	second := destination.loadAddress(size)
	second.DestRegister = findRegister(size)
	return rule{source.loadAddress(size), second, &expr.Lookup{SourceRegister: register0, SetName: s.Name, SetID: s.ID, Invert: invert}}
}

func matchPortIn(s *nftables.Set) rule {
	return rule{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register0}, loadPort(findRegister(4)), lookupSet(s)}
}

func matchAddressPortIn(s *nftables.Set) rule {
	size := s.KeyType.Bytes - portKeySize
	return rule{
		destination.loadAddress(size), &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: findRegister(size)},
		loadPort(findRegister(size + 4)), lookupSet(s),
	}
}

// matchConntrack matches if the conntrack field key has any of bits set.
func matchConntrack(key expr.CtKey, bits uint32) rule {
	return rule{
		&expr.Ct{Key: key, Register: register0},
		applyMask(binary.NativeEndian.AppendUint32(nil, bits)),
		&expr.Cmp{Op: expr.CmpOpNeq, Register: register0, Data: make([]byte, 4)},
	}
}

// matchConntrackUnset matches if the conntrack field key has none of bits set.
func matchConntrackUnset(key expr.CtKey, bits uint32) rule {
	return rule{&expr.Ct{Key: key, Register: register0}, applyMask(binary.NativeEndian.AppendUint32(nil, bits)), compareEqual(0, 0, 0, 0)}
}

// matchOriginalDestination matches if prefix contains the address to which the client has connected, before DNAT.
func matchOriginalDestination(prefix netip.Prefix) rule {
	address := prefix.Addr()
	return rule{
		&expr.Ct{Key: expr.CtKeyDST, Register: register0},
		applyMask(net.CIDRMask(prefix.Bits(), address.BitLen())), compareEqual(address.AsSlice()...),
	}
}

// matchTCPRefusal matches the RST in reply to a SYN, which has the sequence number 0 (RFC 9293, section 3.10.7.1).
func matchTCPRefusal() rule {
	const sequenceOffset = 4
	return joinExprs(matchTCPReset(), rule{
		&expr.Payload{DestRegister: register0, Base: expr.PayloadBaseTransportHeader, Offset: sequenceOffset, Len: 4},
		compareEqual(0, 0, 0, 0),
	})
}

func matchTCPReset() rule {
	const flagsOffset, reset = 13, 1 << 2
	return joinExprs(matchProtocol(unix.IPPROTO_TCP), rule{
		&expr.Payload{DestRegister: register0, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		&expr.Bitwise{SourceRegister: register0, DestRegister: register0, Len: 1, Mask: []byte{reset}, Xor: []byte{0}},
		compareEqual(reset),
	})
}

func matchReply() rule {
	return rule{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register0}, compareEqual(1)}
}

func matchLocalDestination() rule {
	return rule{
		&expr.Fib{Register: register0, FlagDADDR: true, ResultADDRTYPE: true},
		compareEqual(binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)...),
	}
}

// matchSpoofedSource matches if the route to the source address does not use the input interface. For IPv6 it
// looks up the interface and the address in sources instead, because that route lookup fails in a table that has a throw route.
func matchSpoofedSource(sources *nftables.Set) rule {
	if sources == nil {
		return rule{&expr.Fib{Register: register0, FlagSADDR: true, FlagIIF: true, ResultOIF: true}, compareEqual(0, 0, 0, 0)}
	}
	address := source.loadAddress(net.IPv6len)
	address.DestRegister = findRegister(unix.IFNAMSIZ)
	return rule{
		&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: register0}, address,
		&expr.Lookup{SourceRegister: register0, SetName: sources.Name, SetID: sources.ID, Invert: true},
	}
}

func terminateRule(kind expr.VerdictKind, chain string) rule {
	return rule{&expr.Verdict{Kind: kind, Chain: chain}}
}

func rejectTCP() rule {
	return joinExprs(matchProtocol(unix.IPPROTO_TCP), rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
}

// rejectWithICMP replies with "port unreachable".
func rejectWithICMP(family nftables.TableFamily) rule {
	const icmpCode, icmpv6Code = 3, 4
	if family == nftables.TableFamilyIPv6 {
		return rule{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: icmpv6Code}}
	}
	return rule{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: icmpCode}}
}

// replaceBits sets the bits of register0 that are in mask to value.
func replaceBits(mask, value uint32) expr.Any {
	return &expr.Bitwise{
		SourceRegister: register0, DestRegister: register0, Len: 4,
		Mask: binary.NativeEndian.AppendUint32(nil, ^mask), Xor: binary.NativeEndian.AppendUint32(nil, value),
	}
}

// setMark sets the bits of the packet's fwmark that are in mask to value, and preserves its other bits.
func setMark(mask, value uint32) rule {
	return rule{
		&expr.Meta{Key: expr.MetaKeyMARK, Register: register0},
		replaceBits(mask, value),
		&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: register0},
	}
}

// setConntrackMark is like setMark, for the mark of the packet's connection.
func setConntrackMark(mask, value uint32) rule {
	return rule{
		&expr.Ct{Key: expr.CtKeyMARK, Register: register0},
		replaceBits(mask, value),
		&expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: register0},
	}
}

func matchConntrackMark(mask, value uint32) rule {
	return rule{
		&expr.Ct{Key: expr.CtKeyMARK, Register: register0},
		applyMask(binary.NativeEndian.AppendUint32(nil, mask)),
		compareEqual(binary.NativeEndian.AppendUint32(nil, value)...),
	}
}

// rewriteAddress statelessly sets an address field of the packet, and updates the checksums.
func rewriteAddress(f addressField, address netip.Addr) rule {
	field := f.loadAddress(getAddressSize(address))
	write := &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: register0, Base: field.Base, Offset: field.Offset, Len: field.Len,
		CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR,
	}
	if address.Is4() { // An IPv6 header has no checksum.
		write.CsumType = expr.CsumTypeInet
		write.CsumOffset = 10
	}
	return rule{&expr.Immediate{Register: register0, Data: address.AsSlice()}, write}
}

func applyNAT(kind expr.NATType, address netip.Addr) rule {
	return rule{
		&expr.Immediate{Register: register0, Data: address.AsSlice()},
		&expr.NAT{Type: kind, Family: uint32(getFamily(address)), RegAddrMin: register0},
	}
}

func applyPortDNAT(target netip.AddrPort) rule {
	const portRegister = unix.NFT_REG_2
	return rule{
		&expr.Immediate{Register: register0, Data: target.Addr().AsSlice()},
		&expr.Immediate{Register: portRegister, Data: encodePort(target.Port())[:2]},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(getFamily(target.Addr())), RegAddrMin: register0, RegProtoMin: portRegister},
	}
}

// applyMappedDNAT applies DNAT to the address and port that the preceding lookup in targets loaded.
func applyMappedDNAT(targets *nftables.Set) rule {
	portRegister := findRegister(targets.DataType.Bytes - 4)
	return rule{&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(targets.Table.Family), RegAddrMin: register0, RegProtoMin: portRegister}}
}
