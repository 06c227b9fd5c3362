//go:build linux

package conntrack

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// encodeTuple returns tuple as the ctnetlink attribute attributeType.
func encodeTuple(attributeType int, tuple Tuple) []byte {
	attribute := nl.NewRtAttr(attributeType|unix.NLA_F_NESTED, nil)
	addresses := attribute.AddRtAttr(nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, nil)
	addresses.AddRtAttr(nl.CTA_IP_V4_SRC, tuple.Source.AsSlice())
	addresses.AddRtAttr(nl.CTA_IP_V4_DST, tuple.Destination.AsSlice())
	ports := attribute.AddRtAttr(nl.CTA_TUPLE_PROTO|unix.NLA_F_NESTED, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{tuple.Protocol})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, binary.BigEndian.AppendUint16(nil, tuple.SourcePort))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, binary.BigEndian.AppendUint16(nil, tuple.DestinationPort))
	return attribute.Serialize()
}

func TestFlow_ParseAndEncodeKey(t *testing.T) {
	client := netip.MustParseAddr("192.0.2.2")
	flow := Flow{
		Original: Tuple{unix.IPPROTO_UDP, client, netip.MustParseAddr("192.0.2.1"), 7001, 8080},
		Reply:    Tuple{unix.IPPROTO_UDP, netip.MustParseAddr("198.18.0.2"), client, 80, 7001},
	}
	original := encodeTuple(nl.CTA_TUPLE_ORIG, flow.Original)
	reply := encodeTuple(nl.CTA_TUPLE_REPLY, flow.Reply)
	mark := nl.NewRtAttr(nl.CTA_MARK, []byte{0, 0, 0, 1}).Serialize()
	id := nl.NewRtAttr(nl.CTA_ID, []byte{0, 0, 0, 42}).Serialize()
	entry := slices.Concat(original, reply, mark, id)

	if actual := parseFlow(entry); actual != flow {
		t.Errorf("parseFlow: expected %+v, got %+v", flow, actual)
	}
	for action, tuple := range map[Action][]byte{DeleteByOriginal: original, DeleteByReply: reply} {
		expected := slices.Concat(tuple, id)
		if actual := encodeFlowKey(entry, action); !bytes.Equal(actual, expected) {
			t.Errorf("encodeFlowKey(%d): expected %x, got %x", action, expected, actual)
		}
	}
}

// A delete request without a tuple attribute would flush the whole conntrack table.
func TestEncodeFlowKey_MalformedEntry(t *testing.T) {
	expected := nl.NewRtAttr(nl.CTA_TUPLE_REPLY|unix.NLA_F_NESTED, nil).Serialize()
	if actual := encodeFlowKey([]byte{0xff}, DeleteByReply); !bytes.Equal(actual, expected) {
		t.Errorf("expected the empty tuple %x, got %x", expected, actual)
	}
}
