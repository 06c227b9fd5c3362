//go:build unix

package main

import (
	"context"

	"berth/internal/agent/agentlog"
)

// runUnderServiceManager calls run. A Unix service manager needs only signals and standard error.
func runUnderServiceManager(ctx context.Context, _ *agentlog.Sink, run func(context.Context) error) error {
	return run(ctx)
}
