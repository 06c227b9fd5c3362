// Package winservice runs the process as a Windows service and manages services through the service control manager.
package winservice

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

// ErrShutdown is the cause of the cancellation of Run's context at preshutdown. The network and all other services are
// still available at that point.
var ErrShutdown = errors.New("the machine is shutting down")

// StopTimeout is the stop wait hint and the preshutdown timeout that a service reports to Windows.
const StopTimeout = 15 * time.Minute

// Run runs work as the service name. The context of work is canceled on a stop or preshutdown request.
func Run(name string, work func(context.Context) error) error {
	h := &handler{work: work}
	err := svc.Run(name, h)
	return errors.Join(err, h.err)
}

type handler struct {
	work func(context.Context) error
	err  error
}

func (h *handler) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (isServiceSpecific bool, code uint32) {
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptPreShutdown}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	result := make(chan error)
	go func() { result <- h.work(ctx) }()
	for {
		select {
		case h.err = <-result:
			if h.err != nil {
				return true, 1
			}
			return false, 0
		case request := <-requests:
			switch request.Cmd {
			case svc.PreShutdown:
				cancel(ErrShutdown)
			case svc.Stop:
				cancel(nil)
			default:
				status <- request.CurrentStatus
				continue
			}
			status <- svc.Status{State: svc.StopPending, CheckPoint: 1, WaitHint: uint32(StopTimeout.Milliseconds())}
		}
	}
}

// IsService reports whether the service control manager started this process. svc.IsWindowsService is not used because it
// also requires session 0, and Wine's services.exe runs in another session.
func IsService() bool {
	parent := os.Getppid()
	for pid, name := range ListProcesses() {
		if pid == parent {
			return strings.EqualFold(name, "services.exe")
		}
	}
	return false
}

// ListProcesses yields the PID and the executable name of every process.
func ListProcesses() iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
		if err != nil {
			return
		}
		defer windows.CloseHandle(snapshot)
		var entry windows.ProcessEntry32
		entry.Size = uint32(unsafe.Sizeof(entry))
		err = windows.Process32First(snapshot, &entry)
		for err == nil && yield(int(entry.ProcessID), windows.UTF16ToString(entry.ExeFile[:])) {
			err = windows.Process32Next(snapshot, &entry)
		}
	}
}

// WithManager calls callback with a connection to the service control manager.
func WithManager(callback func(*mgr.Mgr) error) error {
	manager, err := mgr.Connect()
	if err != nil {
		return fmt.Errorf("connect to the service manager: %w", err)
	}
	return errors.Join(callback(manager), manager.Disconnect())
}

// WithService calls callback with the service name. If it does not exist, the error wraps windows.ERROR_SERVICE_DOES_NOT_EXIST.
func WithService(name string, callback func(*mgr.Service) error) error {
	return WithManager(func(manager *mgr.Mgr) error {
		service, err := manager.OpenService(name)
		if err == nil {
			defer service.Close()
			err = callback(service)
		}
		if err != nil {
			return fmt.Errorf("service %s: %w", name, err)
		}
		return nil
	})
}

// Configure sets the command line and start type of service. It also makes Windows restart the service after every
// failure and wait up to StopTimeout for it at shutdown.
func Configure(service *mgr.Service, startType uint32, argv []string) error {
	commandLine, err := windows.UTF16PtrFromString(windows.ComposeCommandLine(argv))
	if err != nil {
		return err
	}
	const noChange, resetPeriodSeconds = windows.SERVICE_NO_CHANGE, 60
	timeoutMillis := uint32(StopTimeout.Milliseconds())
	recoveryErr := service.SetRecoveryActionsOnNonCrashFailures(true)
	if errors.Is(recoveryErr, windows.ERROR_INVALID_LEVEL) {
		recoveryErr = nil // Wine does not support this setting
	}
	return errors.Join(recoveryErr,
		windows.ChangeServiceConfig(service.Handle, noChange, startType, noChange, commandLine, nil, nil, nil, nil, nil, nil),
		windows.ChangeServiceConfig2(service.Handle, windows.SERVICE_CONFIG_PRESHUTDOWN_INFO, (*byte)(unsafe.Pointer(&timeoutMillis))),
		service.SetRecoveryActions([]mgr.RecoveryAction{
			{Type: mgr.ServiceRestart}, {Type: mgr.ServiceRestart, Delay: time.Second}, {Type: mgr.ServiceRestart, Delay: 5 * time.Second},
		}, resetPeriodSeconds),
	)
}
