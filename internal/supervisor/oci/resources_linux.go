package oci

import (
	"cmp"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/platform/cgroup"
	"berth/internal/pod"
)

const (
	milliCPUsPerCPU = 1000
	sharesPerCPU    = 1024
	minCPUShares    = 2
	maxCPUShares    = 262144

	cpuPeriodMicroseconds   = 100_000
	minCPUQuotaMicroseconds = 1000
)

// ConvertResources converts requests and limits to cgroup settings, with the formulas of Kubernetes.
func ConvertResources(resources pod.Resources) cgroup.Limits {
	limits := cgroup.Limits{Memory: resources.MemoryLimit, MemoryReservation: resources.MemoryRequest}
	if resources.CPURequest > 0 {
		limits.CPUShares = uint64(min(max(resources.CPURequest*sharesPerCPU/milliCPUsPerCPU, minCPUShares), maxCPUShares))
	}
	if resources.CPULimit > 0 {
		limits.CPUPeriod = cpuPeriodMicroseconds
		limits.CPUQuota = max(resources.CPULimit*cpuPeriodMicroseconds/milliCPUsPerCPU, minCPUQuotaMicroseconds)
	}
	return limits
}

func buildResources(resources pod.Resources, overrides pod.Limits, host hostFeatures) *specs.LinuxResources {
	limits := ConvertResources(resources)
	result := &specs.LinuxResources{}
	if pidLimit := cmp.Or(overrides.MaxPIDs, host.pidLimit); pidLimit > 0 {
		result.Pids = &specs.LinuxPids{Limit: &pidLimit}
	}
	if limits.CPUShares != 0 || limits.CPUQuota != 0 || overrides.CPUSet != "" {
		result.CPU = &specs.LinuxCPU{
			Cpus:   overrides.CPUSet,
			Shares: newIfNonZero(limits.CPUShares),
			Quota:  newIfNonZero(limits.CPUQuota),
			Period: newIfNonZero(limits.CPUPeriod),
		}
	}
	if limits.Memory != 0 || limits.MemoryReservation != 0 {
		result.Memory = &specs.LinuxMemory{Limit: newIfNonZero(limits.Memory), Reservation: newIfNonZero(limits.MemoryReservation)}
		if host.swapAccounting && limits.Memory != 0 {
			// Swap limits memory plus swap, so the default allows no swap.
			result.Memory.Swap = new(cmp.Or(overrides.MemoryAndSwap, limits.Memory))
		}
	}
	return result
}

// buildContainerRlimits returns the host's defaults with ulimits applied.
func buildContainerRlimits(ulimits []pod.Ulimit, host hostFeatures) []specs.POSIXRlimit {
	rlimits := slices.Clone(host.rlimits)
	for _, ulimit := range ulimits {
		rlimit := specs.POSIXRlimit{
			Type: "RLIMIT_" + strings.ToUpper(ulimit.Name), Soft: pod.ConvertUlimitValue(ulimit.Soft), Hard: pod.ConvertUlimitValue(ulimit.Hard),
		}
		index := slices.IndexFunc(rlimits, func(existing specs.POSIXRlimit) bool { return existing.Type == rlimit.Type })
		if index < 0 {
			rlimits = append(rlimits, rlimit)
			continue
		}
		// The only default is RLIMIT_NOFILE, which the kernel does not allow to be unlimited.
		if ulimit.Hard == pod.Unlimited {
			rlimit.Hard = rlimits[index].Hard
			rlimit.Soft = min(rlimit.Soft, rlimit.Hard)
		}
		rlimits[index] = rlimit
	}
	return rlimits
}

func newIfNonZero[T int64 | uint64](value T) *T {
	if value == 0 {
		return nil
	}
	return &value
}
