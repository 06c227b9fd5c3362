//go:build linux

package link

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// ListNames returns the names of the host's links, except loopback.
func ListNames() ([]string, error) { return listConfiguredLinks("ipv4") }

func listConfiguredLinks(family string) ([]string, error) {
	entries, err := os.ReadDir(sysctlPath(family, "", ""))
	var names []string
	for _, entry := range entries {
		if name := entry.Name(); name != AllLinks && name != defaultLink && name != "lo" {
			names = append(names, name)
		}
	}
	return names, err
}

// AllLinks is the pseudo link name with which IsForwarding reads net.ipv4.ip_forward.
const AllLinks = "all"

// defaultLink is the pseudo link whose settings a new link gets.
const defaultLink = "default"

// IsForwarding reports whether IPv4 forwarding is enabled for packets received on the named link.
func IsForwarding(name string) bool { return isSysctlSet("ipv4", name, "forwarding") }

// SetForwarding enables or disables IPv4 forwarding on the named link. It returns nil if the link does not exist.
func SetForwarding(name string, enabled bool) error {
	if enabled {
		return setSysctl("ipv4", name, "forwarding", "1")
	}
	return setSysctl("ipv4", name, "forwarding", "0")
}

// readSysctl returns "" if the link or the key does not exist.
func readSysctl(family, link, key string) string {
	value, _ := os.ReadFile(sysctlPath(family, link, key))
	return strings.TrimSpace(string(value))
}

func isSysctlSet(family, link, key string) bool {
	value := readSysctl(family, link, key)
	return value != "" && value != "0"
}

func setSysctl(family, link, key, value string) error {
	if err := os.WriteFile(sysctlPath(family, link, key), []byte(value), 0); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func sysctlPath(family, link, key string) string {
	return filepath.Join("/proc/sys/net", family, "conf", link, key)
}
