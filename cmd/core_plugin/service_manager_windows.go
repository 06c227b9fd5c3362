package main

import (
	"context"

	"berth/internal/agent/agentlog"
	"berth/internal/agent/install"
	"berth/internal/platform/winservice"
)

// runUnderServiceManager calls run. If the Service Control Manager started this process, it also handles its requests.
func runUnderServiceManager(ctx context.Context, log *agentlog.Sink, run func(context.Context) error) error {
	if !winservice.IsService() {
		return run(ctx)
	}
	return winservice.Run(install.ServiceName, func(ctx context.Context) error {
		err := run(ctx)
		if err != nil {
			log.Error("service failed", "error", err) // A service has no standard error.
		}
		return err
	})
}
