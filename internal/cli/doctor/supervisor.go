package doctor

import (
	"context"

	"berth/internal/api/supervisorapi"
	"berth/internal/state/layout"
)

// checkSupervisor returns a result only for a supervisor that does not respond. Call it only if the agent is running, which has
// then created the directories.
func (o Options) checkSupervisor(ctx context.Context) []Result {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	paths, err := layout.Attach(o.StateDir)
	if err == nil {
		err = supervisorapi.CheckSupervisor(ctx, paths)
	}
	if err == nil {
		return nil
	}
	return []Result{newErrorResult("supervisor", err.Error()+"; no container is restarted, and no output is stored",
		"The agent replaces it within a minute, and pods keep running.\nIf this persists, look for a disk or mount that hangs.")}
}
