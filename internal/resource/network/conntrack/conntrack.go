//go:build linux

// Package conntrack deletes entries from the kernel's connection tracking table. It streams the table, so its memory
// use is proportional to the number of deleted entries, not to the table size.
package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Flow is a tracked connection.
type Flow struct {
	// Original is the tuple that the client sends, and Reply the tuple that the server sends. NAT makes them asymmetric.
	Original, Reply Tuple
}

// Tuple is one direction of a Flow.
type Tuple struct {
	Protocol                    uint8
	Source, Destination         netip.Addr
	SourcePort, DestinationPort uint16
}

// Action specifies whether to delete a Flow, and which tuple to use as the key. Between the dump and the deletion, a new
// connection can reuse a tuple and the kernel's entry ID, so choose the tuple that no live connection can have.
type Action uint16

// The actions that a selector can return.
const (
	Keep             Action = 0
	DeleteByOriginal Action = nl.CTA_TUPLE_ORIG
	DeleteByReply    Action = nl.CTA_TUPLE_REPLY
)

// Client is a ctnetlink client. It is safe for concurrent use, and its zero value is valid.
type Client struct {
	mu sync.Mutex
	// idleSockets are pooled, because closing a netfilter socket can stall every nftables transaction on the host.
	idleSockets []*nl.SocketHandle
}

// DeleteFlows calls selectAction for each flow, and deletes the flows for which it does not return Keep.
func (c *Client) DeleteFlows(selectAction func(Flow) Action) error {
	socket, err := c.acquireSocket()
	if err != nil {
		return fmt.Errorf("connect to conntrack: %w", err)
	}
	defer c.releaseSocket(socket)

	type flowKey struct {
		family     uint8
		attributes []byte
	}
	var keysToDelete []flowKey
	dumpRequest := newRequest(socket, unix.AF_UNSPEC, nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP)
	err = dumpRequest.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(message []byte) bool {
		attributes := message[nl.SizeofNfgenmsg:]
		if action := selectAction(parseFlow(attributes)); action != Keep {
			keysToDelete = append(keysToDelete, flowKey{family: message[0], attributes: encodeFlowKey(attributes, action)})
		}
		return true
	})
	if err != nil {
		return fmt.Errorf("dump conntrack table: %w", err)
	}
	for _, key := range keysToDelete {
		deleteRequest := newRequest(socket, key.family, nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
		deleteRequest.AddRawData(key.attributes)
		if _, err := deleteRequest.Execute(unix.NETLINK_NETFILTER, 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("delete conntrack entry: %w", err)
		}
	}
	return nil
}

func (c *Client) acquireSocket() (*nl.SocketHandle, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.idleSockets) - 1; last >= 0 {
		socket := c.idleSockets[last]
		c.idleSockets = c.idleSockets[:last]
		return socket, nil
	}
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_NETFILTER)
	return &nl.SocketHandle{Socket: socket}, err
}

func (c *Client) releaseSocket(socket *nl.SocketHandle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idleSockets = append(c.idleSockets, socket)
}

func newRequest(socket *nl.SocketHandle, family uint8, operation, flags int) *nl.NetlinkRequest {
	r := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|operation, flags)
	r.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: socket}
	r.AddData(&nl.Nfgenmsg{NfgenFamily: family, Version: nl.NFNETLINK_V0})
	return r
}

// encodeFlowKey returns the netlink attributes that identify one flow. The result always contains a tuple, because a
// delete request without one flushes the whole table.
func encodeFlowKey(attributes []byte, direction Action) []byte {
	var tuple, rest []byte
	for decoder, err := netlink.NewAttributeDecoder(attributes); err == nil && decoder.Next(); {
		switch decoder.Type() {
		case uint16(direction):
			tuple = decoder.Bytes()
		case nl.CTA_ZONE, nl.CTA_ID:
			rest = append(rest, nl.NewRtAttr(int(decoder.Type()), decoder.Bytes()).Serialize()...)
		}
	}
	return append(nl.NewRtAttr(int(direction)|unix.NLA_F_NESTED, tuple).Serialize(), rest...)
}

// parseFlow decodes a conntrack entry. Fields that cannot be decoded remain zero.
func parseFlow(attributes []byte) Flow {
	var flow Flow
	decoder, err := netlink.NewAttributeDecoder(attributes)
	if err != nil {
		return flow
	}
	decoder.ByteOrder = binary.BigEndian
	for decoder.Next() {
		switch decoder.Type() {
		case nl.CTA_TUPLE_ORIG:
			decoder.Nested(flow.Original.decodeAttributes)
		case nl.CTA_TUPLE_REPLY:
			decoder.Nested(flow.Reply.decodeAttributes)
			return flow
		}
	}
	return flow
}

func (t *Tuple) decodeAttributes(tuple *netlink.AttributeDecoder) error {
	type path struct{ outer, inner uint16 }
	for tuple.Next() {
		tuple.Nested(func(decoder *netlink.AttributeDecoder) error {
			for decoder.Next() {
				switch (path{tuple.Type(), decoder.Type()}) {
				case path{nl.CTA_TUPLE_IP, nl.CTA_IP_V4_SRC}, path{nl.CTA_TUPLE_IP, nl.CTA_IP_V6_SRC}:
					t.Source, _ = netip.AddrFromSlice(decoder.Bytes())
				case path{nl.CTA_TUPLE_IP, nl.CTA_IP_V4_DST}, path{nl.CTA_TUPLE_IP, nl.CTA_IP_V6_DST}:
					t.Destination, _ = netip.AddrFromSlice(decoder.Bytes())
				case path{nl.CTA_TUPLE_PROTO, nl.CTA_PROTO_NUM}:
					t.Protocol = decoder.Uint8()
				case path{nl.CTA_TUPLE_PROTO, nl.CTA_PROTO_SRC_PORT}:
					t.SourcePort = decoder.Uint16()
				case path{nl.CTA_TUPLE_PROTO, nl.CTA_PROTO_DST_PORT}:
					t.DestinationPort = decoder.Uint16()
				}
			}
			return nil
		})
	}
	return nil
}

// Probe returns an error if the table of the calling thread's network namespace cannot be read.
func Probe() error {
	var client Client
	err := client.DeleteFlows(func(Flow) Action { return Keep })
	for _, socket := range client.idleSockets {
		socket.Close()
	}
	return err
}
