package reconciler

import (
	"errors"
	"syscall"

	"berth/internal/pod/lifecycle"
	"berth/internal/resource/unpack"
)

func isOutOfSpace(err error) bool {
	return errors.Is(err, unpack.ErrNoSpace) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// observeDisk sets FillsDisk for a run that blocks its replacement. It also ends the backoff of the pod's operations if a host
// fault has ended, or if the release of a run has freed space that they lack.
func (w *worker) observeDisk(observed *lifecycle.Observation) {
	hasFaultEnded := w.hadHostFault && observed.HostFault == ""
	current := w.record.Current
	hasFreedSpace := len(observed.Runs) < w.lastRunCount && current != nil && current.IsSuspended()
	w.hadHostFault = observed.HostFault != ""
	w.lastRunCount = len(observed.Runs)
	if hasFaultEnded || hasFreedSpace {
		w.retryFailedOperations(observed.Operations)
	}
	runNumber := w.record.FindRunBlockingUpdate(*observed)
	if run, exists := observed.Runs[runNumber]; exists && runNumber != 0 {
		run.FillsDisk = w.deps.Disk.IsFilledByRun(w.getRunID(runNumber))
		observed.Runs[runNumber] = run
	}
}

// listDiskWarnings returns the status warning about a disk that cannot be written, if any.
func (w *worker) listDiskWarnings(observed lifecycle.Observation) []string {
	if observed.HostFault == "" {
		return nil
	}
	if fault := w.deps.Disk.DescribeFault(); fault != "" {
		return []string{fault + "; containers may be unable to start, and changes to the pod may not survive a reboot"}
	}
	return nil
}
