package usageapi

import (
	"testing"
	"time"

	"berth/internal/platform/accounting"
	"berth/internal/pod"
	"berth/test/testutil"
)

func newSample(seconds int64, network *accounting.Transfer, tasks ...TaskSample) Sample {
	readAt := time.Unix(seconds, 0)
	run := RunSample{RunID: pod.RunID{Pod: "web", RunNumber: 1}, ReadAt: readAt, Network: network, Tasks: tasks}
	return Sample{ReadAt: readAt, Runs: []RunSample{run}}
}

func newTask(container, attemptID string, cpuSeconds int) TaskSample {
	return TaskSample{Container: container, AttemptID: attemptID, CPUTime: time.Duration(cpuSeconds) * time.Second, MemoryBytes: 100}
}

func TestComputeRates_SumsTasksAndCountsTheNetworkOnce(t *testing.T) {
	previous := newSample(10, &accounting.Transfer{ReadBytes: 100}, newTask("app", "a", 5), newTask("app", "b", 5), newTask("proxy", "c", 5))
	current := newSample(12, &accounting.Transfer{ReadBytes: 300}, newTask("app", "a", 6), newTask("app", "b", 7), newTask("proxy", "c", 5))
	current.Runs[0].Tasks[0].PeriodCount = 20
	current.Runs[0].Tasks[0].ThrottledPeriodCount = 5
	current.Runs[0].Tasks[2].Disk.WrittenBytes = 50
	network := &Throughput{ReadBytes: 300, ReadBytesPerSecond: 100}
	disk := Throughput{WriteBytes: 50, WriteBytesPerSecond: 25}
	rates := ComputeRates(previous, current)
	testutil.AssertDeepEqual(t, rates.Pods[0].Containers, []ContainerRates{
		{Name: "app", Running: true, CPUCores: 1.5, MemoryBytes: 200, Network: network, ThrottledRatio: 0.25},
		{Name: "proxy", Running: true, MemoryBytes: 100, Network: network, Disk: disk},
	})
	testutil.AssertDeepEqual(t, rates.Total, Usage{CPUCores: 1.5, MemoryBytes: 300, Network: network, Disk: disk})
}

func TestComputeRates_ProcessChanges(t *testing.T) {
	traffic := &accounting.Transfer{ReadBytes: 1000}
	current := newSample(12, traffic, newTask("app", "second", 1))
	for name, test := range map[string]struct {
		previous               Sample
		expectedCores          float64
		expectedBytesPerSecond int64
	}{
		"restarted container": {previous: newSample(10, traffic, newTask("app", "first", 500)), expectedCores: 0.5},
		"end of a backoff":    {previous: newSample(10, nil, TaskSample{Container: "app"}), expectedCores: 0.5},
		"new run":             {previous: Sample{ReadAt: time.Unix(10, 0)}, expectedCores: 0.5, expectedBytesPerSecond: 500},
		"decreased counters":  {previous: newSample(10, &accounting.Transfer{ReadBytes: 2000}, newTask("app", "second", 2))},
		"no elapsed time":     {previous: newSample(12, &accounting.Transfer{}, newTask("app", "second", 0))},
	} {
		total := ComputeRates(test.previous, current).Total
		testutil.AssertEqual(t, name+": cores", total.CPUCores, test.expectedCores)
		testutil.AssertEqual(t, name+": received bytes per second", total.Network.ReadBytesPerSecond, test.expectedBytesPerSecond)
	}
}
