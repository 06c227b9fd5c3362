package network

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// HasConnections reports whether clients hold established TCP connections to ports on which run listens. Connections from the
// run itself do not count, and neither do those from this process, which are probes.
func (m *Manager) HasConnections(run pod.RunID) (bool, error) {
	var record runRecord
	err := m.withLock(func() error {
		record = m.allocations.pods[run.Pod].Runs[run.RunNumber]
		return nil
	})
	if err != nil {
		return false, err
	}
	if !record.Address.IsValid() || record.Released {
		return false, fmt.Errorf("run %d is not attached", run.RunNumber)
	}
	// The agent's sockets are listed twice, because a probe may start or end while the run's are listed.
	agentAddresses := listAgentAddresses()
	sockets, err := m.listRunSockets(run, record)
	if err != nil {
		return false, fmt.Errorf("list the TCP sockets of run %d: %w", run.RunNumber, err)
	}
	maps.Copy(agentAddresses, listAgentAddresses())
	return hasClientConnection(sockets, agentAddresses), nil
}

// hasClientConnection reports whether one of sockets was accepted from a peer that is neither among them nor in agentAddresses.
func hasClientConnection(sockets []*netlink.Socket, agentAddresses map[netip.AddrPort]bool) bool {
	type endpoints struct{ local, remote netip.AddrPort }
	listeningPorts := map[uint16]bool{}
	connections := map[endpoints]uint8{}
	for _, socket := range sockets {
		if socket.State == netlink.TCP_LISTEN {
			listeningPorts[socket.ID.SourcePort] = true
			continue
		}
		local := newAddrPort(socket.ID.Source, socket.ID.SourcePort)
		connections[endpoints{local, newAddrPort(socket.ID.Destination, socket.ID.DestinationPort)}] = socket.State
	}
	for connection, state := range connections {
		_, isInternal := connections[endpoints{connection.remote, connection.local}]
		if state == netlink.TCP_ESTABLISHED && listeningPorts[connection.local.Port()] && !isInternal && !agentAddresses[connection.remote] {
			return true
		}
	}
	return false
}

func newAddrPort(ip []byte, port uint16) netip.AddrPort {
	address, _ := netip.AddrFromSlice(ip) // The kernel returns 4 or 16 bytes.
	return netip.AddrPortFrom(address.Unmap(), port)
}

// listRunSockets returns the TCP sockets of the run's namespace or, on the host network, those that its processes have open.
func (m *Manager) listRunSockets(run pod.RunID, record runRecord) ([]*netlink.Socket, error) {
	if !record.HostNetwork {
		handle, err := m.newPodNetwork(run, record).OpenSocketDiagnostics()
		if err != nil {
			return nil, err
		}
		defer handle.Close()
		return listTCPSockets(handle.SocketDiagTCP)
	}
	sockets, err := listTCPSockets(netlink.SocketDiagTCP)
	if err != nil {
		return nil, err
	}
	inodes, err := listRunSocketInodes(run)
	return slices.DeleteFunc(sockets, func(socket *netlink.Socket) bool { return !inodes[socket.INode] }), err
}

func listTCPSockets(listFamily func(family uint8) ([]*netlink.Socket, error)) ([]*netlink.Socket, error) {
	ipv4Sockets, ipv4Err := listFamily(unix.AF_INET)
	ipv6Sockets, ipv6Err := listFamily(unix.AF_INET6)
	return append(ipv4Sockets, ipv6Sockets...), errors.Join(ipv4Err, ipv6Err)
}

// listRunProcesses returns the /proc directories of the processes of run.
func listRunProcesses(run pod.RunID) []string {
	processDirs, _ := filepath.Glob("/proc/[0-9]*") // Glob fails only for a malformed pattern.
	return slices.DeleteFunc(processDirs, func(dir string) bool { return !procDir(dir).belongsToRun(run) })
}

// listRunSocketInodes returns the inodes of the sockets that the processes of run have open. It fails if it finds no process.
func listRunSocketInodes(run pod.RunID) (map[uint32]bool, error) {
	processDirs := listRunProcesses(run)
	if len(processDirs) == 0 {
		return nil, errors.New("no process is in a cgroup of the run")
	}
	inodes := map[uint32]bool{}
	for _, dir := range processDirs {
		if err := procDir(dir).addSocketInodes(inodes); err != nil {
			return nil, err
		}
	}
	return inodes, nil
}

// addSocketInodes adds the inodes of the process's sockets to inodes. The process may exit or close files meanwhile.
func (p procDir) addSocketInodes(inodes map[uint32]bool) error {
	descriptorDir := filepath.Join(string(p), "fd")
	descriptors, err := fsutil.ListNames(descriptorDir)
	if err != nil {
		return err
	}
	for _, descriptor := range descriptors {
		target, err := os.Readlink(filepath.Join(descriptorDir, descriptor))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		var inode uint32
		if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil {
			inodes[inode] = true
		}
	}
	return nil
}

// listAgentAddresses returns the local addresses of this process's IP sockets. A missing one only makes a probe count as a client.
func listAgentAddresses() map[netip.AddrPort]bool {
	addresses := map[netip.AddrPort]bool{}
	descriptors, _ := fsutil.ListNames("/proc/self/fd")
	for _, name := range descriptors {
		descriptor, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		switch address, _ := unix.Getsockname(descriptor); address := address.(type) { // The call fails for other files.
		case *unix.SockaddrInet4:
			addresses[newAddrPort(address.Addr[:], uint16(address.Port))] = true
		case *unix.SockaddrInet6:
			addresses[newAddrPort(address.Addr[:], uint16(address.Port))] = true
		}
	}
	return addresses
}
