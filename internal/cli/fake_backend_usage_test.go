package cli

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"berth/internal/api/usageapi"
	"berth/internal/pod"
)

// fakeUsage is the data for `berth top` and `berth df`.
type fakeUsage struct {
	// Sample has the increase of each cumulative counter per request. Consecutive requests are one second apart.
	Sample       usageapi.Sample
	Disk         usageapi.DiskReport
	requestCount int64
}

// setUsage implements "set-usage FILE". The agent must be running.
func (f *fixture) setUsage(ts *testscript.TestScript, args []string) {
	var usage fakeUsage
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[0])), &usage))
	f.backend.mu.Lock()
	defer f.backend.mu.Unlock()
	f.backend.usage = usage
}

func (b *fakeBackend) checkUsageTarget(name pod.Name) error {
	if _, found := b.Report().FindPod(name); name != "" && !found {
		return pod.ErrNotFound
	}
	return nil
}

func (b *fakeBackend) SampleUsage(_ context.Context, name pod.Name) (usageapi.Sample, error) {
	err := b.checkUsageTarget(name)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.usage.requestCount++
	factor := b.usage.requestCount
	sample := b.usage.Sample
	sample.ReadAt = time.Unix(factor, 0)
	sample.Runs = slices.DeleteFunc(slices.Clone(sample.Runs), func(run usageapi.RunSample) bool {
		return name != "" && run.RunID.Pod != name
	})
	for i := range sample.Runs {
		run := &sample.Runs[i]
		run.ReadAt = sample.ReadAt
		if run.Network != nil {
			run.Network = new(*run.Network)
			run.Network.ReadBytes *= factor
			run.Network.WrittenBytes *= factor
		}
		run.Tasks = slices.Clone(run.Tasks)
		for j := range run.Tasks {
			task := &run.Tasks[j]
			task.CPUTime *= time.Duration(factor)
			task.PeriodCount *= factor
			task.ThrottledPeriodCount *= factor
			task.Disk.ReadBytes *= factor
			task.Disk.WrittenBytes *= factor
		}
	}
	return sample, err
}

func (b *fakeBackend) MeasureDisk(_ context.Context, name pod.Name) (usageapi.DiskReport, error) {
	err := b.checkUsageTarget(name)
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usage.Disk, err
}
