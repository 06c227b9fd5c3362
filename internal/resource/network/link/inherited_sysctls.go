//go:build linux

package link

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const netSysctlDir = "/proc/sys/net"

// listInheritedSysctls returns the paths, below netSysctlDir, of the settings that a pod takes from the host: those that
// tune sockets and transport protocols. Settings for routing, links and privileges describe the host's role instead.
func listInheritedSysctls() []string {
	paths := []string{
		"core/somaxconn", "core/optmem_max", "core/txrehash", "unix/max_dgram_qlen", "mptcp/enabled",
		"ipv4/ip_local_port_range", "ipv4/ip_local_reserved_ports", "ipv4/ip_default_ttl", "ipv4/ip_no_pmtu_disc",
		"ipv4/udp_rmem_min", "ipv4/udp_wmem_min", "ipv4/igmp_max_memberships", "ipv4/route/min_pmtu", "ipv4/route/mtu_expires",
		"ipv4/ipfrag_high_thresh", "ipv4/ipfrag_low_thresh", "ipv4/ipfrag_time",
		"ipv6/ip6frag_high_thresh", "ipv6/ip6frag_low_thresh", "ipv6/ip6frag_time", "ipv6/auto_flowlabels",
	}
	// tcp_fastopen_key is a secret. The others are lists of what the kernel offers, or concern the host's routing.
	excluded := []string{
		"tcp_fastopen_key", "tcp_allowed_congestion_control", "tcp_available_congestion_control", "tcp_available_ulp",
		"tcp_fwmark_accept", "tcp_l3mdev_accept",
	}
	entries, _ := os.ReadDir(netSysctlDir + "/ipv4") // On error, the pod keeps the kernel's defaults.
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "tcp_") && !slices.Contains(excluded, name) {
			paths = append(paths, "ipv4/"+name)
		}
	}
	return paths
}

// sysctl is a path below netSysctlDir and its value.
type sysctl struct{ path, value string }

// readInheritedSysctls returns the inherited settings of the calling thread's namespace.
func readInheritedSysctls() []sysctl {
	dir, err := openSysctlDir()
	if err != nil {
		return nil
	}
	defer unix.Close(dir)
	var sysctls []sysctl
	for _, path := range listInheritedSysctls() {
		if value, found := readSysctlAt(dir, path); found {
			sysctls = append(sysctls, sysctl{path, value})
		}
	}
	return sysctls
}

// writeSysctls applies sysctls to the calling thread's namespace, in order. It skips a setting that is global or read-only
// there, and a value that the kernel rejects. It does not rewrite an equal value, because some writes have side effects.
func writeSysctls(sysctls []sysctl) {
	dir, err := openSysctlDir()
	if err != nil {
		return
	}
	defer unix.Close(dir)
	for _, setting := range sysctls {
		if value, found := readSysctlAt(dir, setting.path); !found || value == setting.value {
			continue
		}
		if fd, err := unix.Openat(dir, setting.path, unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
			_, _ = unix.Write(fd, []byte(setting.value))
			_ = unix.Close(fd)
		}
	}
}

func openSysctlDir() (int, error) { return unix.Open(netSysctlDir, unix.O_PATH|unix.O_CLOEXEC, 0) }

// readSysctlAt needs less than half the system calls of os.ReadFile, and each launch reads over 200 settings.
func readSysctlAt(dir int, path string) (value string, found bool) {
	fd, err := unix.Openat(dir, path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer unix.Close(fd)
	var buffer [4000]byte
	length, err := unix.Read(fd, buffer[:])
	if err != nil || length == len(buffer) {
		return "", false
	}
	return string(buffer[:length]), true
}
