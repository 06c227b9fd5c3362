package network

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/nftables"
)

// SetDeclarations makes the names in declarations resolve, and no others. A name has its address from the first Attach of any
// run, so a program that resolves it once can start before the pod that it names. A repeated call is a no-op.
func (m *Manager) SetDeclarations(declarations map[pod.Name]Declaration) error {
	pods := map[pod.Name]podNames{}
	for name, declaration := range declarations {
		if merged, hasSpec := declaration.mergeNames(); hasSpec {
			pods[name] = merged
		}
	}
	var movedTargets nftables.NameTargets
	err := m.withLock(func() error {
		changedServices := m.findChangedServices(declarations)
		if m.namesApplied && len(changedServices) == 0 && reflect.DeepEqual(pods, m.names.Pods) {
			return nil
		}
		before := m.buildNameTargets()
		err := m.updateNames(func() {
			m.names.Pods = pods
			for run, r := range changedServices {
				m.allocations.updatePod(run.Pod, func(p *podRecord) { p.Runs[run.RunNumber] = r })
			}
		})
		movedTargets = findMovedTargets(before, m.buildNameTargets())
		return err
	})
	return errors.Join(err, m.deleteStaleNameFlows(movedTargets))
}

// The callers of the remaining Manager methods in this file must hold m.mu.

// findChangedServices returns the new record of each run whose Services have changed, which does not replace a run.
func (m *Manager) findChangedServices(declarations map[pod.Name]Declaration) map[pod.RunID]runRecord {
	changed := map[pod.RunID]runRecord{}
	for run, r := range m.allocations.liveRuns() {
		if spec := declarations[run.Pod].Runs[run.RunNumber]; spec != nil && !reflect.DeepEqual(spec.Policy.Services, r.Services) {
			r.Services = spec.Policy.Services
			changed[run] = r
		}
	}
	return changed
}

// isShared is false if no name leads from one pod to another. The record is not stored then.
func (r nameRecord) isShared() bool { return len(r.Pods) > 1 || len(r.Addresses) > 0 }

func (m *Manager) getNamesPath() string { return filepath.Join(m.allocations.dir, "names.json") }

// loadNames treats an unreadable record as missing. SetDeclarations rebuilds it.
func (m *Manager) loadNames() {
	record, err := fsutil.ReadJSON[nameRecord](m.getNamesPath())
	if err == nil {
		m.names = record
	} else if !errors.Is(err, fs.ErrNotExist) {
		m.opts.Log.Warn("network record is invalid; rebuilding it from the manifests", "path", m.getNamesPath(), "error", err)
	}
}

// syncNames applies the names to the runs that exist now.
func (m *Manager) syncNames() error { return m.updateNames(func() {}) }

// updateNames calls mutate, and then updates the virtual addresses, the table, the zone and the hosts files.
func (m *Manager) updateNames(mutate func()) error {
	wasApplied := m.namesApplied
	m.namesApplied = false
	previous := m.names
	before := m.addNameElements(nftables.Elements{})
	mutate()
	rangeErr := m.allocateVirtualAddresses()
	if m.names.isShared() && !reflect.DeepEqual(previous, m.names) {
		m.allocations.writeFile(m.getNamesPath(), m.names)
	} else if !m.names.isShared() && previous.isShared() {
		m.allocations.removeFile(m.getNamesPath())
	}
	err := m.updateTable(before, m.addNameElements(nftables.Elements{}))
	if err == nil && m.routing.Range.IsValid() && (!wasApplied || !maps.Equal(previous.Addresses, m.names.Addresses)) {
		err = m.syncVirtualRoutes()
	}
	if err == nil && len(previous.Addresses) > 0 {
		err = m.teardownIfUnused()
	}
	m.publishZone()
	err = errors.Join(rangeErr, err)
	m.namesApplied = err == nil
	return err
}

func (m *Manager) syncVirtualRoutes() error {
	return link.SyncVirtualRoutes(m.routing.Range, slices.Collect(maps.Values(m.names.Addresses)))
}

// allocateVirtualAddresses replaces m.names.Addresses. It is empty while there is no run, so that no host state remains.
func (m *Manager) allocateVirtualAddresses() error {
	previous := m.names.Addresses
	m.names.Addresses = nil
	used := map[netip.Addr]bool{}
	for _, r := range m.allocations.liveRuns() {
		used[r.Address] = true
	}
	keys := m.names.listVirtualKeys()
	if len(used) == 0 || len(keys) == 0 {
		return nil
	}
	if !m.routing.Range.IsValid() {
		if os.Geteuid() != 0 {
			return nil // Only pods on the host's network can run.
		}
		if err := m.claimRange(); err != nil {
			return err
		}
		m.rulesNeeded.Notify()
	}
	addresses := map[string]netip.Addr{}
	for _, key := range keys {
		if address := previous[key]; m.routing.Range.Contains(address) {
			addresses[key] = address
			used[address] = true
		}
	}
	for _, key := range keys {
		if addresses[key].IsValid() {
			continue
		}
		address, found := findVirtualAddress(m.routing.Range, key, used)
		if !found {
			m.opts.Log.Warn("no address is free for a name; set a larger [network] range", "name", key, "range", m.routing.Range)
			continue
		}
		addresses[key] = address
		used[address] = true
	}
	m.names.Addresses = addresses
	return nil
}

// findVirtualAddress returns an address in the upper half of podRange, which leaves the lower half to the runs. The search starts
// at a hash of key, so a name normally gets the same address again if its record is lost.
func findVirtualAddress(podRange netip.Prefix, key string, used map[netip.Addr]bool) (netip.Addr, bool) {
	halfSize := uint32(1) << (31 - podRange.Bits())
	candidateCount := halfSize - 1 // The last address of the range is not used.
	first := crc32.ChecksumIEEE([]byte(key)) % candidateCount
	base := podRange.Addr().As4()
	for i := range candidateCount {
		offset := halfSize + (first+i)%candidateCount
		address := netip.AddrFrom4([4]byte{base[0], base[1] | byte(offset>>16), base[2] | byte(offset>>8), base[3] | byte(offset)})
		if !used[address] {
			return address, true
		}
	}
	return netip.Addr{}, false
}
