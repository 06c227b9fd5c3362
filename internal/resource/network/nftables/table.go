//go:build linux

// Package nftables maintains one agent's nftables tables, one per address family, which hold the NAT and isolation rules of its pods.
//
// The rules are independent of the pods, whose ports are elements of sets and maps. Every change is one transaction, so
// a packet is evaluated against either the old or the new state.
package nftables

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const namePrefix = "berth-"

// Port identifies a host port.
type Port struct {
	// Protocol is unix.IPPROTO_TCP or unix.IPPROTO_UDP.
	Protocol uint8
	IPv6     bool
	// IP is the host address. The zero value means all local addresses of the family.
	IP     netip.Addr
	Number uint16
}

// PortTargets maps each host port to the destination of new connections. The zero Target refuses them.
type PortTargets map[Port]Target

// Target is the address and port of a pod.
type Target struct {
	netip.AddrPort
	// Stabilizing drops the pod's RST replies to SYNs, so that the client retransmits instead of failing.
	Stabilizing bool
}

// Elements are the contents of the sets and maps of both families.
type Elements struct {
	Ports PortTargets
	// MetadataBlocked are the pod addresses that are denied Config.MetadataEndpoints.
	MetadataBlocked []netip.Addr
	// IPv6Sources has, by link name, the only IPv6 source address that the link may use. ReadElements does not set it.
	IPv6Sources map[string]netip.Addr
	// Stabilizing are pod addresses that are treated like those of Target.Stabilizing. ReadElements does not set it.
	Stabilizing []netip.Addr
	// Names has an entry for every virtual address. ReadElements sets only the valid targets for all ports.
	Names NameTargets
	// Hairpins are the pod addresses that may connect to themselves through a virtual address. ReadElements does not set it.
	Hairpins []netip.Addr
	// Isolation is not set by ReadElements.
	Isolation Isolation
}

// Table is one agent's pair of nftables tables. Only Name is safe for concurrent use.
type Table struct {
	ipv4, ipv6 *nftables.Table
	// conn stays open, because closing a netfilter socket blocks until the kernel has freed the objects of past transactions.
	conn          *nftables.Conn
	socket        *netlink.Conn
	netlinkPortID uint32
}

// New returns the table of the agent with the given id. It performs no I/O.
func New(id string) *Table {
	return &Table{
		ipv4: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: namePrefix + id},
		ipv6: &nftables.Table{Family: nftables.TableFamilyIPv6, Name: namePrefix + id},
	}
}

// Name returns the name of the tables in the kernel.
func (t *Table) Name() string { return t.ipv4.Name }

// NetlinkPortID returns the port ID that identifies this Table's own changes in netlink events.
func (t *Table) NetlinkPortID() uint32 { return t.netlinkPortID }

func (t *Table) selectTable(ipv6 bool) *nftables.Table {
	if ipv6 {
		return t.ipv6
	}
	return t.ipv4
}

// Replace makes the table of config's address family match config and elements, regardless of its current contents.
// Established connections keep their NAT mappings.
func (t *Table) Replace(config Config, elements Elements) error {
	const inPlaceAttempts = 2 // A failure reconnects, so the second attempt survives a transient error.
	for range inPlaceAttempts {
		if t.writeTable(config, elements, false) == nil {
			return nil
		}
	}
	// An existing chain or set may have the same name and an incompatible type.
	return t.writeTable(config, elements, true)
}

// writeTable commits one transaction. Unless recreate is true, it reuses the existing chains, sets and elements. Otherwise a
// packet can traverse a new chain just before the commit and the old chain just after it, and find both empty.
func (t *Table) writeTable(config Config, elements Elements, recreate bool) error {
	table := t.selectTable(config.Gateway.Is6())
	return t.commitTransaction(func() error {
		sets := newSets(table)
		var before elementSet
		if recreate {
			t.conn.DelTable(t.conn.AddTable(table))
		} else {
			before = t.readElements(sets.listAll()...)
		}
		after := sets.buildElements(elements)
		for _, name := range config.Uplinks {
			after[element{set: sets.uplinks, key: string(encodeLinkName(name))}] = true
		}
		t.conn.AddTable(table)
		for _, set := range sets.listAll() {
			if err := t.conn.AddSet(set, nil); err != nil {
				return err
			}
		}
		t.queueChains(table, config.buildChains(sets))
		return t.queueElementChanges(before, after)
	})
}

// queueChains creates chains or replaces their rules.
func (t *Table) queueChains(table *nftables.Table, chains []chain) {
	for _, chain := range chains {
		chain.Table = table
		t.conn.FlushChain(t.conn.AddChain(chain.Chain))
		for _, r := range chain.rules {
			t.conn.AddRule(&nftables.Rule{Table: table, Chain: chain.Chain, Exprs: r})
		}
	}
}

