package install

import (
	"context"
	"errors"

	"berth/internal/api/control"
	"berth/internal/platform/localsock"
	"berth/internal/platform/syncutil"
)

// acquirePluginLock does nothing, because WaitForPluginAbsence polls the control socket.
func acquirePluginLock() (unlock func() error) { return nil }

func wrapFallbackCommand(argv []string) []string { return argv }

// WaitForPluginAbsence blocks until no agent listens on stateDir, or ctx is done. It checks every fallbackDelay.
func WaitForPluginAbsence(ctx context.Context, stateDir string) {
	for ctx.Err() == nil {
		syncutil.Sleep(ctx, fallbackDelay)
		conn, err := localsock.Dial(ctx, stateDir, control.SocketName)
		if errors.Is(err, localsock.ErrNoListener) {
			return
		}
		if err == nil {
			conn.Close()
		}
	}
}
