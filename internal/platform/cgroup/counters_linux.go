package cgroup

import (
	"strings"
	"time"

	"berth/internal/platform/accounting"
)

// ReadCounters returns the resource usage of the group and its descendants. It fails only if the CPU time cannot be read; the
// counters of any other missing controller are zero. On cgroup v1, Disk decreases when a process exits whose parent is in
// another group.
//
// It does not use cgroups.Manager.Stats, which reads about five times as many files.
func (g *Group) ReadCounters() (accounting.Counters, error) {
	if IsUnified() {
		return readV2Counters(g.manager.Path(""))
	}
	return readV1Counters(g.manager.GetPaths())
}

// readOptionalFile returns the content of the file name in dir, or "" if its controller is not available.
func readOptionalFile(dir, name string) string {
	if dir == "" {
		return ""
	}
	text, _ := accounting.ReadKernelFile(dir + "/" + name)
	return text
}

func readV2Counters(dir string) (accounting.Counters, error) {
	memoryBytes := accounting.ParseCount(readOptionalFile(dir, "memory.current"))
	counters := accounting.Counters{
		MemoryBytes:  max(memoryBytes-accounting.FindCount(readOptionalFile(dir, "memory.stat"), "inactive_file"), 0),
		PIDCount:     accounting.ParseCount(readOptionalFile(dir, "pids.current")),
		OOMKillCount: accounting.FindCount(readOptionalFile(dir, "memory.events"), "oom_kill"),
		Disk:         parseIOStat(readOptionalFile(dir, "io.stat")),
	}
	// This file is read last, so that a group that is removed during the call yields an error and not zeros.
	cpuStat, err := accounting.ReadKernelFile(dir + "/cpu.stat")
	counters.CPUTime = time.Duration(accounting.FindCount(cpuStat, "usage_usec")) * time.Microsecond
	counters.PeriodCount = accounting.FindCount(cpuStat, "nr_periods")
	counters.ThrottledPeriodCount = accounting.FindCount(cpuStat, "nr_throttled")
	counters.ThrottledTime = time.Duration(accounting.FindCount(cpuStat, "throttled_usec")) * time.Microsecond
	return counters, err
}

// parseIOStat sums the devices in io.stat, whose lines are "MAJOR:MINOR KEY=VALUE...".
func parseIOStat(text string) (total accounting.Transfer) {
	for field := range strings.FieldsSeq(text) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "rbytes":
			total.ReadBytes += accounting.ParseCount(value)
		case "wbytes":
			total.WrittenBytes += accounting.ParseCount(value)
		}
	}
	return total
}

// readV1Counters reads the directories in dirs, which is keyed by controller.
func readV1Counters(dirs map[string]string) (accounting.Counters, error) {
	memoryBytes := accounting.ParseCount(readOptionalFile(dirs["memory"], "memory.usage_in_bytes"))
	cpuStat := readOptionalFile(dirs["cpu"], "cpu.stat")
	counters := accounting.Counters{
		MemoryBytes:          max(memoryBytes-accounting.FindCount(readOptionalFile(dirs["memory"], "memory.stat"), "total_inactive_file"), 0),
		PIDCount:             accounting.ParseCount(readOptionalFile(dirs["pids"], "pids.current")),
		OOMKillCount:         accounting.FindCount(readOptionalFile(dirs["memory"], "memory.oom_control"), "oom_kill"),
		PeriodCount:          accounting.FindCount(cpuStat, "nr_periods"),
		ThrottledPeriodCount: accounting.FindCount(cpuStat, "nr_throttled"),
		ThrottledTime:        time.Duration(accounting.FindCount(cpuStat, "throttled_time")),
	}
	// The blkio controller misses buffered writes, and on recent kernels it counts nothing on a disk that has no throttling rule.
	for pid := range strings.FieldsSeq(readOptionalFile(dirs["cpuacct"], "cgroup.procs")) {
		counters.Disk = counters.Disk.Add(accounting.ReadProcessDisk(accounting.ParseCount(pid)))
	}
	cpuUsage, err := accounting.ReadKernelFile(dirs["cpuacct"] + "/cpuacct.usage")
	counters.CPUTime = time.Duration(accounting.ParseCount(cpuUsage))
	return counters, err
}
