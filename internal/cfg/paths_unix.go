//go:build !windows

package cfg

import (
	"os"
	"slices"
	"strings"
)

func getPlatformStateDir() string {
	if isContainerOptimizedOS() {
		return "/var/lib/google/berth" // the rest of /var is mounted noexec
	}
	return "/var/lib/berth"
}

func configDir() string { return "/etc/berth" }

func defaultPaths() []string {
	paths := []string{configDir() + "/berth.cfg"}
	if isContainerOptimizedOS() {
		paths = append(paths, "/var/lib/google/berth.cfg") // /etc is reset at every boot
	}
	return paths
}

func isContainerOptimizedOS() bool {
	release, _ := os.ReadFile("/etc/os-release") // Container-Optimized OS always has this file
	return slices.Contains(strings.Fields(strings.ReplaceAll(string(release), `"`, "")), "ID=cos")
}
