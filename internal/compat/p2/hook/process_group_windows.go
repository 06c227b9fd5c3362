package hook

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"

	"berth/internal/platform/process"
)

// processGroup is a job object. Windows kills its processes when this process's handle to it is closed.
type processGroup struct{ job process.Job }

func newProcessGroup() (*processGroup, error) {
	job, err := process.NewJob(0, 0)
	return &processGroup{job}, err
}

// startCommand keeps the process suspended until it is assigned to the job, so that it cannot create a child outside the job.
func (g *processGroup) startCommand(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NO_WINDOW}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := g.job.AssignAndResume(cmd.Process.Pid); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return err
	}
	return nil
}

func (g *processGroup) killAll(*os.Process) error { return g.job.Kill() }

func (g *processGroup) releaseGroup() { g.job.Detach() }
