package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"

	"golang.org/x/sys/windows/svc/mgr"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/hostinfo"
	"berth/internal/platform/process"
	"berth/internal/platform/winservice"
	"berth/internal/supervisor/driver"
	"berth/internal/supervisor/stdio"
)

// interruptSubcommand, followed by a PID, sends Ctrl-C to the console of that process.
const interruptSubcommand = "interrupt"

// platformState is the part of a server that only Windows has.
type platformState struct {
	stdioPool *stdio.Pool
	// requestExit makes listenAndServe return without stopping the pods.
	requestExit context.CancelFunc
}

// runSubcommand runs an operation that needs a separate process, and reports whether args named one.
func runSubcommand(args []string) (handled bool, err error) {
	if len(args) != 2 || args[0] != interruptSubcommand {
		return false, nil
	}
	pid, err := strconv.Atoi(args[1])
	if err != nil {
		return true, err
	}
	return true, process.Interrupt(pid)
}

// runServer runs the server as a service or, if the service manager did not start it, as a plain process.
func runServer(opts options) error {
	// The service registration outlives a boot, and an administrator can start it.
	bootID, err := hostinfo.ReadBootID()
	if err != nil {
		return err
	}
	if bootID != opts.bootID {
		return fmt.Errorf("boot ID mismatch: expected %s, got %s; only the agent can start the supervisor", bootID, opts.bootID)
	}
	logFile, err := os.OpenFile(filepath.Join(opts.paths.SupervisorDir(), "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	logger := slog.New(slog.NewTextHandler(logFile, nil))
	warnOnError(logger, "failed to set crash output", debug.SetCrashOutput(logFile, debug.CrashOptions{}))
	ownID, err := process.IdentifySelf()
	if err == nil {
		err = fsutil.ReplaceJSON(supervisorapi.GetProcessIDFile(opts.paths), ownID)
	}
	warnOnError(logger, "failed to store the process ID; the agent cannot replace this supervisor if it hangs", err)
	binaryPath, err := os.Executable()
	if err != nil {
		return err
	}
	parent := process.NewParent(binaryPath, supervisorapi.Subcommand, interruptSubcommand)
	stdioPool := stdio.NewPool()
	instance := newServer(logger, opts, driver.NewHost(logger, opts.paths, parent, stdioPool))

	serve := func(ctx context.Context) error {
		signalCtx, cancel := context.WithCancel(ctx)
		defer cancel()
		instance.platformState = platformState{stdioPool: stdioPool, requestExit: cancel}
		return instance.listenAndServe(signalCtx)
	}
	if winservice.IsService() {
		err = winservice.Run(supervisorapi.ServiceName(opts.paths), serve)
	} else {
		err = serve(context.Background())
	}
	warnOnError(logger, "supervisor failed", err)
	return err
}

// finishAdoption does nothing, because Windows has no zombie processes to reap.
func (s *server) finishAdoption(context.Context) {}

// upgradeBinary makes the supervisor exit while no output is in its buffers, and the agent then starts the new one. The
// handle owners preserve everything else.
func (s *server) upgradeBinary(string) error {
	s.stdioPool.Pause()
	s.requestExit()
	select {} // a response would tell the agent that the upgrade failed
}

// detectSystemShutdown reports whether a system shutdown ended signalCtx. If so, it creates the shutdown marker.
func (s *server) detectSystemShutdown(signalCtx context.Context) bool {
	if !errors.Is(context.Cause(signalCtx), winservice.ErrShutdown) {
		return false
	}
	warnOnError(s.logger, "failed to create shutdown marker", os.WriteFile(supervisorapi.ShutdownMarkerPath(s.paths), nil, 0o600))
	return true
}

// removeHostResources deletes the service of an idle supervisor before it exits.
func (s *server) removeHostResources() {
	if winservice.IsService() {
		err := winservice.WithService(supervisorapi.ServiceName(s.paths), (*mgr.Service).Delete)
		warnOnError(s.logger, "failed to delete service", err)
	}
}
