package install

import (
	"context"
	"fmt"

	"github.com/gofrs/flock"
)

// pluginLockPath is the file on which each started plugin holds a shared lock.
const pluginLockPath = "/run/berth-plugin.lock"

// acquirePluginLock keeps the fallback service waiting until this process exits.
func acquirePluginLock() (unlock func() error) {
	lock := flock.New(pluginLockPath)
	_ = lock.RLock() // On error the fallback service starts an agent, which the state directory's lock rejects.
	return lock.Close
}

// wrapFallbackCommand returns a command that executes argv when no plugin has held the lock for fallbackDelay. It waits in a
// shell, which needs a small fraction of the memory of a Go process, and uses no timer while the plugin runs.
func wrapFallbackCommand(argv []string) []string {
	const script = `(umask 077; : >>"$0"); until sleep %.0f && flock -n "$0" true; do flock "$0" true; done; exec "$@"`
	return append([]string{"/bin/sh", "-c", fmt.Sprintf(script, fallbackDelay.Seconds()), pluginLockPath}, argv...)
}

// WaitForPluginAbsence returns immediately, because the command of wrapFallbackCommand has already waited.
func WaitForPluginAbsence(context.Context, string) {}
