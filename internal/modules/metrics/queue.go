package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/util/workqueue"
)

// NewQueueMetrics registers the metrics of the reconciler's queue. It returns nil if the module is disabled.
func (m *Module) NewQueueMetrics() workqueue.MetricsProvider {
	if m.registry == nil {
		return nil
	}
	return queueMetrics{promauto.With(m.registry)}
}

type queueMetrics struct{ factory promauto.Factory }

const queuePrefix = "berth_queue_"

func (q queueMetrics) newGauge(name, help string) prometheus.Gauge {
	return q.factory.NewGauge(prometheus.GaugeOpts{Name: queuePrefix + name, Help: help})
}

func (q queueMetrics) newCounter(name, help string) prometheus.Counter {
	return q.factory.NewCounter(prometheus.CounterOpts{Name: queuePrefix + name, Help: help})
}

func (q queueMetrics) newHistogram(name, help string) prometheus.Histogram {
	buckets := prometheus.ExponentialBuckets(1e-4, 4, 10)
	return q.factory.NewHistogram(prometheus.HistogramOpts{Name: queuePrefix + name, Help: help, Buckets: buckets})
}

func (q queueMetrics) NewDepthMetric(string) workqueue.GaugeMetric {
	return q.newGauge("depth", "Pods that are queued for a reconcile.")
}

func (q queueMetrics) NewAddsMetric(string) workqueue.CounterMetric {
	return q.newCounter("adds_total", "Times that a pod was queued.")
}

func (q queueMetrics) NewLatencyMetric(string) workqueue.HistogramMetric {
	return q.newHistogram("wait_seconds", "How long pods waited in the queue.")
}

func (q queueMetrics) NewWorkDurationMetric(string) workqueue.HistogramMetric {
	return q.newHistogram("work_seconds", "How long reconciles took.")
}

func (q queueMetrics) NewUnfinishedWorkSecondsMetric(string) workqueue.SettableGaugeMetric {
	return q.newGauge("unfinished_work_seconds", "The sum of the ages of the running reconciles.")
}

func (q queueMetrics) NewLongestRunningProcessorSecondsMetric(string) workqueue.SettableGaugeMetric {
	return q.newGauge("longest_running_seconds", "The age of the oldest running reconcile.")
}

func (q queueMetrics) NewRetriesMetric(string) workqueue.CounterMetric {
	return q.newCounter("retries_total", "Times that a pod was queued for later, after a failure or for a deadline.")
}
