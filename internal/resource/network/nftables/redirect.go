//go:build linux

package nftables

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Redirect sends the DNS queries for Server to a listener of the name server.
type Redirect struct {
	Server netip.Addr
	// FromHost selects the host's own queries in place of those of pods.
	FromHost bool
	// Protocol is unix.IPPROTO_TCP or unix.IPPROTO_UDP.
	Protocol uint8
	Listener netip.AddrPort
}

// RedirectTable is the table of the name server. The kernel deletes it when the process that has opened it exits for any reason, so
// the queries of pods then go directly to the servers that they address. It is not safe for concurrent use.
type RedirectTable struct {
	table   *Table
	isOwned bool
}

// OpenRedirectTable creates the empty table of the agent with the given id.
func OpenRedirectTable(id string) (*RedirectTable, error) {
	// Without namePrefix, no agent takes the table for that of another agent.
	table := &Table{ipv4: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "berthdns-" + id}}
	if err := table.ensureConnected(); err != nil {
		return nil, err
	}
	err := createOwnedTable(table.socket, table.Name())
	isOwned := err == nil
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) { // Linux before 5.13
		table.closeConnection()
		table.conn = nil
		err = table.commitTransaction(func() error {
			table.conn.AddTable(table.ipv4)
			return nil
		})
	}
	if err != nil {
		table.closeConnection()
		return nil, err
	}
	return &RedirectTable{table: table, isOwned: isOwned}, nil
}

// createOwnedTable sends the transaction itself, because package nftables cannot set the flags of a table.
func createOwnedTable(socket *netlink.Conn, name string) error {
	const ownerFlag = 2 // NFT_TABLE_F_OWNER
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, ownerFlag)},
	})
	if err != nil {
		return err
	}
	batchHeader := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	_, err = socket.SendMessages([]netlink.Message{
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, Data: batchHeader},
		{
			Header: netlink.Header{
				Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE, Flags: netlink.Request | netlink.Acknowledge | netlink.Create,
			},
			Data: append([]byte{unix.NFPROTO_IPV4, unix.NFNETLINK_V0, 0, 0}, attributes...),
		},
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, Data: batchHeader},
	})
	if err == nil {
		_, err = socket.Receive()
	}
	return err
}

// IsOwned is false if the kernel is too old to delete the table with its process.
func (r *RedirectTable) IsOwned() bool { return r.isOwned }

// Replace installs redirects for the pods whose links start with linkPrefix. After an error, the caller must call Close.
func (r *RedirectTable) Replace(linkPrefix string, redirects []Redirect) error {
	const priority = priorityDstNAT - 10
	incoming := newBaseChain("incoming", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, priority)
	outgoing := newBaseChain("outgoing", nftables.ChainTypeNAT, nftables.ChainHookOutput, priority)
	for _, redirect := range redirects {
		redirectQuery := joinExprs(
			matchAddress(destination, redirect.Server), matchProtocol(redirect.Protocol), matchPort(expr.CmpOpEq, dnsPort),
			applyPortDNAT(redirect.Listener))
		if redirect.FromHost {
			outgoing.rules = append(outgoing.rules, redirectQuery)
		} else {
			incoming.rules = append(incoming.rules, joinExprs(matchLinkPrefix(expr.MetaKeyIIFNAME, expr.CmpOpEq, linkPrefix), redirectQuery))
		}
	}
	return r.table.commitTransaction(func() error {
		r.table.queueChains(r.table.ipv4, []chain{incoming, outgoing})
		return nil
	})
}

// Close deletes the table.
func (r *RedirectTable) Close() error {
	defer r.table.closeConnection()
	if r.isOwned {
		return nil
	}
	return r.table.Delete(false)
}
