package oci

import (
	"strings"

	"github.com/moby/sys/capability"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"berth/internal/platform/cgroup"
)

// maxOpenFiles caps RLIMIT_NOFILE, because some programs allocate a table of that size.
const maxOpenFiles = 1 << 20

// hostFeatures holds the properties of the host that a runtime config depends on.
type hostFeatures struct {
	unifiedCgroups bool
	swapAccounting bool
	// pidLimit is 0 if the host cannot limit the number of processes.
	pidLimit int64
	// capabilities is the bounding set of this process.
	capabilities []string
	rlimits      []specs.POSIXRlimit
	// listDevices returns the device nodes for a privileged container that has the given mounts.
	listDevices func(mounts []specs.Mount) []specs.LinuxDevice
}

func detectHostFeatures() hostFeatures {
	return hostFeatures{
		unifiedCgroups: cgroup.IsUnified(),
		swapAccounting: cgroup.HasSwapAccounting(),
		pidLimit:       cgroup.ComputePIDLimit(),
		capabilities:   readBoundingSet(),
		rlimits:        buildRlimits(),
		listDevices:    listHostDevices,
	}
}

func readBoundingSet() []string {
	var names []string
	for _, known := range capability.ListKnown() {
		if isSet, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(known), 0, 0, 0); err == nil && isSet == 1 {
			names = append(names, "CAP_"+strings.ToUpper(known.String()))
		}
	}
	return names
}

// buildRlimits raises the soft RLIMIT_NOFILE to the hard limit, as Docker does. A container would otherwise inherit
// systemd's default of 1024.
func buildRlimits() []specs.POSIXRlimit {
	var current unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &current) != nil {
		return nil
	}
	limit := min(current.Max, maxOpenFiles)
	return []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: limit, Hard: limit}}
}
