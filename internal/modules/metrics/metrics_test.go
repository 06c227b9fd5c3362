package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"berth/internal/manager"
	"berth/internal/pod"
	"berth/internal/reconciler"
	"berth/test/testutil"
)

type fixture struct {
	*Module
	report       pod.Report
	publishEvent func(pod.Event)
}

func newFixture(enabled bool) *fixture {
	f := &fixture{}
	f.Module = New(manager.New(manager.Options{}), Config{Enabled: enabled}, Dependencies{
		GetReport:       func() pod.Report { return f.report },
		SubscribeEvents: func(subscriber func(pod.Event)) { f.publishEvent = subscriber },
	})
	return f
}

func (f *fixture) scrapeMetrics(t *testing.T) string {
	t.Helper()
	response := httptest.NewRecorder()
	promhttp.HandlerFor(f.registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	testutil.AssertEqual(t, "HTTP status", response.Code, http.StatusOK)
	return response.Body.String()
}

func TestScrape_Report(t *testing.T) {
	f := newFixture(true)
	f.report = pod.Report{
		Version: "1.2.3",
		Modules: []pod.ModuleStatus{{
			ID: "images", Status: "succeeded", DurationMs: 1500, ReconcileCount: 7, FailureCount: 2, LastDurationMs: 250, LastError: "HTTP 503",
		}},
		Pods: []pod.Status{{
			Name: "web", Source: pod.SourceInstance, Ready: true, Phase: pod.PhaseRunning, Update: pod.UpdateRolledBack,
			Pull: &pod.PullProgress{DownloadedBytes: 5, TotalBytes: 10},
			Containers: []pod.ContainerStatus{
				{Name: "app", Running: true, RestartCount: 4, StartedAt: new(time.UnixMilli(1500)), ExitCode: new(137)},
				{Name: "invalid\xff"},
				{Name: "looping", CrashLoop: true, NextRestartAt: new(time.UnixMilli(2500))},
			},
		}},
	}
	testutil.AssertContains(t, f.scrapeMetrics(t),
		`berth_build_info{version="1.2.3"} 1`,
		`berth_module_status{module="images",status="succeeded"} 1`,
		`berth_module_status{module="images",status="failed"} 0`,
		`berth_module_setup_seconds{module="images"} 1.5`,
		`berth_module_reconciles_total{module="images"} 7`,
		`berth_module_failures_total{module="images"} 2`,
		`berth_module_last_reconcile_seconds{module="images"} 0.25`,
		`berth_module_last_reconcile_failed{module="images"} 1`,
		`berth_pod_info{pod="web",revision="",source="instance"} 1`,
		`berth_pod_ready{pod="web"} 1`,
		`berth_pod_phase{phase="Running",pod="web"} 1`,
		`berth_pod_update{pod="web",update="RolledBack"} 1`,
		`berth_pod_update{pod="web",update="Current"} 0`,
		`berth_pod_pull_done_bytes{pod="web"} 5`,
		`berth_pod_pull_size_bytes{pod="web"} 10`,
		`berth_container_restarts_total{container="app",pod="web"} 4`,
		`berth_container_start_time_seconds{container="app",pod="web"} 1.5`,
		`berth_container_last_exit_code{container="app",pod="web"} 137`,
		`berth_container_crash_loop{container="app",pod="web"} 0`,
		`berth_container_crash_loop{container="looping",pod="web"} 1`,
		`berth_container_next_restart_time_seconds{container="looping",pod="web"} 2.5`,
		`berth_container_running{container="invalid?",pod="web"} 0`,
	)
}

func TestScrape_Events(t *testing.T) {
	f := newFixture(true)
	for _, name := range []pod.Name{"web", "web", "removed"} {
		f.publishEvent(pod.Event{Pod: name, Kind: pod.EventLaunched})
	}
	f.publishEvent(pod.Event{Pod: "removed", Kind: pod.EventRemoved})
	text := f.scrapeMetrics(t)
	testutil.AssertContains(t, text,
		`berth_pod_events_total{kind="Launched",pod="web"} 2`, `berth_pod_events_total{kind="RolledBack",pod="web"} 0`)
	testutil.AssertEqual(t, "has a series of the removed pod", strings.Contains(text, `pod="removed"`), false)
}

func TestScrape_Queue(t *testing.T) {
	f := newFixture(true)
	queue := reconciler.NewQueue(f.NewQueueMetrics())
	defer queue.ShutDown()
	queue.Add("web")
	testutil.AssertContains(t, f.scrapeMetrics(t), "berth_queue_depth 1", "berth_queue_adds_total 1", "berth_queue_retries_total 0")
}

func TestNew_Disabled(t *testing.T) {
	f := newFixture(false)
	if f.publishEvent != nil || f.NewQueueMetrics() != nil || *f.Describe().Enabled {
		t.Error("a disabled module is enabled, has subscribed to events, or has queue metrics")
	}
}
