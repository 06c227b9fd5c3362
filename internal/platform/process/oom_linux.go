package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync"

	"berth/internal/platform/cgroup"
)

// protectedOOMScore is the oom_score_adj of Berth's own processes. It is below that of any pod, and is the kubelet's.
const protectedOOMScore = -999

// ownOOMScore serializes the changes of this process's oom_score_adj. It is package state because all threads share the value.
var ownOOMScore struct {
	sync.Mutex
	// forkCount is the number of active WithoutOOMProtection calls. previous is the value to restore after the last one.
	forkCount int
	previous  int
}

// ProtectFromOOMKiller makes the OOM killer choose this process last. Without CAP_SYS_RESOURCE that is not permitted, and it
// only resets a higher score that this process has inherited. Start other people's programs inside WithoutOOMProtection.
func ProtectFromOOMKiller() {
	ownOOMScore.Lock()
	defer ownOOMScore.Unlock()
	if writeOOMScore(os.Getpid(), protectedOOMScore) != nil && readOOMScore(os.Getpid()) > 0 {
		_ = writeOOMScore(os.Getpid(), 0) // fails if a privileged ancestor has set the score
	}
}

// WithoutOOMProtection calls fork while the oom_score_adj of this process is at least 0, so that a child inherits no protection.
// Resetting the child's score afterwards would miss the processes that the child has started by then.
func WithoutOOMProtection(fork func() error) error {
	suspendOOMProtection()
	defer resumeOOMProtection()
	return fork()
}

func suspendOOMProtection() {
	ownOOMScore.Lock()
	defer ownOOMScore.Unlock()
	ownOOMScore.forkCount++
	if ownOOMScore.forkCount > 1 {
		return
	}
	ownOOMScore.previous = readOOMScore(os.Getpid())
	if ownOOMScore.previous < 0 {
		_ = writeOOMScore(os.Getpid(), 0) // raising the score needs no privilege
	}
}

func resumeOOMProtection() {
	ownOOMScore.Lock()
	defer ownOOMScore.Unlock()
	ownOOMScore.forkCount--
	if ownOOMScore.forkCount == 0 && ownOOMScore.previous < 0 {
		_ = writeOOMScore(os.Getpid(), ownOOMScore.previous) // this process has had that score before
	}
}

// applyOOMScore sets the oom_score_adj of a new child, and of the processes that the child has already started in group, which
// may be nil. A negative score needs CAP_SYS_RESOURCE, and has no effect without it.
func applyOOMScore(child ID, group *cgroup.Group, score int) {
	inherited := readOOMScore(child.PID)
	if score == 0 || score == inherited || writeOOMScore(child.PID, score) != nil || group == nil {
		return
	}
	for _, pid := range group.ListPIDs() {
		if stat, err := readProcStat(pid); err == nil && stat.sessionID == child.PID && readOOMScore(pid) == inherited {
			_ = writeOOMScore(pid, score) // the process may have exited
		}
	}
}

func formatOOMScorePath(pid int) string { return fmt.Sprintf("/proc/%d/oom_score_adj", pid) }

// readOOMScore returns 0 if the process has exited.
func readOOMScore(pid int) int {
	text, _ := os.ReadFile(formatOOMScorePath(pid))
	score, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
	return score
}

func writeOOMScore(pid, score int) error {
	return os.WriteFile(formatOOMScorePath(pid), []byte(strconv.Itoa(score)), 0)
}
