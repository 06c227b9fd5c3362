package driver

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"berth/internal/platform/process"
	"berth/internal/supervisor/stdio"
)

// HelperProcess is a host command that runs for a pod but belongs to no attempt, such as an exit hook or a log command.
// Its children are killed when it exits.
type HelperProcess interface {
	ID() process.ID
	HasExited() bool
	Kill()
	// WaitOrKill waits for the process to exit, and kills it after timeout. It returns an error for a timeout and, unless
	// the process was adopted, for a non-zero exit code.
	WaitOrKill(timeout time.Duration) error
}

type helperProcess struct {
	*process.Process
	// output is nil for an adopted process.
	output *stdio.Capture
	// released is closed when the process has exited and its children have been killed.
	released chan struct{}
}

// StartHelper starts command as a helper process. A nil stdin is the null device.
func (h *Host) StartHelper(command process.Command, stdin *os.File) (HelperProcess, error) {
	output, err := stdio.NewCapture()
	if err != nil {
		return nil, err
	}
	defer output.Close()
	command.Files = []*os.File{stdin, output.File, output.File}
	child, err := h.startProcessTree(command)
	if err != nil {
		return nil, err
	}
	return watchHelper(child, output), nil
}

// AdoptHelper watches a helper process that an earlier supervisor started. It returns nil if the process has exited.
func (h *Host) AdoptHelper(id process.ID) HelperProcess {
	child := h.adoptProcess(id)
	if child.HasExited() {
		child.Release()
		return nil
	}
	return watchHelper(child, nil)
}

// watchHelper kills the descendants of child as soon as it exits, because its PID may be reused later.
func watchHelper(child *process.Process, output *stdio.Capture) *helperProcess {
	helper := &helperProcess{Process: child, output: output, released: make(chan struct{})}
	go func() {
		defer close(helper.released)
		<-child.Done()
		killProcessTree(child)
		child.Release()
	}()
	return helper
}

func (p *helperProcess) WaitOrKill(timeout time.Duration) error {
	select {
	case <-p.released:
	case <-time.After(timeout):
		p.Kill()
		<-p.released
		return fmt.Errorf("killed after %v", timeout)
	}
	if status := p.Wait(); status.Code != 0 && p.output != nil {
		return fmt.Errorf("exit code %d: %q", status.Code, bytes.TrimSpace(p.output.ReadOutput()))
	}
	return nil
}

// AdoptProcess watches the main process of an attempt that an earlier supervisor created.
func (h *Host) AdoptProcess(id process.ID) Process { return h.adoptProcess(id) }
