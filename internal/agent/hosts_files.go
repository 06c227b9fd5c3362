package agent

import (
	"path/filepath"

	"berth/internal/pod"
	"berth/internal/reconciler/launcher"
	"berth/internal/state/layout"
)

// listHostsFiles returns the file that the containers of run share as /etc/hosts, and the copy that the supervisor has made for
// each konlet container.
func listHostsFiles(paths layout.Layout, bootID string, run pod.RunID) []string {
	const fileName = "hosts"
	copies, _ := filepath.Glob(filepath.Join(paths.SupervisorRunsDir(bootID), run.String(), "*", fileName)) // The pattern is valid.
	return append([]string{filepath.Join(launcher.GetBundleDir(paths, run), fileName)}, copies...)
}
