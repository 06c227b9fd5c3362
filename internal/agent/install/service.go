package install

import (
	"context"
	"errors"
	"fmt"

	"github.com/kardianos/service"
)

// ServiceName is the name of the systemd unit or the Windows service.
const ServiceName = "berth"

var errInstalledAsPlugin = errors.New("the guest agent runs Berth as its plugin, and starts and stops it; " +
	"to restart Berth, run `service install` again")

// openService returns a handle for the service name, which is ServiceName or fallbackServiceName, and whether it is installed.
func (in Installation) openService(name string) (handle service.Service, installed bool, err error) {
	config := &service.Config{Name: name, DisplayName: "Berth", Description: "Berth runs the pods declared in this VM's metadata"}
	argv := append([]string{in.Binary, "run"}, formatArgs(in.Flags)...)
	if name == fallbackServiceName {
		config.DisplayName = "Berth fallback"
		config.Description = "Runs Berth while the guest agent does not"
		argv = wrapFallbackCommand(append(argv, "--"+FallbackFlag))
	}
	config.Executable = argv[0]
	config.Arguments = argv[1:]
	handle, err = newService(config)
	if err != nil {
		return nil, false, err
	}
	return handle, serviceExists(name), nil
}

// requireService is like openService, but returns an error if the service is not installed.
func (in Installation) requireService() (service.Service, error) {
	handle, installed, err := in.openService(ServiceName)
	if err != nil || installed {
		return handle, err
	}
	if guestAgent, err := loadGuestAgent(); err == nil && pathExists(guestAgent.manifestPath()) {
		return nil, errInstalledAsPlugin
	}
	return nil, errors.New("the service is not installed; run `service install`")
}

// installService stops every running agent, and registers and starts the service name.
func (in Installation) installService(ctx context.Context, name string) error {
	if err := in.prepareServiceInstall(name); err != nil {
		return err
	}
	handle, _, err := in.openService(name)
	if err == nil {
		err = registerService(name, handle)
	}
	if err != nil {
		return fmt.Errorf("install the service %s: %w", name, err)
	}
	if isOfflineRoot() {
		return nil
	}
	// The service starts even if an agent survives, and takes over when that exits.
	return errors.Join(in.terminateAgents(ctx), startService(ctx, name))
}

func (in Installation) waitForService(ctx context.Context) error {
	if isOfflineRoot() {
		fmt.Fprintln(in.Output, "Berth is a service, and starts when this system boots.")
		return nil
	}
	if err := in.waitForAgent(ctx); err != nil {
		return err
	}
	fmt.Fprintln(in.Output, "Berth is running as a service.")
	return nil
}

func (in Installation) removeService(name string) error {
	handle, installed, err := in.openService(name)
	if err != nil || !installed {
		return err
	}
	if err := stopService(handle); err != nil {
		return err
	}
	if err := handle.Uninstall(); err != nil {
		return fmt.Errorf("remove the service %s: %w", name, err)
	}
	return nil
}

func stopService(handle service.Service) error {
	if status, err := handle.Status(); isOfflineRoot() || (err == nil && status == service.StatusStopped) {
		return nil
	}
	if err := handle.Stop(); err != nil {
		return fmt.Errorf("stop the service: %w", err)
	}
	return nil
}
