//go:build linux

// Package link creates the network namespaces and veth links of pods, and manages the related routes and sysctls.
//
// Each pod has a routed point-to-point link to the host. There is no bridge, so a pod cannot capture or spoof the
// Ethernet frames of another pod.
package link

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	namePrefix          = "bt"
	podLinkName         = "eth0"
	threadNamespacePath = "/proc/thread-self/ns/net"
)

// NamePrefix returns the name prefix of the pod links of the agent with the given id.
func NamePrefix(id string) string { return namePrefix + id }

// IsPodLink reports whether name is the host end of a pod link of any agent.
func IsPodLink(name string) bool {
	digits, ok := strings.CutPrefix(name, namePrefix)
	return ok && len(name) == unix.IFNAMSIZ-1 && strings.Trim(digits, "0123456789abcdef") == ""
}

// PodNetwork is a network namespace and its veth link to the host.
type PodNetwork struct {
	// AgentID is part of the host link's name.
	AgentID string
	// NamespacePath is the file on which the namespace is bind-mounted.
	NamespacePath string
	Address       netip.Addr
	// IPv6Address is the zero value for a pod without IPv6.
	IPv6Address netip.Addr
}

// HostLinkName returns the name of the host end. It is unique within an address range whose prefix length is at least MinPrefixBits.
func (p PodNetwork) HostLinkName() string {
	a := p.Address.As4()
	return fmt.Sprintf("%s%x%02x%02x", NamePrefix(p.AgentID), a[1]&0xf, a[2], a[3])
}

// Create creates the namespace and the link. It is idempotent: the namespace is mounted last, so an existing mount implies
// that the setup is complete.
func (p PodNetwork) Create(gateway netip.Addr, mtu int) error {
	if p.IsMounted() {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(p.NamespacePath), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(p.NamespacePath, nil, 0o600); err != nil {
		return err
	}
	// The link of an interrupted attempt exists until the kernel has freed its namespace.
	if err := p.deleteLink(); err != nil {
		return err
	}

	if err := runOnOwnThread(func(host netns.NsHandle) error { return p.createNamespaceAndLink(host, gateway, mtu) }); err != nil {
		return fmt.Errorf("create pod network: %w", err)
	}
	return nil
}

// runOnOwnThread calls operation on a locked thread, which operation may leave in any network namespace.
func runOnOwnThread(operation func(hostNamespace netns.NsHandle) error) error {
	// netns.Get can return the namespace of another thread unless the goroutine is locked to its thread.
	hostNamespace, err := netns.GetFromPath(threadNamespacePath)
	if err != nil {
		return err
	}
	defer hostNamespace.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := operation(hostNamespace)
		if netns.Set(hostNamespace) == nil {
			runtime.UnlockOSThread() // If the thread stays locked, the runtime terminates it with the goroutine.
		}
		done <- err
	}()
	return <-done
}

// createNamespaceAndLink switches the calling thread between namespaces, and may return with the thread in either one.
func (p PodNetwork) createNamespaceAndLink(hostNamespace netns.NsHandle, gateway netip.Addr, mtu int) error {
	hostSysctls := make(chan []sysctl, 1)
	go func() { hostSysctls <- readInheritedSysctls() }() // An unlocked thread is in the host namespace.
	podNamespace, err := netns.New()
	if err != nil {
		return fmt.Errorf("create network namespace: %w", err)
	}
	defer podNamespace.Close()
	if err := netns.Set(hostNamespace); err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name = p.HostLinkName()
	attrs.MTU = mtu
	attrs.NumRxQueues = 1
	attrs.NumTxQueues = 1
	// udev would replace a random MAC address, after the pod has cached it.
	attrs.HardwareAddr = deriveHardwareAddress(gateway)
	veth := netlink.NewVeth(attrs)
	veth.PeerName = podLinkName
	veth.PeerNamespace = netlink.NsFd(podNamespace)
	veth.PeerHardwareAddr = deriveHardwareAddress(p.Address)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add link %s: %w", attrs.Name, err)
	}
	err = errors.Join(
		p.configureIPv6(attrs.Name),
		SetForwarding(attrs.Name, true),
		setSysctl("ipv4", attrs.Name, "route_localnet", "0"),
		setSysctl("ipv4", attrs.Name, "rp_filter", "1"),
		setSysctl("ipv4", attrs.Name, "src_valid_mark", "1"), // The reverse path lookup must pass the forwarding filter.
		netlink.AddrAdd(veth, &netlink.Addr{IPNet: toHostIPNet(gateway), Peer: toHostIPNet(p.Address), Broadcast: net.IPv4zero}),
		netlink.LinkSetUp(veth),
		p.addHostIPv6(veth, gateway),
	)
	if err != nil {
		return fmt.Errorf("set up link %s: %w", attrs.Name, err)
	}

	if err := netns.Set(podNamespace); err != nil {
		return err
	}
	eth, err := netlink.LinkByName(podLinkName)
	if err != nil {
		return err
	}
	err = errors.Join(
		p.configureIPv6(podLinkName),
		netlink.LinkSetUp(&netlink.Device{Index: loopbackIndex}),
		netlink.AddrAdd(eth, &netlink.Addr{IPNet: toHostIPNet(p.Address), Broadcast: net.IPv4zero}),
		netlink.LinkSetUp(eth),
		netlink.RouteAdd(&netlink.Route{LinkIndex: eth.Attrs().Index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}),
		addNameServerRoute(eth, gateway),
		p.addPodIPv6(eth, gateway),
	)
	if err != nil {
		return fmt.Errorf("set up %s in pod namespace: %w", podLinkName, err)
	}
	writeSysctls(<-hostSysctls)
	if err := unix.Mount(threadNamespacePath, p.NamespacePath, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s: %w", p.NamespacePath, err)
	}

	// The host end transmits nothing until the kernel has processed the carrier change. RTM_GETLINK forces that.
	if err := netns.Set(hostNamespace); err != nil {
		return err
	}
	_, err = netlink.LinkByIndex(veth.Index)
	return err
}

