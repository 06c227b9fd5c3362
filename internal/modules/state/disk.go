package state

import (
	"path/filepath"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/state/diskreserve"
	"berth/internal/state/layout"
)

const (
	// The disk counts as full below these limits. They exceed what a release of the reserve frees.
	fullDiskFreeBytes  = 16 << 20
	fullDiskFreeInodes = 256
	// A run can be a main cause of a full disk if it uses 1/minShareDivisor of the capacity, or else these amounts.
	minShareDivisor = 20
	minRunBytes     = 1 << 30
	minRunInodes    = 1 << 16
)

// DescribeFault describes why the disk cannot be written, or returns "".
func (m *Module) DescribeFault() string { return m.paths.DescribeDiskFault() }

// ReleaseReserve frees a part of the reserve for a launch, if the disk is full.
func (m *Module) ReleaseReserve() {
	diskreserve.New(m.paths.StateDir).ReleaseIfFull(diskreserve.ForLaunch)
}

// RefillReserve restores the reserve if the disk has space.
func (m *Module) RefillReserve() error { return diskreserve.New(m.paths.StateDir).Refill() }

// IsFilledByRun reports whether the disk is full, and the writable layers and emptyDirs of id use a large share of the exhausted
// resource, and more than those of any other run.
func (m *Module) IsFilledByRun(id pod.RunID) bool {
	space, err := fsutil.GetDiskSpace(m.paths.StateDir)
	switch {
	case err != nil || space.ReadOnly:
		return false
	case space.TotalInodes > 0 && space.FreeInodes < fullDiskFreeInodes:
		minInodes := min(space.TotalInodes/minShareDivisor, minRunInodes)
		return m.isLargestRun(id, minInodes, func(usage fsutil.TreeUsage) int64 { return usage.InodeCount })
	case space.FreeBytes < fullDiskFreeBytes:
		minBytes := min(space.TotalBytes/minShareDivisor, minRunBytes)
		return m.isLargestRun(id, minBytes, func(usage fsutil.TreeUsage) int64 { return usage.AllocatedBytes })
	}
	return false
}

func (m *Module) isLargestRun(id pod.RunID, minAmount int64, getAmount func(fsutil.TreeUsage) int64) bool {
	parentDirs := []string{m.paths.ScratchDir(), m.paths.EmptyDirsDir()}
	measureRun := func(run pod.RunID) (amount int64) {
		for _, dir := range parentDirs {
			amount += getAmount(fsutil.MeasureTree(filepath.Join(dir, run.String())))
		}
		return amount
	}
	amount := measureRun(id)
	if amount < minAmount {
		return false
	}
	runs, err := layout.ListRuns(parentDirs...)
	for _, other := range runs {
		if other != id && measureRun(other) > amount {
			return false
		}
	}
	return err == nil
}
