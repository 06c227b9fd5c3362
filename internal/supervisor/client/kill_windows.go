package client

import (
	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
)

// killSupervisor kills the supervisor, and reports whether there was one.
func killSupervisor(paths layout.Layout, _ string) bool {
	supervisor, err := fsutil.ReadJSON[process.ID](supervisorapi.GetProcessIDFile(paths))
	return err == nil && supervisor.Kill() == nil
}
