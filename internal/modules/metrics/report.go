package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"berth/internal/pod"
)

// reportCollector converts the status document to samples. It is an unchecked collector, so Describe sends nothing.
type reportCollector func() pod.Report

func (reportCollector) Describe(chan<- *prometheus.Desc) {}

func (c reportCollector) Collect(out chan<- prometheus.Metric) {
	report := c()
	all := sampleWriter{out: out}
	all.withLabel("version", report.Version).writeGauge("build_info", "The agent's version.", 1)
	for _, m := range report.Modules {
		collectModule(all.withLabel("module", m.ID), m)
	}
	for _, status := range report.Pods {
		s := all.withLabel("pod", string(status.Name))
		collectPod(s, status)
		for _, container := range status.Containers {
			collectContainer(s.withLabel("container", container.Name), container)
		}
	}
}

func collectModule(s sampleWriter, m pod.ModuleStatus) {
	s.writeStateSet("module_status", "The result of the module's setup.", "status", m.Status, "succeeded", "failed", "skipped")
	s.writeGauge("module_setup_seconds", "How long the module's setup took.", m.DurationMs/1000)
	s.writeCounter("module_reconciles_total", "Operations that the module has run since its setup.", float64(m.ReconcileCount))
	s.writeCounter("module_failures_total", "Operations that failed.", float64(m.FailureCount))
	s.writeGauge("module_last_reconcile_seconds", "How long the most recent operation took.", m.LastDurationMs/1000)
	s.writeGauge("module_last_reconcile_failed", "Whether the most recent operation failed.", boolToFloat(m.LastError != ""))
}

func collectPod(s sampleWriter, status pod.Status) {
	info := s.withLabel("revision", status.RevisionHash.Short()).withLabel("source", string(status.Source))
	info.writeGauge("pod_info", "The revision that runs.", 1)
	s.writeGauge("pod_ready", "Whether the pod is ready.", boolToFloat(status.Ready))
	s.writeStateSet("pod_phase", "The pod's phase.", "phase", status.Phase,
		pod.PhasePending, pod.PhaseRunning, pod.PhaseStopped, pod.PhaseSucceeded, pod.PhaseFailed, pod.PhaseTerminating, pod.PhaseScheduled)
	s.writeStateSet("pod_update", "The state of the newest manifest.", "update", status.Update,
		pod.UpdateProgressing, pod.UpdateRetrying, pod.UpdateCurrent, pod.UpdateRejected, pod.UpdateRolledBack, pod.UpdateFailed)
	if pull := status.Pull; pull != nil {
		s.writeGauge("pod_pull_done_bytes", "Compressed bytes downloaded so far.", float64(pull.DownloadedBytes))
		s.writeGauge("pod_pull_size_bytes", "Compressed bytes of the running downloads.", float64(pull.TotalBytes))
	}
}

func collectContainer(s sampleWriter, c pod.ContainerStatus) {
	s.writeGauge("container_running", "Whether the container has a process.", boolToFloat(c.Running))
	s.writeCounter("container_restarts_total", "Restarts within the current run.", float64(c.RestartCount))
	s.writeGauge("container_crash_loop", "Whether the container keeps failing.", boolToFloat(c.CrashLoop))
	if c.NextRestartAt != nil {
		s.writeGauge("container_next_restart_time_seconds", "When the backoff ends, in Unix time.", float64(c.NextRestartAt.UnixMilli())/1000)
	}
	if c.StartedAt != nil {
		s.writeGauge("container_start_time_seconds", "When the most recent process started, in Unix time.", float64(c.StartedAt.UnixMilli())/1000)
	}
	if c.ExitCode != nil {
		s.writeGauge("container_last_exit_code", "The code of the most recent exit.", float64(*c.ExitCode))
	}
}

// writeStateSet writes one series per state, with the value 1 for current and 0 for the others.
func (s sampleWriter) writeStateSet[T ~string](name, help, label string, current T, states ...T) {
	for _, state := range states {
		s.withLabel(label, string(state)).writeGauge(name, help, boolToFloat(state == current))
	}
}

func boolToFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// sampleWriter emits samples that share some labels.
type sampleWriter struct {
	out            chan<- prometheus.Metric
	labels, values []string
}

func (s sampleWriter) withLabel(label, value string) sampleWriter {
	return sampleWriter{s.out, append(slices.Clip(s.labels), label), append(slices.Clip(s.values), strings.ToValidUTF8(value, "?"))}
}

func (s sampleWriter) writeGauge(name, help string, value float64) {
	s.writeSample(name, help, prometheus.GaugeValue, value)
}

func (s sampleWriter) writeCounter(name, help string, value float64) {
	s.writeSample(name, help, prometheus.CounterValue, value)
}

func (s sampleWriter) writeSample(name, help string, kind prometheus.ValueType, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("berth_"+name, help, s.labels, nil), kind, value, s.values...)
}
