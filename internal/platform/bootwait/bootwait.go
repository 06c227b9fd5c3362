// Package bootwait delays a launch until the VM's filesystems are mounted and its startup script has exited.
//
// The wait has no timeout, because launching anyway could start a database on an empty directory. The reason for the wait
// is always reported. On a host without systemd there is no wait.
package bootwait

import (
	"os"
	"path/filepath"
	"strings"
)

const (
	startupScriptUnit = "google-startup-scripts.service"
	cloudInitUnit     = "cloud-final.service"
)

// Waiter tracks the progress of one boot in marker files that all processes share. It is safe for concurrent use.
type Waiter struct{ runDir string }

// The names of the marker files in runDir.
const (
	markerScriptSkipped = "boot-script-released"
	markerBootComplete  = "boot-passed"
)

// New returns a Waiter. runDir must be cleared at boot.
func New(runDir string) *Waiter { return &Waiter{runDir} }

// SkipStartupScript disables the wait for the startup script until the next boot. A process for which InStartupScript is
// true calls it before it waits for a pod, to avoid a deadlock. The wait for mounts still applies.
func (w *Waiter) SkipStartupScript() error { return w.writeMarker(markerScriptSkipped) }

// InStartupScript reports whether this process or one of its ancestors is in the cgroup of a startup script. Ancestors
// are included because su and systemd-run move their children to another cgroup.
func InStartupScript() bool {
	for pid := "self"; pid != ""; {
		// If a process's files are unreadable, treat it as having no unit and no parent.
		cgroups, _ := os.ReadFile("/proc/" + pid + "/cgroup")
		if strings.Contains(string(cgroups), "/"+startupScriptUnit) || strings.Contains(string(cgroups), "/"+cloudInitUnit) {
			return true
		}
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		pid, _, _ = strings.Cut(rest, "\n")
	}
	return false
}

func (w *Waiter) writeMarker(name string) error {
	if err := os.MkdirAll(w.runDir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(w.runDir, name), nil, 0o600)
}
