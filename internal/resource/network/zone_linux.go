package network

import (
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"sync"

	"berth/internal/pod"
	"berth/internal/resource/network/link"
	"berth/internal/resource/network/names"
)

// maxHostsFileBytes limits the size of a hosts file that is still updated. A container can write to its own.
const maxHostsFileBytes = 4 << 20

// UpdateHostsFile adds the names that run can resolve to its hosts file. Call it once that file has its initial content.
// From then on, the Manager updates the file whenever a name changes.
func (m *Manager) UpdateHostsFile(run pod.RunID) error {
	return m.withLock(func() error {
		zone := m.zone
		if zone == nil { // The starter has only the stored names.
			zone = m.buildZone()
		}
		return m.editHostsFiles(zone, run, m.allocations.pods[run.Pod].Runs[run.RunNumber])
	})
}

// The callers of the remaining Manager methods in this file must hold m.mu.

// publishZone stores the name server's configuration and updates the hosts files. Either resolves a name for most programs
// if the other cannot be written.
func (m *Manager) publishZone() {
	previous := m.zone
	m.zone = m.buildZone()
	if reflect.DeepEqual(previous, m.zone) {
		return
	}
	if path := names.GetZoneFile(m.opts.RunDir); m.zone.Range.IsValid() {
		m.allocations.writeFile(path, m.zone)
	} else if previous == nil || previous.Range.IsValid() {
		m.allocations.removeFile(path)
	}
	if previous != nil && slices.Equal(previous.Records, m.zone.Records) {
		return
	}
	for run, r := range m.allocations.liveRuns() {
		if err := m.editHostsFiles(m.zone, run, r); err != nil {
			m.opts.Log.Warn("cannot update the names in a hosts file", "pod", run.Pod, "run", run.RunNumber, "error", err)
		}
	}
}

// buildZone sets only Records if no name has a virtual address. The name server does not run then.
func (m *Manager) buildZone() *names.Zone {
	zone := &names.Zone{Records: m.names.buildRecords(sync.OnceValue(m.findHostAddress))}
	if len(m.names.Addresses) == 0 {
		return zone
	}
	zone.Range = m.routing.Range
	zone.Gateway = m.routing.gatewayAddress()
	zone.LinkPrefix = link.NamePrefix(m.opts.ID)
	zone.LoopbackResolver = m.routing.Resolver
	zone.Clients = map[netip.Addr]names.Client{}
	hasHostRun := false
	for run, r := range m.allocations.liveRuns() {
		if r.HostNetwork {
			hasHostRun = true
		} else {
			zone.Clients[r.Address] = r.newClient(run.Pod)
		}
	}
	if hasHostRun {
		resolver, _ := readHostResolver(true) // After an error, the host can resolve only the zone's names.
		// A host that is itself a Docker container has its own resolver at that address.
		if servers := resolver.ListServers(pod.DNS{}); !slices.Contains(servers, names.GetServerAddress()) {
			zone.Host = &names.Client{Servers: servers}
		}
	}
	return zone
}

// findHostAddress returns the address of the pods on the host's network.
func (m *Manager) findHostAddress() netip.Addr { return m.replaceLoopback(link.FindUplink().Address) }

func (r runRecord) newClient(name pod.Name) names.Client {
	client := names.Client{Pod: name, Application: r.Application, Networks: r.Networks, Servers: r.Nameservers}
	if !r.HostNetwork {
		client.Address = r.Address
	}
	return client
}

func (m *Manager) editHostsFiles(zone *names.Zone, run pod.RunID, r runRecord) error {
	if m.opts.ListHostsFiles == nil {
		return nil
	}
	var errs []error
	for _, path := range m.opts.ListHostsFiles(run) {
		errs = append(errs, editHostsFile(path, zone, r.newClient(run.Pod)))
	}
	return errors.Join(errs...)
}

// editHostsFile skips a file that is missing or empty. Its run has no container, or is being provisioned.
func editHostsFile(path string, zone *names.Zone, client names.Client) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxHostsFileBytes))
	if err != nil || len(content) == 0 || len(content) == maxHostsFileBytes {
		return err
	}
	for _, edit := range zone.PlanHostsEdits(client, content) {
		if _, err := file.WriteAt([]byte(edit.Text), int64(edit.Offset)); err != nil {
			return errors.Join(err, file.Truncate(int64(len(content)))) // A partial line could give a shorter name an address.
		}
	}
	return nil
}
