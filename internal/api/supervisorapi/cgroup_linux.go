package supervisorapi

import (
	"path"

	"berth/internal/platform/cgroup"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// GetRunCgroupPath returns the cgroup that contains the attempts of the run's tasks that have PodResources.
func GetRunCgroupPath(paths layout.Layout, runID pod.RunID) string {
	return path.Join(paths.CgroupPath(), runID.String())
}

// LoadAttemptCgroup returns the cgroup of an attempt, which is either in its run's cgroup or beside it.
func LoadAttemptCgroup(paths layout.Layout, attemptID string) (*cgroup.Group, error) {
	runID, _, _ := SplitAttemptID(attemptID)
	nested, err := cgroup.Load(path.Join(GetRunCgroupPath(paths, runID), attemptID))
	if err != nil || nested.Exists() {
		return nested, err
	}
	return cgroup.Load(path.Join(paths.CgroupPath(), attemptID))
}

// ListRunCgroups returns the runs that have a cgroup.
func ListRunCgroups(paths layout.Layout) ([]pod.RunID, error) {
	parent, err := cgroup.Load(paths.CgroupPath())
	if err != nil {
		return nil, err
	}
	names, err := parent.ListChildren()
	var runIDs []pod.RunID
	for _, name := range names {
		if runID, isRun := pod.ParseRunID(name); isRun {
			runIDs = append(runIDs, runID)
		}
	}
	return runIDs, err
}
