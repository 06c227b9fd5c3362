package network

import (
	"iter"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
)

// allocationStore records the addresses and ports that are allocated to each pod. It uses one file per pod, so the cost of
// an update is independent of the number of pods.
type allocationStore struct {
	dir  string
	log  *slog.Logger
	pods map[pod.Name]podRecord
	// failedWrites has, by path, the write or removal that would bring the file up to date.
	failedWrites map[string]func() error
}

type podRecord struct {
	// RoutedRun is the number of the run that receives new connections, or zero.
	RoutedRun int `json:"routed,omitempty"`
	// Stabilizing is true while a standby run can replace RoutedRun.
	Stabilizing bool              `json:"onTrial,omitempty"`
	Runs        map[int]runRecord `json:"runs"`
}

type runRecord struct {
	HostNetwork  bool          `json:"hostNetwork,omitempty"`
	Address      netip.Addr    `json:"address"`
	Ports        []portBinding `json:"ports,omitempty"`
	OpenFirewall bool          `json:"openFirewall,omitempty"`
	// IPv6Address is the zero value if the run has no IPv6 pod network.
	IPv6Address   netip.Addr `json:"ipv6Address,omitzero"`
	BlockMetadata bool       `json:"blockMetadata,omitempty"`
	// Application and Networks are those of the run's pod.Membership. Internal is true if all of its networks are internal.
	Application pod.Name      `json:"application,omitempty"`
	Networks    []string      `json:"networks,omitempty"`
	Internal    bool          `json:"internal,omitempty"`
	Services    []pod.Service `json:"services,omitempty"`
	// Nameservers are the servers in the resolv.conf of a pod network that are outside of the pod.
	Nameservers []netip.Addr `json:"nameservers,omitempty"`
	// Superseded is true if the run was routed, and another run has been routed since.
	Superseded bool `json:"superseded,omitempty"`
	// Incomplete is true for a record that was rebuilt from the kernel, which knows only the ports of the routed run.
	Incomplete bool `json:"incomplete,omitempty"`
	// Released is true once the address and ports are free. The run's firewall rules may still need to be deleted.
	Released bool `json:"gone,omitempty"`
}

// liveRuns yields the runs that are not released, keyed by run number.
func (p podRecord) liveRuns() iter.Seq2[int, runRecord] {
	return func(yield func(int, runRecord) bool) {
		for runNumber, r := range p.Runs {
			if !r.Released && !yield(runNumber, r) {
				return
			}
		}
	}
}

// liveRuns yields the runs of all pods that are not released.
func (s *allocationStore) liveRuns() iter.Seq2[pod.RunID, runRecord] {
	return func(yield func(pod.RunID, runRecord) bool) {
		for name, p := range s.pods {
			for runNumber, r := range p.liveRuns() {
				if !yield(pod.RunID{Pod: name, RunNumber: runNumber}, r) {
					return
				}
			}
		}
	}
}

func (s *allocationStore) ensureLoaded() error {
	if s.pods != nil {
		return nil
	}
	files, err := fsutil.ListNames(filepath.Join(s.dir, "pods"))
	if err != nil {
		return err
	}
	pods := map[pod.Name]podRecord{}
	var invalidNames []pod.Name
	for _, file := range files {
		name, err := pod.ParseName(strings.TrimSuffix(file, ".json"))
		if err != nil {
			continue // a temporary file from an interrupted write
		}
		record, err := fsutil.ReadJSON[podRecord](s.recordPath(name))
		if err != nil || !record.isValid() {
			s.log.Warn("network record is invalid; rebuilding it from the kernel", "pod", name, "error", err)
			invalidNames = append(invalidNames, name)
			continue
		}
		pods[name] = record
	}
	s.pods = pods
	for _, name := range invalidNames {
		s.removeFile(s.recordPath(name))
	}
	return nil
}

func (p podRecord) isValid() bool {
	for _, r := range p.Runs {
		if !r.Address.Is4() {
			return false
		}
	}
	return len(p.Runs) > 0
}

// updatePod applies mutate to a copy of the pod's record, and stores the copy. A record without runs is deleted.
func (s *allocationStore) updatePod(name pod.Name, mutate func(*podRecord)) {
	record := s.pods[name]
	record.Runs = map[int]runRecord{}
	maps.Copy(record.Runs, s.pods[name].Runs)
	mutate(&record)
	if len(record.Runs) == 0 {
		delete(s.pods, name)
		s.removeFile(s.recordPath(name))
		return
	}
	s.pods[name] = record
	s.writeFile(s.recordPath(name), record)
}

func (s *allocationStore) recordPath(name pod.Name) string {
	return filepath.Join(s.dir, "pods", string(name)+".json")
}

// writeFile does not call fsync, because network state does not survive a reboot.
func (s *allocationStore) writeFile[T any](path string, record T) {
	s.tryWrite(path, func() error {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return fsutil.ReplaceJSON(path, record)
	})
}

func (s *allocationStore) removeFile(path string) {
	s.tryWrite(path, func() error { return fsutil.RemoveAll(path) })
}

// tryWrite calls write, and keeps it for retryFailedWrites if it fails. A full or read-only disk must not stop a route change.
func (s *allocationStore) tryWrite(path string, write func() error) {
	err := write()
	if err == nil {
		delete(s.failedWrites, path)
		return
	}
	if len(s.failedWrites) == 0 {
		s.log.Warn("cannot store a network record; keeping it in memory", "path", path, "error", err)
		s.failedWrites = map[string]func() error{}
	}
	s.failedWrites[path] = write
}

// retryFailedWrites stops at the first write that fails again.
func (s *allocationStore) retryFailedWrites() {
	for path, write := range s.failedWrites {
		if write() != nil {
			return
		}
		delete(s.failedWrites, path)
	}
}
