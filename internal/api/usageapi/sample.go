// Package usageapi defines what the agent reports about the use of CPU, memory, network and disk. The JSON forms of Rates and
// DiskReport are public interfaces; see docs/reference/usage.md.
package usageapi

import (
	"time"

	"berth/internal/platform/accounting"
	"berth/internal/pod"
)

// Sample holds the kernel's counters at one time. ComputeRates derives rates from two samples.
type Sample struct {
	// Time is on the wall clock, and ReadAt is on the steady clock.
	Time     time.Time   `json:"time"`
	ReadAt   time.Time   `json:"readAt"`
	Host     Host        `json:"host"`
	Runs     []RunSample `json:"runs"`
	Warnings []string    `json:"warnings,omitempty"`
}

// Host is the capacity of the VM.
type Host struct {
	CPUCount             int   `json:"cpuCores"`
	MemoryBytes          int64 `json:"memoryBytes"`
	AvailableMemoryBytes int64 `json:"availableMemoryBytes"`
}

// RunSample holds the counters of one run. A pod has two runs during an overlapping update.
type RunSample struct {
	RunID       pod.RunID `json:"run"`
	Application pod.Name  `json:"application,omitempty"`
	// ReadAt is on the steady clock.
	ReadAt      time.Time `json:"readAt"`
	HostNetwork bool      `json:"hostNetwork,omitempty"`
	// Network is nil for a run that is on the host's network or has no process.
	Network *accounting.Transfer `json:"network,omitempty"`
	Tasks   []TaskSample         `json:"tasks"`
}

// TaskSample holds the counters of the current attempt of a task. OOMKillCount also covers the earlier attempts, and is the
// only counter of a task that has no process.
type TaskSample struct {
	accounting.Counters
	Container string `json:"container"`
	// Task is empty if the task has the name of its container.
	Task string `json:"task,omitempty"`
	// AttemptID is empty if the task has no process.
	AttemptID string `json:"attempt,omitempty"`
	// A limit of zero means no limit.
	CPULimitCores    float64 `json:"cpuLimit,omitempty"`
	MemoryLimitBytes int64   `json:"memoryLimit,omitempty"`
}

// IsRunning reports whether the task has a process.
func (t *TaskSample) IsRunning() bool { return t.AttemptID != "" }
