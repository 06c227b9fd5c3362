package process

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxKillPassCount bounds KillTree against a tree that forks faster than it is killed.
const maxKillPassCount = 32

// ListPIDs returns the ID of every process in this PID namespace. With an error, it returns those that it has read.
func ListPIDs() ([]int, error) {
	entries, err := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// readProcessTable returns the state of every process in this PID namespace, by PID.
func readProcessTable() map[int]procStat {
	pids, _ := ListPIDs() // without /proc, no process can be identified
	table := map[int]procStat{}
	for _, pid := range pids {
		if stat, err := readProcStat(pid); err == nil {
			table[pid] = stat
		}
	}
	return table
}

// Kill sends SIGKILL to the process, unless it has exited.
func (id ID) Kill() {
	// Open before checking: if the start time still matches afterwards, the pidfd refers to the right process.
	pidfd, err := unix.PidfdOpen(id.PID, 0)
	if err != nil {
		return
	}
	defer unix.Close(pidfd)
	if current, err := Identify(id.PID); err == nil && current == id {
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) // fails only if the process no longer exists
	}
}

// KillTree sends SIGKILL to leader, which must lead a session, to its descendants, and to every member of their sessions. It
// misses only a process that has both started a new session and lost its parent, as a daemon has.
func KillTree(leader ID) {
	if current, err := Identify(leader.PID); err == nil && current != leader {
		return // the kernel does not reuse a PID while a session has that ID
	}
	sessionIDs := map[int]bool{leader.PID: true}
	killed := map[ID]bool{}
	for range maxKillPassCount {
		previousCount := len(killed)
		for _, member := range selectTreeMembers(readProcessTable(), sessionIDs) {
			member.Kill()
			killed[member] = true
		}
		if len(killed) == previousCount {
			return
		}
	}
}

// selectTreeMembers adds the sessions of all descendants of the members of sessionIDs to it, and returns the members.
func selectTreeMembers(table map[int]procStat, sessionIDs map[int]bool) []ID {
	for previousCount := 0; len(sessionIDs) > previousCount; {
		previousCount = len(sessionIDs)
		for _, stat := range table {
			// Session 0 stands for any session whose leader is outside of this PID namespace.
			if stat.sessionID != 0 && sessionIDs[table[stat.parentPID].sessionID] {
				sessionIDs[stat.sessionID] = true
			}
		}
	}
	var members []ID
	for pid, stat := range table {
		if sessionIDs[stat.sessionID] {
			members = append(members, ID{PID: pid, StartTime: stat.startTime})
		}
	}
	return members
}

// ListUnreapedChildren returns the wait status of each child of parent that has exited and has not been reaped, by PID.
func ListUnreapedChildren(parent ID) map[int]int {
	waitStatuses := map[int]int{}
	for pid, stat := range readProcessTable() {
		if stat.isZombie && stat.parentPID == parent.PID {
			waitStatuses[pid] = int(stat.waitStatus)
		}
	}
	return waitStatuses
}

// FindByArguments returns the processes of this user and this PID namespace whose arguments, after the program's name, begin with args.
func FindByArguments(args []string) []ID {
	ownNamespace, _ := os.Readlink("/proc/self/ns/pid") // empty for every process if the kernel has no PID namespaces
	var found []ID
	for pid, stat := range readProcessTable() {
		dir := fmt.Sprintf("/proc/%d", pid)
		info, err := os.Stat(dir)
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if namespace, _ := os.Readlink(dir + "/ns/pid"); namespace != ownNamespace {
			continue
		}
		commandLine, _ := os.ReadFile(dir + "/cmdline") // empty if the process has exited
		if argv := strings.Split(string(commandLine), "\x00"); len(argv) > len(args) && slices.Equal(argv[1:1+len(args)], args) {
			found = append(found, ID{PID: pid, StartTime: stat.startTime})
		}
	}
	return found
}
