// Package accounting defines the kernel's resource counters for a group of processes, and reads those that are in /proc.
package accounting

import "time"

// Counters is the resource usage of a cgroup or a job object. A counter that the host does not provide is zero.
type Counters struct {
	// MemoryBytes is the working set on Linux, which excludes the inactive page cache, and the committed memory on Windows.
	MemoryBytes int64 `json:"memoryBytes,omitempty"`
	// PIDCount is the number of processes and threads on Linux, and the number of processes on Windows.
	PIDCount int64 `json:"pids,omitempty"`

	// The remaining fields are cumulative.
	CPUTime time.Duration `json:"cpuTime,omitempty"`
	// PeriodCount is the number of scheduler periods in which a group with a CPU limit was runnable.
	PeriodCount          int64         `json:"periods,omitempty"`
	ThrottledPeriodCount int64         `json:"throttledPeriods,omitempty"`
	ThrottledTime        time.Duration `json:"throttledTime,omitempty"`
	OOMKillCount         int64         `json:"oomKills,omitempty"`
	Disk                 Transfer      `json:"disk,omitzero"`
}

// Transfer counts the bytes that were read from and written to a disk or a network.
type Transfer struct {
	ReadBytes    int64 `json:"read"`
	WrittenBytes int64 `json:"written"`
}

// Add returns the sum of t and other.
func (t Transfer) Add(other Transfer) Transfer {
	return Transfer{ReadBytes: t.ReadBytes + other.ReadBytes, WrittenBytes: t.WrittenBytes + other.WrittenBytes}
}

// ComputeIncrease returns the increase of each counter since previous. That of a counter that has decreased is zero.
func (t Transfer) ComputeIncrease(previous Transfer) Transfer {
	return Transfer{ReadBytes: max(t.ReadBytes-previous.ReadBytes, 0), WrittenBytes: max(t.WrittenBytes-previous.WrittenBytes, 0)}
}