// UpdateElements replaces before with after, in one transaction for both families.
func (t *Table) UpdateElements(before, after Elements) error {
	ipv4, ipv6 := newSets(t.ipv4), newSets(t.ipv6)
	encode := func(elements Elements) elementSet {
		encoded := ipv4.buildElements(elements)
		maps.Copy(encoded, ipv6.buildElements(elements))
		return encoded
	}
	return t.commitTransaction(func() error { return t.queueElementChanges(encode(before), encode(after)) })
}

// IsEqual reports whether e and other have the same contents.
func (e Elements) IsEqual(other Elements) bool {
	return maps.Equal(e.Ports, other.Ports) && slices.Equal(e.MetadataBlocked, other.MetadataBlocked) &&
		maps.Equal(e.IPv6Sources, other.IPv6Sources) && slices.Equal(e.Stabilizing, other.Stabilizing) &&
		maps.Equal(e.Names, other.Names) && slices.Equal(e.Hairpins, other.Hairpins) && maps.Equal(e.Isolation, other.Isolation)
}

// ReadElements returns the elements that are in the kernel. A missing table has none.
func (t *Table) ReadElements() (Elements, error) {
	elements := Elements{Ports: PortTargets{}, Names: NameTargets{}}
	if err := t.ensureConnected(); err != nil {
		return elements, err
	}
	for _, sets := range []tableSets{newSets(t.ipv4), newSets(t.ipv6)} {
		sets.decodeElements(t.readElements(sets.listAll()...), &elements)
	}
	return elements, nil
}

func (t *Table) queueElementChanges(before, after elementSet) error {
	return errors.Join(before.applyDifference(after, t.conn.SetDeleteElements), after.applyDifference(before, t.conn.SetAddElements))
}

func (t *Table) readElements(sets ...*nftables.Set) elementSet {
	found := elementSet{}
	for _, set := range sets {
		listed, _ := t.conn.GetSetElements(set) // Treat a missing set as empty.
		for _, e := range listed {
			found[element{set, string(e.Key), string(e.Val)}] = true
		}
	}
	return found
}

// Delete removes the IPv6 or the IPv4 table if it exists.
func (t *Table) Delete(ipv6 bool) error {
	table := t.selectTable(ipv6)
	return t.commitTransaction(func() error {
		t.conn.AddTable(table) // Otherwise DelTable fails if the table does not exist.
		t.conn.DelTable(table)
		return nil
	})
}

// OtherAgents holds the ports and uplinks that the other agents on the host use.
type OtherAgents struct {
	Ports   []Port
	Uplinks []string
	// Exist is true if one of them has a table, and UsesIPv6 if one has an IPv6 table.
	Exist, UsesIPv6 bool
}

// ListOtherAgents reads the tables of the other agents on the host.
func (t *Table) ListOtherAgents() (OtherAgents, error) {
	var others OtherAgents
	if err := t.ensureConnected(); err != nil {
		return others, err
	}
	tables, err := t.conn.ListTables()
	if err != nil {
		return others, fmt.Errorf("list nftables tables: %w", err)
	}
	elements := Elements{Ports: PortTargets{}}
	for _, other := range tables {
		if other.Name == t.Name() || !strings.HasPrefix(other.Name, namePrefix) {
			continue
		}
		others.Exist = true
		sets := newSets(other)
		sets.decodeElements(t.readElements(sets.reserved, sets.reservedAt), &elements)
		if sets.isIPv6() {
			others.UsesIPv6 = true
			continue
		}
		for e := range t.readElements(sets.uplinks) {
			others.Uplinks = append(others.Uplinks, strings.TrimRight(e.key, "\x00"))
		}
	}
	others.Ports = slices.Collect(maps.Keys(elements.Ports))
	return others, nil
}

func (t *Table) commitTransaction(queue func() error) error {
	if err := t.ensureConnected(); err != nil {
		return err
	}
	err := queue()
	if err == nil {
		err = t.conn.Flush()
	}
	if err != nil {
		// Reconnect, or the next transaction would read the unread replies to this one.
		err = errors.Join(err, t.conn.CloseLasting())
		t.conn = nil
		return fmt.Errorf("write nftables table %s: %w", t.Name(), err)
	}
	return nil
}

func (t *Table) ensureConnected() error {
	if t.conn != nil {
		return nil
	}
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(t.configureSocket))
	if err != nil {
		return fmt.Errorf("connect to nftables: %w", err)
	}
	t.conn = conn
	return nil
}

func (t *Table) configureSocket(conn *netlink.Conn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var address unix.Sockaddr
	controlErr := raw.Control(func(fd uintptr) { address, err = unix.Getsockname(int(fd)) })
	if controlErr != nil || err != nil {
		return errors.Join(controlErr, err)
	}
	t.socket = conn
	t.netlinkPortID = address.(*unix.SockaddrNetlink).Pid
	// The buffers must hold a whole transaction and all of its replies. The kernel allocates them on demand.
	const socketBufferSize = 8 << 20
	return errors.Join(conn.SetReadBuffer(socketBufferSize), conn.SetWriteBuffer(socketBufferSize))
}
