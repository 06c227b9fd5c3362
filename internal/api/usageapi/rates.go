package usageapi

import (
	"slices"
	"time"

	"berth/internal/platform/accounting"
	"berth/internal/pod"
)

// Rates is the resource usage between two samples, and the output of `berth top --json`.
type Rates struct {
	Time            time.Time  `json:"time"`
	IntervalSeconds float64    `json:"intervalSeconds"`
	Host            Host       `json:"host"`
	Total           Usage      `json:"total"`
	Pods            []PodRates `json:"pods"`
	Warnings        []string   `json:"warnings"`
}

// PodRates is the usage of one run of a pod.
type PodRates struct {
	Name        pod.Name `json:"name"`
	Application pod.Name `json:"application,omitempty"`
	RunNumber   int      `json:"run"`
	HostNetwork bool     `json:"hostNetwork"`
	Usage
	Containers []ContainerRates `json:"containers"`
}

// ContainerRates is the usage of one container. Its network figures are those of its pod, whose containers share one interface.
type ContainerRates struct {
	Name    string `json:"name"`
	Running bool   `json:"running"`
	Usage
	CPULimitCores    float64 `json:"cpuLimitCores,omitempty"`
	MemoryLimitBytes int64   `json:"memoryLimitBytes,omitempty"`
	// ThrottledRatio is the fraction of the interval's scheduler periods in which the container reached its CPU limit.
	ThrottledRatio float64 `json:"throttledRatio"`
}

// Usage holds the figures that can be summed.
type Usage struct {
	CPUCores     float64 `json:"cpuCores"`
	MemoryBytes  int64   `json:"memoryBytes"`
	PIDCount     int64   `json:"pids"`
	OOMKillCount int64   `json:"oomKills"`
	// Network is nil on the host's network.
	Network *Throughput `json:"network"`
	Disk    Throughput  `json:"disk"`
}

// Throughput holds the totals and the rates of a disk or a network.
type Throughput struct {
	ReadBytes           int64 `json:"readBytes"`
	WriteBytes          int64 `json:"writeBytes"`
	ReadBytesPerSecond  int64 `json:"readBytesPerSecond"`
	WriteBytesPerSecond int64 `json:"writeBytesPerSecond"`
}

func (t Throughput) addThroughput(other Throughput) Throughput {
	return Throughput{
		ReadBytes: t.ReadBytes + other.ReadBytes, ReadBytesPerSecond: t.ReadBytesPerSecond + other.ReadBytesPerSecond,
		WriteBytes: t.WriteBytes + other.WriteBytes, WriteBytesPerSecond: t.WriteBytesPerSecond + other.WriteBytesPerSecond,
	}
}

func (u *Usage) addUsage(other Usage) {
	u.CPUCores += other.CPUCores
	u.MemoryBytes += other.MemoryBytes
	u.PIDCount += other.PIDCount
	u.OOMKillCount += other.OOMKillCount
	u.Disk = u.Disk.addThroughput(other.Disk)
	if u.Network == nil {
		u.Network = other.Network
	} else if other.Network != nil {
		u.Network = new(u.Network.addThroughput(*other.Network))
	}
}

// ComputeRates returns the usage between previous and current. A process that started in between counts from zero.
func ComputeRates(previous, current Sample) Rates {
	rates := Rates{
		Time: current.Time, IntervalSeconds: current.ReadAt.Sub(previous.ReadAt).Seconds(), Host: current.Host,
		Pods: []PodRates{}, Warnings: append([]string{}, current.Warnings...),
	}
	previousRuns := make(map[pod.RunID]RunSample, len(previous.Runs))
	for _, run := range previous.Runs {
		previousRuns[run.RunID] = run
	}
	for _, run := range current.Runs {
		previousRun, existed := previousRuns[run.RunID]
		if !existed {
			previousRun = RunSample{ReadAt: previous.ReadAt, Network: &accounting.Transfer{}}
		}
		podRates := computePodRates(previousRun, run)
		rates.Total.addUsage(podRates.Usage)
		rates.Pods = append(rates.Pods, podRates)
	}
	return rates
}

func computePodRates(previous, current RunSample) PodRates {
	elapsed := current.ReadAt.Sub(previous.ReadAt)
	rates := PodRates{
		Name: current.RunID.Pod, Application: current.Application, RunNumber: current.RunID.RunNumber, HostNetwork: current.HostNetwork,
	}
	if current.Network != nil {
		// The interface outlives a container, so its counters do not start at zero when the run has a process again.
		baseline := current.Network
		if previous.Network != nil {
			baseline = previous.Network
		}
		rates.Network = new(computeThroughput(*baseline, *current.Network, elapsed))
	}
	for _, task := range current.Tasks {
		index := slices.IndexFunc(rates.Containers, func(container ContainerRates) bool { return container.Name == task.Container })
		if index < 0 {
			index = len(rates.Containers)
			rates.Containers = append(rates.Containers, ContainerRates{
				Name: task.Container, Network: rates.Network, CPULimitCores: task.CPULimitCores, MemoryLimitBytes: task.MemoryLimitBytes,
			})
		}
		baseline := previous.findCounters(task.AttemptID)
		usage := Usage{
			CPUCores: computeRatio(task.CPUTime-baseline.CPUTime, elapsed), Disk: computeThroughput(baseline.Disk, task.Disk, elapsed),
			MemoryBytes: task.MemoryBytes, PIDCount: task.PIDCount, OOMKillCount: task.OOMKillCount,
		}
		throttledRatio := computeRatio(task.ThrottledPeriodCount-baseline.ThrottledPeriodCount, task.PeriodCount-baseline.PeriodCount)
		container := &rates.Containers[index]
		container.addUsage(usage)
		container.Running = container.Running || task.IsRunning()
		container.ThrottledRatio = max(container.ThrottledRatio, min(throttledRatio, 1))
		rates.addUsage(usage)
	}
	return rates
}

// findCounters returns the counters of attemptID, or zero if r does not have that attempt.
func (r RunSample) findCounters(attemptID string) accounting.Counters {
	for _, task := range r.Tasks {
		if task.AttemptID == attemptID {
			return task.Counters
		}
	}
	return accounting.Counters{}
}

func computeThroughput(previous, current accounting.Transfer, elapsed time.Duration) Throughput {
	increase := current.ComputeIncrease(previous)
	computeRate := func(byteCount int64) int64 { return int64(computeRatio(float64(byteCount), elapsed.Seconds())) }
	return Throughput{
		ReadBytes: current.ReadBytes, ReadBytesPerSecond: computeRate(increase.ReadBytes),
		WriteBytes: current.WrittenBytes, WriteBytesPerSecond: computeRate(increase.WrittenBytes),
	}
}

// computeRatio returns numerator divided by denominator, or 0 unless both are positive.
func computeRatio[T ~int64 | ~float64](numerator, denominator T) float64 {
	if numerator <= 0 || denominator <= 0 {
		return 0
	}
	return float64(numerator) / float64(denominator)
}
