package supervisor

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/cgroup"
	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/state/layout"
	"berth/internal/supervisor/driver"
	"berth/internal/supervisor/nameserver"
	"berth/internal/supervisor/pause"
	"berth/internal/supervisor/stdio"
)

// maxOpenFiles is the RLIMIT_NOFILE that Docker gives to containers.
const maxOpenFiles = 1 << 20

// platformState is the part of a server that only Linux has.
type platformState struct {
	reaper    *process.Reaper
	stdioPool *stdio.Pool
}

// runSubcommand runs an operation that needs a separate process, and reports whether args named one.
func runSubcommand(args []string) (handled bool, err error) {
	if len(args) == 1 && args[0] == pause.Subcommand {
		return true, pause.Main()
	}
	return false, nil
}

// runServer sets up this process as a daemon and subreaper, and runs the server in it.
func runServer(opts options) error {
	// Unlike the lock file, the directory stays locked if the files in it are deleted.
	dirLock := flock.New(opts.paths.SupervisorDir(), flock.SetFlag(os.O_RDONLY))
	if locked, err := dirLock.TryLock(); err != nil || !locked {
		return err
	}
	holdUntilExit(dirLock)
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	inherited, err := readUpgradeState(opts.upgradeStateFile)
	if err != nil {
		return err
	}
	unreapedExits := takeUnreapedExits(opts.paths)
	if inherited.WaitStatuses == nil {
		inherited.WaitStatuses = unreapedExits
	}
	hasExitsFromStall := len(unreapedExits) > 0
	detachFromParent(logger, opts.paths)
	reaper, err := process.NewReaper(inherited.WaitStatuses)
	if err != nil {
		return err
	}
	stdioPool, err := stdio.NewPool(inherited.FDs)
	if err != nil {
		return err
	}
	instance := newServer(logger, opts, driver.NewHost(logger, opts.paths, reaper, stdioPool))
	instance.platformState = platformState{reaper: reaper, stdioPool: stdioPool}
	defer instance.faults.watchResumeSignal()()
	if hasExitsFromStall {
		instance.faults.recordStallEnd()
	}
	signalCtx, stopNotify := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stopNotify()
	defer startNameServer(logger, opts.paths)()
	return instance.listenAndServe(signalCtx)
}

// startNameServer serves the names of pods until stop is called, so also while the pods stop at a shutdown. A process that is not
// root has no pod networks.
func startNameServer(logger *slog.Logger, paths layout.Layout) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	if os.Geteuid() == 0 {
		go nameserver.Run(ctx, logger, paths.ID, paths.RunDir)
	}
	return cancel
}

// takeUnreapedExits reads and deletes the wait statuses that the agent has saved from a hung supervisor.
func takeUnreapedExits(paths layout.Layout) map[int]int {
	exitsFile := supervisorapi.GetUnreapedExitsFile(paths)
	defer os.Remove(exitsFile)
	waitStatuses, _ := fsutil.ReadJSON[map[int]int](exitsFile) // the file is usually missing
	return waitStatuses
}

// finishAdoption must follow loadRuns: the reaper discards the exit of a child that has not been adopted.
func (s *server) finishAdoption(ctx context.Context) {
	s.stdioPool.CloseUnclaimedFDs()
	go s.reaper.Run(ctx)
}

// detachFromParent resets the process attributes that pods must not inherit from the agent.
func detachFromParent(logger *slog.Logger, paths layout.Layout) {
	unix.Umask(0o022)
	// SIGHUP is caught and not ignored, because children would inherit SIG_IGN.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP)
	warnOnError(logger, "failed to raise RLIMIT_NOFILE", raiseOpenFileLimit())
	process.ProtectFromOOMKiller()
	if os.Geteuid() == 0 && !supervisorapi.UsesSystemd() {
		warnOnError(logger, "failed to join the supervisor cgroup", joinSupervisorCgroup(paths))
	}
	// The agent that spawned this process waits for EOF on the original stdout.
	warnOnError(logger, "failed to redirect stdout", unix.Dup2(unix.Stderr, unix.Stdout))
}

// raiseOpenFileLimit sets RLIMIT_NOFILE to maxOpenFiles or, if that is not permitted, to the current hard limit.
func raiseOpenFileLimit() error {
	if syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: maxOpenFiles, Max: maxOpenFiles}) == nil {
		return nil
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	return syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit.Max, Max: limit.Max})
}

func joinSupervisorCgroup(paths layout.Layout) error {
	group, err := cgroup.Load(supervisorapi.GetSupervisorCgroup(paths))
	if err != nil {
		return err
	}
	return group.CreateAndJoin()
}

// removeHostResources removes the cgroups of an idle supervisor before it exits.
func (s *server) removeHostResources() {
	if os.Geteuid() != 0 {
		return
	}
	if root, err := cgroup.Load("/"); err == nil && !supervisorapi.UsesSystemd() {
		root.JoinExisting()
	}
	for _, cgroupPath := range []string{supervisorapi.GetSupervisorCgroup(s.paths), s.paths.CgroupPath()} {
		if group, err := cgroup.Load(cgroupPath); err == nil {
			group.RemoveIfEmpty()
		}
	}
}
