package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"berth/internal/api/control"
	"berth/internal/platform/account"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// Exec returns a command line that runs request.Argv in a running container. If the command cannot be started, the error wraps
// process.ErrCommandNotFound or process.ErrCannotExecute.
func (s *Service) Exec(ctx context.Context, request control.ExecRequest) (process.Command, error) {
	found, err := s.findTarget(ctx, request.Pod, request.Container)
	switch {
	case err != nil:
		return process.Command{}, err
	case len(request.Argv) == 0:
		return process.Command{}, process.ErrEmptyArgv
	case found.status == nil:
		return process.Command{}, fmt.Errorf("pod %s is not running", found.pod)
	case !found.isRunning():
		return process.Command{}, fmt.Errorf("pod %s has no running container %q", found.pod, found.container.Name)
	case found.task.Image != nil:
		return s.buildContainerCommand(ctx, found, request)
	}
	overridden, err := overrideHostCommand(ctx, found.task.Process.Command, request)
	if err != nil {
		return process.Command{}, err
	}
	command, err := s.deps.Supervisor.BuildExecCommand(ctx, found.runID, found.status.AttemptID, overridden.Argv, request.TTY)
	overridden.Argv = command.Argv // On Windows it may start with an interpreter.
	return overridden, err
}

// overrideHostCommand returns the command of a host process with the overrides and the arguments of request.
func overrideHostCommand(ctx context.Context, command process.Command, request control.ExecRequest) (process.Command, error) {
	name := request.Argv[0]
	overrides := request.Overrides
	if overrides.User != "" {
		hostAccount, err := lookupHostAccount(ctx, overrides.User)
		if err != nil {
			return command, err
		}
		command.User = &process.User{UID: hostAccount.UID, GID: hostAccount.GID, Groups: hostAccount.Groups}
		command.Env = pod.MergeEnv(command.Env, []string{"HOME=" + hostAccount.HomeDir})
	}
	command.Env = pod.MergeEnv(command.Env, overrides.Env)
	if filepath.IsAbs(overrides.WorkDir) {
		command.Dir = overrides.WorkDir
	} else {
		command.Dir = filepath.Join(command.Dir, overrides.WorkDir)
	}
	if info, err := os.Stat(cmp.Or(command.Dir, ".")); err != nil || !info.IsDir() {
		return command, fmt.Errorf("%w %q: the working directory %q is not a directory", process.ErrCannotExecute, name, command.Dir)
	}
	command, err := command.WithArgv(request.Argv)
	if err == nil {
		return command, nil
	}
	if _, err := os.Stat(command.Argv[0]); err == nil {
		return command, fmt.Errorf("%w %q: it is not an executable file", process.ErrCannotExecute, name)
	}
	return command, fmt.Errorf("%w: %q", process.ErrCommandNotFound, name)
}

// lookupHostAccount resolves USER[:GROUP] on the host. As for runAsUser, the default group of a numeric user has the same ID.
func lookupHostAccount(ctx context.Context, userAndGroup string) (result *account.Account, err error) {
	if !account.CanSwitchUser() {
		return nil, errors.New("--user needs an agent that runs as root on Linux")
	}
	userName, groupName, _ := strings.Cut(userAndGroup, ":")
	if uid, isNumeric := parseID(cmp.Or(userName, "0")); isNumeric {
		result = &account.Account{UID: uid, GID: uid, Groups: []uint32{uid}, HomeDir: "/"}
	} else if result, err = account.Lookup(ctx, userName); err != nil {
		return nil, err
	}
	if groupName == "" {
		return result, nil
	}
	if group, err := user.LookupGroup(groupName); err == nil {
		groupName = group.Gid
	}
	gid, isNumeric := parseID(groupName)
	if !isNumeric {
		return nil, fmt.Errorf("group %q: no such group on this VM", groupName)
	}
	result.GID = gid
	result.Groups = []uint32{gid}
	return result, nil
}

func parseID(text string) (id uint32, isNumeric bool) {
	value, err := strconv.ParseUint(text, 10, 31)
	return uint32(value), err == nil
}
