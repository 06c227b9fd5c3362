// Package process starts processes, adopts those that an earlier supervisor started, and collects their exit statuses. It
// identifies a process by PID and start time, so a reused PID is never mistaken for the earlier process.
//
// The supervisor stores ID, Command and User, so their JSON keys must not change.
package process

import (
	"os"
	"time"
)

// KillTimeout is how long to wait for a killed process. One that is blocked on a hung filesystem can survive SIGKILL.
const KillTimeout = 10 * time.Second

// ID identifies one process within a boot.
type ID struct {
	PID int `json:"pid"`
	// StartTime is in clock ticks since boot on Linux, and a FILETIME on Windows.
	StartTime uint64 `json:"born"`
}

// Command describes a process to start.
type Command struct {
	// Argv[0] is the path of the executable.
	Argv []string `json:"argv"`
	Env  []string `json:"env,omitempty"`
	Dir  string   `json:"dir,omitempty"`
	// User is nil to keep the credentials of this process.
	User *User `json:"user,omitempty"`
	// NoNewPrivileges sets PR_SET_NO_NEW_PRIVS, so that setuid programs grant no privileges.
	NoNewPrivileges bool `json:"noNewPrivileges,omitempty"`
	// OOMScoreAdjust is the oom_score_adj of the process on Linux.
	OOMScoreAdjust int `json:"oomScoreAdjust,omitempty"`
	// Files become descriptors 0, 1, 2 and so on. A nil entry, or a missing standard one, is the null device.
	Files []*os.File `json:"-"`
}

// User holds the credentials of a process.
type User struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"`
}

// ExitStatus is the result of a process.
type ExitStatus struct {
	// Code is the exit code, or 128 plus the number of the fatal signal.
	Code int `json:"code"`
	// Signal is the number of the fatal signal, or 0.
	Signal int `json:"signal,omitempty"`
	// Lost is set if the process has exited and its status could not be read.
	Lost bool `json:"lost,omitempty"`
}
