package metrics

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/usageapi"
	"berth/internal/platform/accounting"
	"berth/internal/pod"
	"berth/test/testutil"
)

type fakeUsage struct {
	walkDuration time.Duration
	walkCount    atomic.Int64
}

func (*fakeUsage) ReadFilesystem() (usageapi.Filesystem, error) {
	return usageapi.Filesystem{SizeBytes: 100, FreeBytes: 40}, nil
}

func (*fakeUsage) SampleUsage(context.Context, pod.Name) (usageapi.Sample, error) {
	return usageapi.Sample{Runs: []usageapi.RunSample{
		{RunID: pod.RunID{Pod: "web", RunNumber: 1}, Tasks: []usageapi.TaskSample{{Container: "app", OOMKillCount: 3}}},
		{RunID: pod.RunID{Pod: "web", RunNumber: 2}, Network: &accounting.Transfer{ReadBytes: 5}, Tasks: []usageapi.TaskSample{{
			Container: "app", AttemptID: "a", CPUTime: 1500 * time.Millisecond, MemoryBytes: 64, CPULimitCores: 0.5, ThrottledPeriodCount: 9,
		}}},
		{RunID: pod.RunID{Pod: "shop-p2", RunNumber: 1}, Application: "shop", Tasks: []usageapi.TaskSample{
			{Container: "app", Task: "app.one", AttemptID: "b", PIDCount: 1}, {Container: "app", Task: "app.two", AttemptID: "c", PIDCount: 2},
		}},
	}}, nil
}

func (u *fakeUsage) MeasureDisk(context.Context, pod.Name) (usageapi.DiskReport, error) {
	u.walkCount.Add(1)
	time.Sleep(u.walkDuration)
	layer := usageapi.ItemUsage{Kind: usageapi.KindWritableLayer, Name: "web/app", Owners: []pod.Name{"web"}, Bytes: 10}
	return usageapi.DiskReport{
		Kinds: []usageapi.KindUsage{{Kind: usageapi.KindImage, Bytes: 30, ReclaimableBytes: 7}}, Items: []usageapi.ItemUsage{layer, layer},
	}, nil
}

// newUsageFixture must be called in a synctest bubble.
func newUsageFixture(t *testing.T, source *fakeUsage) *fixture {
	f := newFixture(true)
	f.AddUsage(source)
	go func() { _ = f.disk.serveWalks(t.Context()) }()
	return f
}

func TestScrape_Usage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := newUsageFixture(t, &fakeUsage{}).scrapeMetrics(t)
		testutil.AssertContains(t, text,
			`berth_container_oom_kills_total{container="app",pod="web",run="1"} 3`,
			`berth_container_oom_kills_total{container="app",pod="web",run="2"} 0`,
			`berth_container_cpu_seconds_total{container="app",pod="web",run="2"} 1.5`,
			`berth_container_cpu_throttled_periods_total{container="app",pod="web",run="2"} 9`,
			`berth_container_memory_bytes{container="app",pod="web",run="2"} 64`,
			`berth_pod_network_receive_bytes_total{pod="web",run="2"} 5`,
			`berth_container_pids{application="shop",container="app",pod="shop-p2",run="1",task="app.two"} 2`,
			`berth_filesystem_free_bytes 40`, `berth_disk_used_bytes{kind="image"} 30`, `berth_disk_reclaimable_bytes{kind="image"} 7`,
			`berth_disk_item_bytes{kind="layer",name="web/app",owner="web"} 20`,
		)
		testutil.AssertEqual(t, "has a stopped container's memory", strings.Contains(text, `bytes{container="app",pod="web",run="1"}`), false)
	})
}

func TestScrape_WalksOnlyOnDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &fakeUsage{walkDuration: time.Minute}
		f := newUsageFixture(t, source)
		time.Sleep(time.Hour)
		testutil.AssertEqual(t, "walks before the first scrape", source.walkCount.Load(), 0)
		testutil.AssertEqual(t, "a scrape waits for a slow walk", strings.Contains(f.scrapeMetrics(t), "berth_disk_used_bytes"), false)
		for range 9 {
			time.Sleep(10 * time.Minute)
			testutil.AssertContains(t, f.scrapeMetrics(t), "berth_disk_used_bytes")
		}
		time.Sleep(24 * time.Hour)
		testutil.AssertEqual(t, "walks after scrapes within the pause", source.walkCount.Load(), 1)
		f.scrapeMetrics(t)
		time.Sleep(time.Hour)
		testutil.AssertEqual(t, "walks after a later scrape", source.walkCount.Load(), 2)
	})
}
