package supervisorapi

import (
	"path/filepath"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/state/layout"
)

// FindProcessFile returns the index in command.Argv of the OCI process file, if command is a result of MethodBuildExecCommand for a
// container. That has the form RUNTIME --root DIR exec --process FILE [--tty] ATTEMPT.
func FindProcessFile(command process.Command) (index int, found bool) {
	index = 5
	argv := command.Argv
	return index, len(argv) > index && argv[1] == "--root" && argv[3] == "exec" && argv[4] == "--process"
}

// ReadRunSpec returns the spec that the supervisor has stored for a run of the boot bootID.
func ReadRunSpec(paths layout.Layout, bootID string, runID pod.RunID) (RunSpec, error) {
	return fsutil.ReadJSONWithBackup[RunSpec](filepath.Join(paths.SupervisorRunsDir(bootID), runID.String(), "spec.json"))
}
