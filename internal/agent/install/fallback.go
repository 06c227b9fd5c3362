package install

import (
	"context"
	"errors"
	"time"

	"berth/internal/api/control"
	"berth/internal/platform/localsock"
)

const (
	// fallbackServiceName is the service that runs the agent while the guest agent does not run the plugin.
	fallbackServiceName = ServiceName + "-fallback"
	// FallbackFlag marks the agent of the fallback service.
	FallbackFlag = "fallback"
	// fallbackDelay is how long the plugin must be absent. The guest agent waits 14 s for a plugin before it launches it again.
	fallbackDelay = 15 * time.Second
)

// PluginClaim gives a plugin precedence over the other agents that the guest agent or the fallback service has started.
// The zero value is ready for use. It is not safe for concurrent use.
type PluginClaim struct {
	acquired bool
	// unlock references the plugin lock, which is held until the process exits.
	unlock func() error
}

// Acquire is called before each attempt to start the plugin's agent. It terminates the fallback service's agent. The first call
// also terminates earlier plugins, which a restarted guest agent neither adopts nor monitors.
func (c *PluginClaim) Acquire(ctx context.Context, stateDir string) error {
	var modes []agentMode
	if !c.acquired {
		c.acquired = true
		c.unlock = acquirePluginLock()
		modes = append(modes, modePlugin)
	}
	var errs error
	if conn, err := localsock.Dial(ctx, stateDir, control.SocketName); err == nil {
		errs = conn.Close()
		modes = append(modes, modeFallback)
	}
	return errors.Join(errs, terminateProcesses(ctx, findAgents(stateDir, modes...)))
}
