package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/kardianos/service"
	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"

	"berth/internal/platform/acl"
	"berth/internal/platform/winservice"
)

const guestAgentService = "GCEAgentManager"

func isAdministrator() bool { return acl.IsElevated() }

// getGuestAgentDefaults returns the guest agent's default directories and the path of its config file.
func getGuestAgentDefaults() (defaults guestAgent, configPath string) {
	programDir := filepath.Join(cmp.Or(os.Getenv("ProgramFiles"), `C:\Program Files`), `Google\Compute Engine`)
	dataDir := filepath.Join(cmp.Or(os.Getenv("ProgramData"), `C:\ProgramData`), `Google\Compute Engine`)
	defaults = guestAgent{pluginDir: filepath.Join(programDir, "agent"), stateDir: filepath.Join(dataDir, "google-guest-agent")}
	return defaults, filepath.Join(programDir, "instance_configs.cfg")
}

// isGuestAgentEnabled reports whether the guest agent's service exists and starts automatically.
func isGuestAgentEnabled(context.Context) bool {
	// QueryServiceConfig is called directly, because Service.Config also queries settings that some Windows versions lack.
	const bufferSize = 8 << 10
	var config struct {
		windows.QUERY_SERVICE_CONFIG
		_ [bufferSize]byte
	}
	err := winservice.WithService(guestAgentService, func(handle *mgr.Service) error {
		return windows.QueryServiceConfig(handle.Handle, &config.QUERY_SERVICE_CONFIG, bufferSize, new(uint32))
	})
	return err == nil && config.StartType == mgr.StartAutomatic
}

func isGuestAgentRunning(context.Context) bool {
	var status svc.Status
	err := winservice.WithService(guestAgentService, func(handle *mgr.Service) (err error) {
		status, err = handle.Query()
		return err
	})
	return err == nil && status.State == svc.Running
}

// restartGuestAgent restarts the guest agent, unless it is missing or both stopped and not enabled, and reports whether it did.
func restartGuestAgent(ctx context.Context) (restarted bool, err error) {
	err = winservice.WithService(guestAgentService, func(handle *mgr.Service) error {
		status, err := handle.Query()
		if err != nil || (status.State == svc.Stopped && !isGuestAgentEnabled(ctx)) {
			return err
		}
		// This loop ignores ctx: after the stop request, an interruption must not leave the VM without its guest agent.
		deadline := time.Now().Add(guestAgentRestartTimeout)
		for status.State != svc.Stopped {
			if status.State == svc.Running {
				_, _ = handle.Control(svc.Stop) // The next iteration repeats a failed request.
			}
			status, err = handle.Query()
			if err != nil {
				return err
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("service %s did not stop within %v", guestAgentService, guestAgentRestartTimeout)
			}
			time.Sleep(50 * time.Millisecond)
		}
		restarted = true
		return ensureStarted(handle)
	})
	if errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return false, nil
	}
	return restarted, err
}

func ensureStarted(handle *mgr.Service) error {
	if err := handle.Start(); !errors.Is(err, windows.ERROR_SERVICE_ALREADY_RUNNING) {
		return err
	}
	return nil
}

// isOfflineRoot returns false, because a Windows image is built by booting it.
func isOfflineRoot() bool { return false }

// windowsService adds the desired command line to the library's service handle.
type windowsService struct {
	service.Service
	argv []string
}

func newService(config *service.Config) (service.Service, error) {
	handle, err := service.New(nil, config)
	return windowsService{Service: handle, argv: append([]string{config.Executable}, config.Arguments...)}, err
}

func serviceExists(name string) bool {
	return !errors.Is(winservice.WithService(name, func(*mgr.Service) error { return nil }), windows.ERROR_SERVICE_DOES_NOT_EXIST)
}

// readServiceBinary returns "", because the installer has only one destination on Windows.
func readServiceBinary() string { return "" }

// linkSavedFlags does nothing, because the installer's destination is the directory of cfg.InstalledLinkPath.
func linkSavedFlags(string) error { return nil }

// prepareServiceInstall stops an existing service. It does not delete it, because a deleted service cannot be recreated while
// any program, such as the Services console, has a handle to it.
func (in Installation) prepareServiceInstall(name string) error {
	handle, installed, err := in.openService(name)
	if err != nil || !installed {
		return err
	}
	return stopService(handle)
}

// registerService creates the service if necessary, and sets its start type and command line.
func registerService(name string, handle service.Service) error {
	if !serviceExists(name) {
		if err := handle.Install(); err != nil {
			return err
		}
	}
	return winservice.WithService(name, func(installed *mgr.Service) error {
		return winservice.Configure(installed, mgr.StartAutomatic, handle.(windowsService).argv)
	})
}

func startService(_ context.Context, name string) error {
	return winservice.WithService(name, ensureStarted)
}
