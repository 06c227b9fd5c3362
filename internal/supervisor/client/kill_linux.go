package client

import (
	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
)

// killSupervisor kills the supervisor, and reports whether there was one. It identifies the process by its command line, which
// also works for an earlier release, and for a supervisor that has no socket.
func killSupervisor(paths layout.Layout, bootID string) bool {
	supervisors := process.FindByArguments(supervisorapi.BuildCommandLine("", paths, bootID)[1:])
	for _, supervisor := range supervisors {
		if waitStatuses := process.ListUnreapedChildren(supervisor); len(waitStatuses) > 0 {
			_ = fsutil.ReplaceJSON(supervisorapi.GetUnreapedExitsFile(paths), waitStatuses) // otherwise the exit codes are lost
		}
	}
	for _, supervisor := range supervisors {
		supervisor.Kill()
	}
	if group, err := cgroup.Load(supervisorapi.GetSupervisorCgroup(paths)); err == nil {
		_ = group.Thaw() // the group does not exist under systemd or without root
	}
	return len(supervisors) > 0
}
