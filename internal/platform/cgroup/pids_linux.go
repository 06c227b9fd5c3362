package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v2 "github.com/opencontainers/cgroups/fs2"
)

// ComputePIDLimit returns the number of processes and threads that a pod may have: 3/8 of the kernel's own limit. Two runs at that
// limit, as during an update, leave a quarter to the rest of the host. It returns 0 if the host has no pids controller.
func ComputePIDLimit() int64 {
	if !hasPIDsController() {
		return 0
	}
	return min(readKernelLimit("pid_max"), readKernelLimit("threads-max")) * 3 / 8
}

func hasPIDsController() bool {
	if IsUnified() {
		controllers, _ := os.ReadFile(filepath.Join(v2.UnifiedMountpoint, "cgroup.controllers")) // an unreadable list is empty
		return slices.Contains(strings.Fields(string(controllers)), "pids")
	}
	mountPoints, _ := getV1MountPoints() // Load reports the error
	return mountPoints["pids"] != ""
}

// readKernelLimit returns the sysctl kernel.name or, if it cannot be read, the kernel's default for pid_max.
func readKernelLimit(name string) int64 {
	const defaultPIDMax = 32768
	text, _ := os.ReadFile(filepath.Join("/proc/sys/kernel", name)) // ParseInt fails for empty text
	limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return defaultPIDMax
	}
	return limit
}
