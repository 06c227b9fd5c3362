package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/resource/network/nftables"
)

// checkPortsAvailable returns an error if one of ports is used by anything other than the named pod.
func (m *Manager) checkPortsAvailable(name pod.Name, ports []portBinding) error {
	var hostNetworkRuns []pod.RunID // These runs may listen on ports that they do not declare.
	err := m.withLock(func() (err error) {
		ports, err = m.allocations.filterUnreserved(name, ports)
		if err != nil || len(ports) == 0 {
			return err
		}
		for runNumber, r := range m.allocations.pods[name].liveRuns() {
			if r.HostNetwork {
				hostNetworkRuns = append(hostNetworkRuns, pod.RunID{Pod: name, RunNumber: runNumber})
			}
		}
		otherAgents, _ := m.table.ListOtherAgents() // Skip this check without nftables or privileges.
		for _, binding := range ports {
			if slices.ContainsFunc(otherAgents.Ports, binding.conflictsWithTablePort) {
				return fmt.Errorf("port %s is taken by a pod of another Berth agent", binding)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, binding := range ports {
		switch err := binding.tryBind(); {
		case errors.Is(err, unix.EADDRNOTAVAIL), errors.Is(err, unix.EAFNOSUPPORT) && binding.IP.Is6():
			return fmt.Errorf("port %s: the VM does not have that address", binding)
		case errors.Is(err, unix.EADDRINUSE):
			owner, found := binding.findPortOwner()
			if !found && len(hostNetworkRuns) == 0 {
				return fmt.Errorf("port %s is taken by a process on the host", binding)
			}
			if found && !slices.ContainsFunc(hostNetworkRuns, owner.belongsToRun) {
				pid := filepath.Base(string(owner))
				return fmt.Errorf("port %s is taken by process %s (%q) on the host", binding, pid, owner.readFile("comm"))
			}
		}
	}
	return nil
}

func (b portBinding) conflictsWithTablePort(port nftables.Port) bool {
	return b.getProtocolNumber() == port.Protocol && b.conflictsWith(portBinding{Protocol: b.Protocol, IP: port.IP, Port: port.Number})
}

// tryBind binds the port without listening, and closes the socket. It also detects the ports that Docker and Podman
// publish, because they bind them.
func (b portBinding) tryBind() error {
	err := b.tryBindAddress(cmp.Or(b.IP, netip.IPv4Unspecified()))
	if err == nil && b.DualStack {
		return b.tryBindAddress(netip.IPv6Unspecified())
	}
	return err
}

func (b portBinding) tryBindAddress(ip netip.Addr) error {
	family, kind := unix.AF_INET6, unix.SOCK_STREAM
	var address unix.Sockaddr = &unix.SockaddrInet6{Port: int(b.Port), Addr: ip.As16()}
	if ip.Is4() {
		family = unix.AF_INET
		address = &unix.SockaddrInet4{Port: int(b.Port), Addr: ip.As4()}
	}
	if b.Protocol == pod.UDP {
		kind = unix.SOCK_DGRAM
	}
	// A concurrently forked child would inherit the socket and keep the port bound until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if b.Protocol == pod.TCP { // Ignore sockets in TIME_WAIT.
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return err
		}
	}
	return unix.Bind(fd, address)
}

// procDir is the path /proc/PID of a process.
type procDir string

func (p procDir) readFile(file string) string {
	text, _ := os.ReadFile(filepath.Join(string(p), file)) // The process may have exited.
	return strings.TrimSpace(string(text))
}

// belongsToRun reports whether the process is in a cgroup of run.
func (p procDir) belongsToRun(run pod.RunID) bool {
	return supervisorapi.IsRunCgroup(p.readFile("cgroup"), run)
}

// findPortOwner returns a process that has a socket bound to the port, and whether it found one.
func (b portBinding) findPortOwner() (procDir, bool) {
	list := netlink.SocketDiagTCP
	if b.Protocol == pod.UDP {
		list = netlink.SocketDiagUDP
	}
	var targets []string
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := list(family) // On error, the owner is reported as not found.
		for _, s := range sockets {
			ip, _ := netip.AddrFromSlice(s.ID.Source)
			ip = ip.Unmap()
			if s.ID.SourcePort == b.Port && (!b.IP.IsValid() || ip == b.IP || ip.IsUnspecified()) {
				targets = append(targets, fmt.Sprintf("socket:[%d]", s.INode))
			}
		}
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*") // Glob fails only for a malformed pattern.
	for _, descriptor := range descriptors {
		if target, err := os.Readlink(descriptor); err == nil && slices.Contains(targets, target) {
			return procDir(filepath.Dir(filepath.Dir(descriptor))), true
		}
	}
	return "", false
}
