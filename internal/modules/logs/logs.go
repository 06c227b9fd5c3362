// Package logs is the module that exports the pods' output and events, and the agent's own log, to Cloud Logging. It
// also deletes stored output, which it alone knows to be exported.
package logs

import (
	"context"
	"net/http"
	"sync"
	"time"

	"berth/internal/api/logentry"
	"berth/internal/manager"
	"berth/internal/metadata"
	"berth/internal/modules/logs/cloudlog"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler"
	"berth/internal/reconciler/launcher"
	"berth/internal/state/layout"
	"berth/internal/state/podlog"
)

const (
	id = "logs"
	// enabledAttribute is the metadata key that switches the export on.
	enabledAttribute = logentry.EnabledKey
	// flushTimeout limits how long `berth wait` waits during an outage of Cloud Logging.
	flushTimeout = time.Minute
)

// Config holds the module's settings.
type Config struct {
	// Enabled allows the export. Stored output is deleted in any case.
	Enabled bool
	Paths   layout.Layout
	// MaxBytes limits the logs of a pod's old runs that are kept only for the export.
	MaxBytes int64
}

// Dependencies are the module's collaborators.
type Dependencies struct {
	Metadata *metadata.Client
	// Client authenticates requests to Cloud Logging.
	Client         *http.Client
	Pods           *reconciler.Snapshots
	WatchAttribute func(key string, onChange func(value string))
	// SetAgentLogProject selects the project that receives the agent's own log. An empty project stops that export.
	SetAgentLogProject func(project string)
}

// Module is safe for concurrent use.
type Module struct {
	manager.Scope
	config  Config
	deps    Dependencies
	logsDir string
	// exporter is nil if the module is disabled or there is no metadata server.
	exporter *cloudlog.Exporter
	// removedMu serializes the changes to the logs of removed pods. hasNoRemovedPods is set while it is known that there are none.
	removedMu        sync.Mutex
	hasNoRemovedPods bool
}

var _ launcher.PodFinalizer = (*Module)(nil)

// New returns the module.
func New(modules *manager.Manager, config Config, deps Dependencies) *Module {
	m := &Module{Scope: modules.NewScope(id), config: config, deps: deps, logsDir: layout.LogsDir(config.Paths.StateDir)}
	if config.Enabled && deps.Metadata.IsAvailable() {
		m.exporter = cloudlog.New(cloudlog.Options{
			LogsDir: m.logsDir, EventsDir: layout.EventsDir(config.Paths.StateDir), ProgressFile: config.Paths.CloudLoggingProgressFile(),
			Client: deps.Client, GetIdentity: deps.Metadata.GetIdentity, GetLogName: m.getLogName, Track: m.Track, Log: m.Log(),
			GetApplication: m.getApplication, OnProgress: m.trimRemovedPods,
		})
	}
	return m
}

// Describe returns the module's definition.
func (m *Module) Describe() *manager.Module {
	loop := &exportLoop{module: m, enabledAt: time.Now()}
	return &manager.Module{
		ID: id, Description: "Sends logs and events to Cloud Logging, when " + enabledAttribute + " is true", Enabled: &m.config.Enabled,
		Setup: func(context.Context, any) error {
			if m.exporter != nil {
				m.deps.WatchAttribute(enabledAttribute, loop.setAttribute)
				m.Go(loop.runUntilCanceled)
			}
			return nil
		},
	}
}

// getLogName returns the log name that the manifest of run asks for, or "" for the default.
func (m *Module) getLogName(run pod.RunID) string {
	snapshot, exists := m.deps.Pods.Get(run.Pod)
	if !exists {
		removed, _ := m.readRemovalRecord(run.Pod) // Without one, the name is the default.
		return removed.LogName
	}
	if instance := snapshot.Record.FindInstance(run.RunNumber); instance != nil {
		return instance.Spec.Compat.LogName
	}
	if revisions := snapshot.Record.ListRevisions(); len(revisions) > 0 {
		return revisions[0].Spec.Compat.LogName
	}
	return ""
}

func (m *Module) getApplication(name pod.Name) pod.Name {
	if snapshot, exists := m.deps.Pods.Get(name); exists {
		return snapshot.Status.Application
	}
	removed, _ := m.readRemovalRecord(name) // Without one, the entries have no application.
	return removed.Application
}

// GetLastRunNumber returns the highest run number among a pod's logs, or 0.
func (m *Module) GetLastRunNumber(name pod.Name) int {
	ids, _ := podlog.ListLogs(m.logsDir, name) // After an error, a new run may append to an old log.
	if len(ids) == 0 {
		return 0
	}
	return ids[len(ids)-1].Run.RunNumber
}

// AppliesTo returns false, because a revision has no setting that gives the module work.
func (m *Module) AppliesTo(*lifecycle.Revision) bool { return false }

// Flush waits for the export of a pod's output. An outage is not an error, because the caller needs its job's exit code.
func (m *Module) Flush(ctx context.Context, name pod.Name) error {
	if m.exporter == nil {
		return nil
	}
	if err := m.exporter.Flush(ctx, name, flushTimeout); err != nil && ctx.Err() == nil {
		m.Log().Warn("log flush failed; returning from the wait anyway", "pod", name, "error", err)
	}
	return ctx.Err()
}