// OpenSocketDiagnostics returns a handle that lists the sockets of the namespace. The caller must close it.
func (p PodNetwork) OpenSocketDiagnostics() (*netlink.Handle, error) {
	podNamespace, err := netns.GetFromPath(p.NamespacePath)
	if err != nil {
		return nil, err
	}
	defer podNamespace.Close()
	return netlink.NewHandleAt(podNamespace, unix.NETLINK_INET_DIAG)
}

// WaitForSocketDrain waits until the pod's closed TCP sockets have sent their remaining data. It returns nil after
// timeout, even if some have not.
func (p PodNetwork) WaitForSocketDrain(timeout time.Duration) error {
	if !p.IsMounted() {
		return nil
	}
	handle, err := p.OpenSocketDiagnostics()
	if err != nil {
		return err
	}
	defer handle.Close()
	hasUnsentData := func(s *netlink.Socket) bool {
		return s.State == netlink.TCP_FIN_WAIT1 || s.State == netlink.TCP_CLOSING || s.State == netlink.TCP_LAST_ACK
	}
	deadline := time.Now().Add(timeout)
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		for time.Now().Before(deadline) {
			sockets, err := handle.SocketDiagTCP(family)
			if err != nil {
				return fmt.Errorf("list TCP sockets in pod namespace: %w", err)
			}
			if !slices.ContainsFunc(sockets, hasUnsentData) {
				break
			}
			time.Sleep(20 * time.Millisecond) // The kernel has no notification for this state change.
		}
	}
	return nil
}

// Delete removes the namespace and the link. Either may be missing.
func (p PodNetwork) Delete() error {
	if p.IsMounted() {
		if err := unix.Unmount(p.NamespacePath, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", p.NamespacePath, err)
		}
	}
	if err := os.Remove(p.NamespacePath); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EROFS) {
		return err
	}
	return p.deleteLink()
}

// HasLink reports whether the host end of the link exists.
func (p PodNetwork) HasLink() bool {
	_, err := os.Stat(sysctlPath("ipv4", p.HostLinkName(), ""))
	return err == nil
}

func (p PodNetwork) deleteLink() error {
	found, err := netlink.LinkByName(p.HostLinkName())
	if err == nil {
		err = netlink.LinkDel(found)
	}
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !missing && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete link %s: %w", p.HostLinkName(), err)
	}
	return nil
}

// IsMounted reports whether the namespace exists, which implies that Create has completed.
func (p PodNetwork) IsMounted() bool {
	var stat unix.Statfs_t
	return unix.Statfs(p.NamespacePath, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

func deriveHardwareAddress(address netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0xbe}, address.AsSlice()...)
}

func toHostIPNet(address netip.Addr) *net.IPNet {
	return toIPNet(netip.PrefixFrom(address, address.BitLen()))
}

func toIPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// toPrefix returns the zero value if network is nil.
func toPrefix(network *net.IPNet) netip.Prefix {
	prefix, _ := netip.ParsePrefix(network.String())
	return prefix
}
