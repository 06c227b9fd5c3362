package logs

import (
	"context"
	"sync"
	"time"

	"berth/internal/metadata"
	"berth/internal/platform/version"
)

// exportLoop runs the exporter while enabledAttribute is true.
type exportLoop struct {
	module *Module

	mu sync.Mutex
	// attributeKnown is false until metadata has been read.
	attributeKnown bool
	enabled        bool
	// enabledAt is when the export was switched on. For the attribute's first value, it is when the agent started.
	enabledAt time.Time
	// cancelSetting cancels the work for the attribute's previous value.
	cancelSetting context.CancelFunc
}

func (l *exportLoop) setAttribute(value string) {
	enabled, err := metadata.ParseBool(value)
	if err != nil && value != "" {
		l.module.Log().Warn("invalid attribute; pod output is not sent to Cloud Logging", "key", enabledAttribute, "error", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.attributeKnown && enabled == l.enabled {
		return
	}
	if l.attributeKnown {
		l.enabledAt = time.Now()
	}
	l.attributeKnown = true
	l.enabled = enabled
	l.module.exporter.SetEnabled(enabled)
	if l.cancelSetting != nil {
		l.cancelSetting()
	}
}

func (l *exportLoop) runUntilCanceled(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := l.applySetting(ctx); err != nil {
			return err
		}
	}
	return nil
}

// applySetting acts on the attribute's present value, and returns when that changes.
func (l *exportLoop) applySetting(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.mu.Lock()
	attributeKnown, enabled, enabledAt := l.attributeKnown, l.enabled, l.enabledAt
	l.cancelSetting = cancel
	l.mu.Unlock()
	if enabled {
		err = l.exportLogs(ctx, enabledAt)
	} else if attributeKnown {
		err = l.module.exporter.DeleteProgress()
		l.module.trimRemovedPods()
	}
	if err != nil && ctx.Err() == nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func (l *exportLoop) exportLogs(ctx context.Context, since time.Time) error {
	deps := l.module.deps
	identity, err := deps.Metadata.GetIdentity(ctx)
	if err != nil {
		return err
	}
	deps.SetAgentLogProject(identity.Project)
	defer deps.SetAgentLogProject("")
	l.module.Log().Info("sending logs to Cloud Logging", "project", identity.Project, "version", version.String())
	return l.module.exporter.Run(ctx, since)
}
