package network

import (
	"net/netip"
	"slices"
	"time"

	"berth/internal/pod"
	"berth/internal/resource/network/conntrack"
)

// socketDrainTimeout limits the wait for a slow client to receive the data that a stopped run left in its send buffers.
const socketDrainTimeout = 2 * time.Second

// Detach removes everything that Attach created for run, whose processes must have exited. If the pod's published ports
// are routed to run, new connections go to the standby run from now on, or are refused if there is none.
// Its slow steps do not hold m.mu.
func (m *Manager) Detach(run pod.RunID) error {
	var record runRecord
	var exists bool
	err := m.withLock(func() error {
		p := m.allocations.pods[run.Pod]
		record, exists = p.Runs[run.RunNumber]
		if !exists || p.RoutedRun != run.RunNumber {
			return nil
		}
		return m.updatePodAndTable(run.Pod, func(p *podRecord) { p.setRoute(p.findStandbyRun(), false) })
	})
	if err != nil {
		return err
	}
	if exists && !record.HostNetwork && !record.Released {
		if err := m.deletePodNetwork(run, record); err != nil {
			return err
		}
	}

	record.Released = true
	hadRules := false
	err = m.withLock(func() error {
		hadRules = exists && len(m.buildAcceptRules(record)) > 0
		if exists {
			if err := m.updatePodAndTable(run.Pod, func(p *podRecord) { p.Runs[run.RunNumber] = record }); err != nil {
				return err
			}
		}
		if err := m.syncNames(); err != nil {
			m.opts.Log.Warn("cannot update the names of pods", "pod", run.Pod, "error", err) // SetDeclarations repeats the update.
		}
		return m.teardownIfUnused()
	})
	if err == nil && hadRules {
		err = m.firewall.PruneRules()
	}
	if err != nil || !exists {
		return err
	}
	return m.withLock(func() error {
		delete(m.routeApplied, run.Pod)
		m.allocations.updatePod(run.Pod, func(p *podRecord) { delete(p.Runs, run.RunNumber) })
		return nil
	})
}

func (m *Manager) deletePodNetwork(run pod.RunID, record runRecord) error {
	podNetwork := m.newPodNetwork(run, record)
	if err := podNetwork.WaitForSocketDrain(socketDrainTimeout); err != nil {
		m.opts.Log.Warn("socket drain failed; unsent data of the stopped run may be lost", "pod", run.Pod, "error", err)
	}
	if err := podNetwork.Delete(); err != nil {
		return err
	}
	return m.conntrack.DeleteFlows(selectFlowsByAddress(record.listAddresses()...))
}

// selectFlowsByAddress returns a selector that deletes every flow with one of addresses as one of its endpoints.
func selectFlowsByAddress(addresses ...netip.Addr) func(conntrack.Flow) conntrack.Action {
	return func(flow conntrack.Flow) conntrack.Action {
		switch {
		case slices.Contains(addresses, flow.Original.Source):
			return conntrack.DeleteByOriginal
		case slices.Contains(addresses, flow.Reply.Source):
			return conntrack.DeleteByReply
		}
		return conntrack.Keep
	}
}
