package driver

import (
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/pod"
	"berth/internal/supervisor/oci"
	"berth/internal/supervisor/pause"
)

// prepareCgroupPath returns the path for the cgroup of an attempt. Unless podResources is nil, that is in the cgroup of the
// attempt's run, which prepareCgroupPath creates. The agent removes it when it releases the run.
func (h *Host) prepareCgroupPath(attemptID string, podResources *pod.Resources) (string, error) {
	if podResources == nil {
		return path.Join(h.paths.CgroupPath(), attemptID), nil
	}
	runPath := h.getRunCgroupPath(attemptID)
	return path.Join(runPath, attemptID), createCgroup(runPath, *podResources)
}

func (h *Host) getRunCgroupPath(attemptID string) string {
	runID, _, _ := supervisorapi.SplitAttemptID(attemptID)
	return supervisorapi.GetRunCgroupPath(h.paths, runID)
}

// createCgroup creates or updates the cgroup at cgroupPath, with resources and the default pids limit.
func createCgroup(cgroupPath string, resources pod.Resources) error {
	group, err := cgroup.Load(cgroupPath)
	if err != nil {
		return err
	}
	limits := oci.ConvertResources(resources)
	limits.PIDs = cgroup.ComputePIDLimit()
	return group.Create(limits)
}

// listCgroupNames returns the names of the cgroups in the parent cgroup and in the cgroup of each run.
func (h *Host) listCgroupNames() ([]string, error) {
	runIDs, err := supervisorapi.ListRunCgroups(h.paths)
	if err != nil {
		return nil, err
	}
	parentPaths := []string{h.paths.CgroupPath()}
	for _, runID := range runIDs {
		parentPaths = append(parentPaths, supervisorapi.GetRunCgroupPath(h.paths, runID))
	}
	var names []string
	for _, parentPath := range parentPaths {
		parent, err := cgroup.Load(parentPath)
		if err != nil {
			return nil, err
		}
		childNames, err := parent.ListChildren()
		if err != nil {
			return nil, err
		}
		names = append(names, childNames...)
	}
	return names, nil
}

// joinPIDNamespace makes the PID namespace in namespaces that of the attempt's run, and creates that if it does not exist.
func (h *Host) joinPIDNamespace(attemptID string, namespaces []specs.LinuxNamespace) error {
	index := slices.IndexFunc(namespaces, func(namespace specs.LinuxNamespace) bool { return namespace.Type == specs.PIDNamespace })
	if index < 0 {
		return nil // the container uses the host's
	}
	group, err := cgroup.Load(path.Join(h.getRunCgroupPath(attemptID), pause.Subcommand))
	if err != nil {
		return err
	}
	h.pidNamespaceMu.Lock()
	defer h.pidNamespaceMu.Unlock()
	namespaces[index].Path, err = pause.EnsureNamespace(h.reaper, group)
	return err
}
