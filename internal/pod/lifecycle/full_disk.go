package lifecycle

const fullDiskMessage = "stopped before its update, because its writable layers and emptyDirs fill the disk"

// FindRunBlockingUpdate returns the old run if its replacement may be failing for lack of disk space, and otherwise 0.
func (r *Record) FindRunBlockingUpdate(observed Observation) int {
	switch {
	case r.Current.isActive() && r.isUpdateOutOfSpace(observed):
		return r.Current.RunNumber
	case r.Standby != nil && observed.HostFault != "" && r.Current.isActive() && !observed.Runs[r.Current.RunNumber].Ready:
		return r.Standby.RunNumber
	case r.Current != nil && r.Current.IsSuspended() && !r.mustStop():
		return r.PreviousRun
	}
	return 0
}

// isUpdateOutOfSpace reports whether a revision cannot be prepared or provisioned, possibly because the disk is full.
func (r *Record) isUpdateOutOfSpace(observed Observation) bool {
	if r.Next == nil {
		return observed.Operations[Operation{Kind: OpPrepare, PrepareKey: r.getPrepareKey()}].OutOfSpace && !r.isPrepared()
	}
	// An error from the supervisor or the OCI runtime has neither a reason nor an error number.
	status := observed.Operations[Operation{Kind: OpProvision, RunNumber: r.Next.RunNumber}]
	hasCreateFailure := observed.Runs[r.Next.RunNumber].getLastFailure().HostFault != "" || r.Next.LastFailureExcused
	return status.OutOfSpace || status.Error != "" && status.Reason == "" || hasCreateFailure
}

// freeDiskForUpdate stops the old run early if its temporary data keeps its replacement from starting. The update would delete
// that data in any case.
func (p *planner) freeDiskForUpdate() {
	record := p.record
	runNumber := record.FindRunBlockingUpdate(p.observed)
	switch {
	case runNumber == 0 || !p.observed.Runs[runNumber].FillsDisk:
	case runNumber == record.Current.RunNumber:
		p.suspendCurrent(fullDiskMessage)
		if record.Next != nil {
			p.discardNextRun()
		}
	case !record.Current.isLaunched():
	case record.Current.LastFailureExcused || p.checkDeadline(record.Current.LaunchedAt.Add(OverlapRetryPeriod)):
		p.emitStopEvent(record.Standby, fullDiskMessage)
		record.Standby = nil
		record.Current.ServingSince = p.observed.Now
	}
}

// isFreeingDisk reports whether a new run waits for the space that the release of the previous run frees.
func (r *Record) isFreeingDisk(observed Observation) bool {
	if r.Current == nil || !r.Current.IsSuspended() {
		return false
	}
	previous, exists := observed.Runs[r.PreviousRun]
	return previous.FillsDisk || exists && r.Next == nil && r.isUpdateOutOfSpace(observed)
}
