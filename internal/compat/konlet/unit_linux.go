package konlet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/util"

	"berth/internal/platform/fsutil"
)

// The drop-in disables the unit with a condition that is always false. That works regardless of where the unit file is and
// which units depend on it, and the units that are ordered after it still start.
const (
	dropInPath    = "/etc/systemd/system/" + unitName + ".d/berth.conf"
	dropInContent = "# Written by berth migrate; berth migrate --undo removes it.\n[Unit]\nConditionPathExists=!/\n"
)

// withSystemd calls operation with a D-Bus connection to systemd. It is a no-op on a host without systemd.
func withSystemd(ctx context.Context, operation func(*dbus.Conn) error) error {
	if !util.IsRunningSystemd() {
		return nil
	}
	conn, err := dbus.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return operation(conn)
}

// isUnitActive reports whether konlet's unit is running, has a start job, or is waiting to restart after a failure.
func isUnitActive(ctx context.Context) (active bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err = withSystemd(ctx, func(conn *dbus.Conn) error {
		units, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{unitName})
		for _, u := range units {
			active = u.ActiveState != "inactive" && u.ActiveState != "failed" || strings.HasSuffix(u.JobType, "start")
		}
		return err
	})
	return active, err
}

func disableUnit(ctx context.Context) error {
	err := withSystemd(ctx, func(conn *dbus.Conn) error {
		if _, err := os.Stat(dropInPath); err != nil {
			if err := os.MkdirAll(filepath.Dir(dropInPath), 0o755); err != nil {
				return err
			}
			if err := fsutil.WriteFileDurable(dropInPath, []byte(dropInContent), 0o644); err != nil {
				return err
			}
			if err := conn.ReloadContext(ctx); err != nil {
				return err
			}
		}
		if active, err := isUnitActive(ctx); !active {
			return err
		}
		stopped := make(chan string, 1)
		if _, err := conn.StopUnitContext(ctx, unitName, "replace", stopped); err != nil {
			return err
		}
		select {
		case <-stopped:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		return fmt.Errorf("disable %s: %w", unitName, err)
	}
	return nil
}

// enableUnit reverts disableUnit. If start is true, it also queues a start job, without waiting for it.
func enableUnit(ctx context.Context, start bool) error {
	err := withSystemd(ctx, func(conn *dbus.Conn) error {
		if err := os.RemoveAll(dropInPath); err != nil {
			return err
		}
		_ = os.Remove(filepath.Dir(dropInPath)) // This fails if the directory has other drop-ins.
		err := conn.ReloadContext(ctx)
		if err == nil && start {
			_, err = conn.StartUnitContext(ctx, unitName, "replace", nil)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("enable %s: %w", unitName, err)
	}
	return nil
}
