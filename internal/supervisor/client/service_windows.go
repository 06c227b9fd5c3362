package client

import (
	"errors"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc/mgr"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/winservice"
	"berth/internal/state/layout"
)

// startService creates or reconfigures the supervisor's service to run argv, and starts it. Only a service is notified of
// a shutdown while the network is still up, and only a service is restarted after a crash when no agent runs.
func startService(paths layout.Layout, argv []string) error {
	name := supervisorapi.ServiceName(paths)
	err := winservice.WithManager(func(manager *mgr.Mgr) error {
		service, err := manager.CreateService(name, argv[0], mgr.Config{
			DisplayName: "Berth supervisor " + paths.ID,
			Description: "Restarts Berth's pods, stores their output and stops them at shutdown. The agent starts it.",
			StartType:   mgr.StartManual,
		}, argv[1:]...)
		if err != nil {
			return err
		}
		return service.Close()
	})
	if err != nil && !errors.Is(err, windows.ERROR_SERVICE_EXISTS) && !errors.Is(err, windows.ERROR_DUPLICATE_SERVICE_NAME) {
		return err
	}
	return winservice.WithService(name, func(service *mgr.Service) error {
		if err := winservice.Configure(service, mgr.StartManual, argv); err != nil {
			return err
		}
		return service.Start()
	})
}
