package lifecycle

// handleRestartToken requests a restart if the pod's source has a new, non-empty restart token.
func (p *planner) handleRestartToken() {
	record, token := p.record, p.desired.RestartToken
	if token == record.Restart.Token {
		return
	}
	record.Restart.Token = token
	if token != "" && record.Current != nil {
		*record = record.RequestRestart()
	}
}

// beginRestart selects the instance for a requested restart, once preparation has finished without setting Next for it.
func (p *planner) beginRestart() {
	record := p.record
	if record.Restart.Phase != RestartRequested || !p.isIntentProcessed() {
		return
	}
	p.transitionTo(&record.Restart.Phase, RestartInProgress)
	switch {
	case record.Next != nil:
		p.discardNextRun() // it was provisioned before the request, so its secrets may be stale
		record.Next.Trigger = TriggerRestart
	case record.Current != nil:
		record.Next = &Instance{Revision: record.Current.Revision, Phase: PhasePending, Trigger: TriggerRestart}
	default:
		p.completeRestart("no revision is deployed")
	}
}

// completeDecidedRestart ends a restart whose run was proven, failed or completed while a replacement was pending, if that
// replacement has since been dropped.
func (p *planner) completeDecidedRestart() {
	record, current := p.record, p.record.Current
	switch {
	case record.Restart.Phase != RestartInProgress || record.Next != nil || current == nil:
	case current.Phase == PhaseFailed:
		p.completeRestart(current.Failure.Message)
	case current.Trigger != TriggerRestart:
	case current.Phase == PhaseProven:
		p.completeRestart("")
	case current.Phase == PhaseCompleted:
		p.completeRestart(current.Result.Message)
	}
}

// completeRestart ends the outstanding restart, if any. failureMessage is empty if it succeeded.
func (p *planner) completeRestart(failureMessage string) {
	restart := &p.record.Restart
	if restart.Phase != RestartNone {
		p.transitionTo(&restart.Phase, RestartNone)
		restart.Error = failureMessage
	}
}
