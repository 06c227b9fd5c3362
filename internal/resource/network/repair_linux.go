package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"berth/internal/platform/syncutil"
	"berth/internal/resource/network/iptables"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/nftables"
)

const (
	// legacyPollInterval is the period of the firewall check. Legacy iptables sends no change notifications.
	legacyPollInterval = 30 * time.Second
	// minRepairInterval limits CPU use when the firewall changes often, or another program keeps reverting Berth's rules.
	minRepairInterval = 50 * time.Millisecond
	// repairRetryInterval is the delay after a failed repair.
	repairRetryInterval = time.Second
)

// RunRepairLoop restores Berth's rules and forwarding settings whenever another program removes them, until ctx is done.
// It runs each repair through track. It opens no netlink subscription until the Manager manages host state.
func (m *Manager) RunRepairLoop(ctx context.Context, track func(func() error)) error {
	if err := m.withLock(func() error { return nil }); err != nil {
		return err
	}
	if !m.managesHostState() {
		select {
		case <-ctx.Done():
			return nil
		case <-m.rulesNeeded:
		}
	}

	var listeners sync.WaitGroup
	defer listeners.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tableDirty, firewallDirty := syncutil.NewNotifier(), syncutil.NewNotifier()
	for _, s := range []subscription{
		{unix.NETLINK_NETFILTER, 1 << (unix.NFNLGRP_NFTABLES - 1), func(event netlink.Message) {
			switch name, sender := parseTableName(event), event.Header.PID; {
			case name == iptables.TableName:
				firewallDirty.Notify()
			case name == m.table.Name() && !m.isOwnNetlinkPort(sender):
				tableDirty.Notify()
			}
		}},
		{unix.NETLINK_ROUTE, link.RepairEventGroups, func(event netlink.Message) {
			if link.NeedsRepair(event) {
				tableDirty.Notify()
			}
		}},
	} {
		conn, err := s.dialGroups()
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EPROTONOSUPPORT) {
			continue // Berth cannot have written nftables rules either.
		} else if err != nil {
			return fmt.Errorf("subscribe to netlink groups %#x: %w", s.groups, err)
		}
		listeners.Go(func() {
			stop(s.receiveEvents(ctx, conn, func() {
				tableDirty.Notify()
				firewallDirty.Notify()
			}))
		})
	}
	tableDirty.Notify()
	firewallDirty.Notify()

	for {
		var pollTimer <-chan time.Time
		if m.managesHostState() {
			pollTimer = time.After(legacyPollInterval)
		}
		dirty, repair := firewallDirty, m.firewall.RepairRules
		select {
		case <-ctx.Done():
			if err := context.Cause(ctx); errors.Is(err, errWatchFailed) {
				return err
			}
			return nil
		case <-m.rulesNeeded:
			continue
		case <-m.runRestored:
		case <-tableDirty:
			dirty = tableDirty
			repair = m.repairTable
		case <-firewallDirty:
		case <-pollTimer:
			if m.hasLostIPv6Forwarding() {
				tableDirty.Notify()
			}
		}
		delay := minRepairInterval
		track(func() error {
			err := repair()
			if err != nil {
				dirty.Notify()
				delay = repairRetryInterval
			}
			return err
		})
		syncutil.Sleep(ctx, delay)
	}
}

// managesHostState reports whether the host has, or should have, routes or rules of this agent.
func (m *Manager) managesHostState() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.routing.Range.IsValid() || len(m.agentPorts) > 0 {
		return true
	}
	for _, r := range m.allocations.liveRuns() {
		if len(m.buildAcceptRules(r)) > 0 {
			return true
		}
	}
	return m.firewall.InUse()
}

// hasLostIPv6Forwarding detects a write of 0 to all.forwarding, which resets the links' own settings without an event.
func (m *Manager) hasLostIPv6Forwarding() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for run, r := range m.allocations.liveRuns() {
		if r.IPv6Address.IsValid() && m.newPodNetwork(run, r).HasLostIPv6Forwarding() {
			return true
		}
	}
	return false
}

func (m *Manager) isOwnNetlinkPort(sender uint32) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sender == m.table.NetlinkPortID()
}

func (m *Manager) repairTable() error {
	var ports nftables.PortTargets
	err := m.withLock(func() error {
		if err := m.teardownIfUnused(); err != nil || !m.routing.Range.IsValid() {
			return err
		}
		ports = m.allocations.buildElements(m.opts.ID).Ports
		return m.syncKernelState()
	})
	if err != nil {
		return err
	}
	return m.deleteStaleUDPFlows(ports) // Flows that started while the rules were missing have no DNAT.
}

// parseTableName returns the name of the table that an nftables event refers to, or "" if there is none.
func parseTableName(event netlink.Message) string {
	const headerSize = 4
	if len(event.Data) < headerSize || event.Header.Type&0xff == unix.NFT_MSG_NEWGEN {
		return ""
	}
	attributes, err := netlink.NewAttributeDecoder(event.Data[headerSize:])
	for err == nil && attributes.Next() {
		if attributes.Type() == unix.NFTA_TABLE_NAME { // Chain, rule, set and element events use the same attribute number.
			return attributes.String()
		}
	}
	return ""
}

var errWatchFailed = errors.New("receive netlink events")

// subscription is a bit mask of netlink multicast groups and the handler of their events.
type subscription struct {
	protocol int
	groups   uint32
	handle   func(netlink.Message)
}

func (s subscription) dialGroups() (*netlink.Conn, error) {
	return netlink.Dial(s.protocol, &netlink.Config{Groups: s.groups})
}

// receiveEvents calls s.handle for each event until ctx is done, and then closes conn. It calls onOverflow when the kernel
// has dropped events (ENOBUFS).
func (s subscription) receiveEvents(ctx context.Context, conn *netlink.Conn, onOverflow func()) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for {
		events, err := conn.Receive()
		if errors.Is(err, unix.ENOBUFS) {
			onOverflow()
		} else if err != nil {
			return fmt.Errorf("%w: %w", errWatchFailed, err)
		}
		for _, event := range events {
			s.handle(event)
		}
	}
}
