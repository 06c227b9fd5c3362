package metrics

import (
	"context"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"berth/internal/api/control"
	"berth/internal/api/usageapi"
)

// UsageSource provides the figures of `berth top` and `berth df`.
type UsageSource interface {
	control.UsageBackend
	ReadFilesystem() (usageapi.Filesystem, error)
}

// usageCollector reads the containers' counters at each scrape, and reports the cached disk usage. It is an unchecked collector.
type usageCollector struct {
	source UsageSource
	disk   *diskCache
}

// AddUsage adds the metrics of source, unless the module is disabled. Call it before the setup.
func (m *Module) AddUsage(source UsageSource) {
	if m.registry != nil {
		m.disk = newDiskCache(source)
		m.registry.MustRegister(usageCollector{source: source, disk: m.disk})
	}
}

func (usageCollector) Describe(chan<- *prometheus.Desc) {}

func (c usageCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), collectTimeout)
	defer cancel()
	all := sampleWriter{out: out}
	// An error means that the supervisor did not respond in time. The source counts its other failures itself.
	sample, _ := c.source.SampleUsage(ctx, "")
	for _, run := range sample.Runs {
		collectRun(all, run)
	}
	if filesystem, err := c.source.ReadFilesystem(); err == nil {
		collectFilesystem(all, filesystem)
	}
	if report := c.disk.getReport(ctx); report != nil {
		collectDisk(all, report)
	}
}

func collectRun(all sampleWriter, run usageapi.RunSample) {
	s := all.withLabel("pod", string(run.RunID.Pod)).withLabel("run", strconv.Itoa(run.RunID.RunNumber))
	s = s.withOptionalLabel("application", string(run.Application))
	if run.Network != nil {
		s.writeCounter("pod_network_receive_bytes_total", "Bytes that the pod has received.", float64(run.Network.ReadBytes))
		s.writeCounter("pod_network_transmit_bytes_total", "Bytes that the pod has sent.", float64(run.Network.WrittenBytes))
	}
	for _, task := range run.Tasks {
		collectTask(s.withLabel("container", task.Container).withOptionalLabel("task", task.Task), task)
	}
}

func collectTask(s sampleWriter, task usageapi.TaskSample) {
	s.writeCounter("container_oom_kills_total", "Processes of the current run that were OOM-killed.", float64(task.OOMKillCount))
	if task.MemoryLimitBytes > 0 {
		s.writeGauge("container_memory_limit_bytes", "The memory limit.", float64(task.MemoryLimitBytes))
	}
	if task.CPULimitCores > 0 {
		s.writeGauge("container_cpu_limit_cores", "The CPU limit.", task.CPULimitCores)
	}
	if !task.IsRunning() {
		return
	}
	s.writeCounter("container_cpu_seconds_total", "CPU time in user and kernel mode.", task.CPUTime.Seconds())
	s.writeGauge("container_memory_bytes", "The working set, or on Windows the committed memory.", float64(task.MemoryBytes))
	s.writeGauge("container_pids", "Processes and threads, or on Windows processes.", float64(task.PIDCount))
	s.writeCounter("container_disk_read_bytes_total", "Bytes read from disks.", float64(task.Disk.ReadBytes))
	s.writeCounter("container_disk_write_bytes_total", "Bytes written to disks.", float64(task.Disk.WrittenBytes))
	if task.CPULimitCores > 0 {
		s.writeCounter("container_cpu_periods_total", "Scheduler periods in which the container was runnable.", float64(task.PeriodCount))
		s.writeCounter("container_cpu_throttled_periods_total", "Periods in which it reached its limit.", float64(task.ThrottledPeriodCount))
		s.writeCounter("container_cpu_throttled_seconds_total", "Time for which it was throttled.", task.ThrottledTime.Seconds())
	}
}

func collectFilesystem(s sampleWriter, filesystem usageapi.Filesystem) {
	s.writeGauge("filesystem_size_bytes", "The size of the state directory's filesystem.", float64(filesystem.SizeBytes))
	s.writeGauge("filesystem_free_bytes", "Its free space, without that reserved for root.", float64(filesystem.FreeBytes))
	if filesystem.InodeCount > 0 {
		s.writeGauge("filesystem_inodes", "The inodes of the state directory's filesystem.", float64(filesystem.InodeCount))
		s.writeGauge("filesystem_free_inodes", "Its free inodes.", float64(filesystem.FreeInodeCount))
	}
}

func collectDisk(all sampleWriter, report *usageapi.DiskReport) {
	all.writeGauge("disk_measurement_time_seconds", "When the disk usage was measured, in Unix time.", float64(report.Time.UnixMilli())/1000)
	for _, total := range report.Kinds {
		s := all.withLabel("kind", string(total.Kind))
		s.writeGauge("disk_used_bytes", "Space in the state directory. Shared layers count once.", float64(total.Bytes))
		s.writeGauge("disk_reclaimable_bytes", "Space that berth prune --volumes would free.", float64(total.ReclaimableBytes))
	}
	// Two runs of a pod have items of the same name, and a duplicate series would fail the scrape.
	type seriesKey struct{ kind, name, owner string }
	bytesBySeries := map[seriesKey]int64{}
	for _, item := range report.Items {
		key := seriesKey{kind: string(item.Kind), name: strings.ToValidUTF8(item.Name, "?")}
		if len(item.Owners) == 1 {
			key.owner = strings.ToValidUTF8(string(item.Owners[0]), "?")
		}
		bytesBySeries[key] += item.Bytes
	}
	for key, itemBytes := range bytesBySeries {
		s := all.withLabel("kind", key.kind).withLabel("name", key.name).withOptionalLabel("owner", key.owner)
		s.writeGauge("disk_item_bytes", "The size of one image, volume, writable layer or log.", float64(itemBytes))
	}
}

// withOptionalLabel is withLabel, except that it omits a label whose value is empty.
func (s sampleWriter) withOptionalLabel(label, value string) sampleWriter {
	if value == "" {
		return s
	}
	return s.withLabel(label, value)
}
