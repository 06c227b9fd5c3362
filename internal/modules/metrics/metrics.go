// Package metrics is the module that serves Prometheus metrics. Those of modules and pods are computed from the status
// document and the kernel's counters at each scrape, so they cost nothing in between, and a removed pod has no
// series.
package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"berth/internal/manager"
	"berth/internal/platform/httpserver"
	"berth/internal/pod"
)

const (
	id             = "metrics"
	maxConnections = 16
	requestTimeout = 10 * time.Second
	// collectTimeout limits a scrape's wait for the supervisor and for the first measurement of the disk.
	collectTimeout = 2 * time.Second
)

// Config holds the module's settings.
type Config struct {
	Enabled bool
	Address string
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	GetReport       func() pod.Report
	SubscribeEvents func(subscriber func(pod.Event))
}

// Module is safe for concurrent use.
type Module struct {
	scope  manager.Scope
	config Config
	// registry and eventCounter are nil if the module is disabled.
	registry     *prometheus.Registry
	eventCounter *prometheus.CounterVec
	// disk is nil until AddUsage.
	disk *diskCache
}

// New returns the module.
func New(modules *manager.Manager, config Config, deps Dependencies) *Module {
	m := &Module{scope: modules.NewScope(id), config: config}
	if !config.Enabled {
		return m
	}
	m.registry = prometheus.NewRegistry()
	m.registry.MustRegister(
		reportCollector(deps.GetReport), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.eventCounter = promauto.With(m.registry).NewCounterVec(
		prometheus.CounterOpts{Name: "berth_pod_events_total", Help: "Events since the agent started."}, []string{"pod", "kind"})
	deps.SubscribeEvents(m.countEvent)
	return m
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	return &manager.Module{
		ID: id, Description: "Serves Prometheus metrics", Enabled: &m.config.Enabled,
		Setup: func(context.Context, any) error {
			if m.disk != nil {
				m.scope.Go(m.disk.serveWalks)
			}
			m.scope.Go(m.serveMetrics)
			return nil
		},
	}
}

func (m *Module) countEvent(event pod.Event) {
	name := string(event.Pod)
	if event.Kind == pod.EventRemoved {
		m.eventCounter.DeletePartialMatch(prometheus.Labels{"pod": name})
		return
	}
	// These series are created at 0. One that starts at 1 shows no increase, so an alert would miss the first rollback.
	for _, kind := range []pod.EventKind{pod.EventCrashed, pod.EventRejected, pod.EventRolledBack, pod.EventFailed} {
		m.eventCounter.WithLabelValues(name, string(kind))
	}
	m.eventCounter.WithLabelValues(name, string(event.Kind)).Inc()
}

// serveMetrics serves GET /metrics until ctx is done, and counts each scrape as the module's work.
func (m *Module) serveMetrics(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", m.config.Address)
	if err != nil {
		return fmt.Errorf("serve metrics: %w", err)
	}
	handler := promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(writer http.ResponseWriter, request *http.Request) {
		_ = m.scope.Track(func() error {
			handler.ServeHTTP(writer, request)
			return nil
		})
	})
	if err := httpserver.Serve(ctx, listener, mux, httpserver.Limits{MaxConnections: maxConnections, Timeout: requestTimeout}); err != nil {
		return fmt.Errorf("serve metrics: %w", err)
	}
	return nil
}
