package driver

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/osthread"
	"berth/internal/platform/process"
	"berth/internal/pod"
)

// BuildExecCommand writes a process file that has argv and all other settings of the container's main process. It
// returns the runtime command that executes the file.
func (d *containerDriver) BuildExecCommand(attemptID string, argv []string, tty bool) (process.Command, error) {
	config, err := fsutil.ReadJSONWithBackup[struct{ Process specs.Process }](d.spec.ConfigPath)
	if err != nil {
		return process.Command{}, err
	}
	processSpec := config.Process
	processSpec.Args = argv
	processSpec.Terminal = tty
	clampOOMScore(&processSpec)
	var flags []string
	if tty {
		processSpec.Env = pod.MergeEnv([]string{"TERM=xterm"}, processSpec.Env)
		flags = append(flags, "--tty")
	}
	// The file name is a hash of the arguments, so a repeated probe overwrites one file.
	fileName := pod.ComputeHash(fmt.Sprintf("%q %v", argv, tty)).Short() + ".json"
	processFile := filepath.Join(d.getBundleDir(attemptID), fileName)
	command := d.buildRuntimeCommand(slices.Concat([]string{"exec", "--process", processFile}, flags, []string{attemptID}))
	command.OOMScoreAdjust = *cmp.Or(processSpec.OOMScoreAdj, new(0))
	d.execFileMu.Lock()
	defer d.execFileMu.Unlock()
	return command, fsutil.ReplaceJSON(processFile, processSpec)
}

func (d *containerDriver) Exec(ctx context.Context, attemptID string, argv []string) (ExecResult, error) {
	command, err := d.BuildExecCommand(attemptID, argv, false)
	if err != nil {
		return ExecResult{}, err
	}
	return runWithCapture(wrapCrunWithOOMScore(command), func(command process.Command) (status process.ExitStatus, err error) {
		err = osthread.RunOnDedicatedThread(func() (err error) {
			status, err = d.host.reaper.RunWithParentDeathSignal(ctx, command)
			return err
		})
		return status, err
	})
}
