// Package logforward sends the output of containers to the stdin of their log commands.
//
// It reads the stored log, not the container's pipes, so a slow or failing command only falls behind and never blocks the
// container. The position in the log is stored, so the next supervisor continues from it.
package logforward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"berth/internal/platform/fsutil"
	"berth/internal/platform/process"
	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
	"berth/internal/state/podlog"
	"berth/internal/supervisor/driver"
)

const (
	// flushTimeout limits the time for a command to read the remaining output of a finished run.
	flushTimeout = 5 * time.Second
	// exitTimeout limits the time for a command to exit after its stdin is closed.
	exitTimeout   = 5 * time.Second
	maxBatchBytes = 32 << 10

	initialRestartDelay = 100 * time.Millisecond
	maxRestartDelay     = time.Minute
	// backoffResetAfter is the time that a command must run for its next restart to be immediate.
	backoffResetAfter = 10 * time.Second
)

// forwarder sends one container's log to its command. It starts the command at the first line, and again after it exits.
type forwarder struct {
	logger    *slog.Logger
	host      Host
	logsDir   string
	logID     podlog.ID
	command   process.Command
	stateFile string
	// dataAvailable is notified when the log may have grown.
	dataAvailable syncutil.Notifier

	state storedState
	// helper and stdin are set while a command is started.
	helper              driver.HelperProcess
	stdin               *os.File
	startedAt           time.Time
	consecutiveFailures int
}

// storedState is read by the next supervisor. The command gets EOF when a supervisor exits or upgrades.
type storedState struct {
	Cursor    podlog.Cursor `json:"cursor"`
	ProcessID process.ID    `json:"process,omitzero"`
}

// forwardLog forwards lines until outputCtx is done and the rest of the log has been delivered.
func (f *forwarder) forwardLog(outputCtx context.Context) error {
	deliveryCtx, cancel := syncutil.WithGracePeriod(outputCtx, flushTimeout)
	defer cancel()
	f.recoverState()
	reader, err := podlog.OpenReader(f.logsDir, f.logID, podlog.ReadOptions{From: f.state.Cursor})
	if err != nil {
		return err
	}
	defer reader.Close()
	defer f.stopCommand()
	for {
		isFinal := outputCtx.Err() != nil
		batch, err := readBatch(reader, isFinal)
		switch {
		case len(batch) > 0:
			if !f.deliverBatch(deliveryCtx, batch) {
				return fmt.Errorf("log command did not read %d pending bytes within %v after the run ended", len(batch), flushTimeout)
			}
			f.state.Cursor = reader.Cursor()
			f.saveState()
		case !errors.Is(err, io.EOF):
			return err
		case isFinal:
			return nil
		default:
			select {
			case <-f.dataAvailable:
			case <-outputCtx.Done():
			}
		}
	}
}

// recoverState loads the stored state, and waits for the command of an earlier supervisor to exit.
func (f *forwarder) recoverState() {
	f.state, _ = fsutil.ReadJSON[storedState](f.stateFile) // the file is missing until a command has started
	if f.state.ProcessID == (process.ID{}) {
		return
	}
	if previous := f.host.AdoptHelper(f.state.ProcessID); previous != nil {
		f.logFailure(previous.WaitOrKill(exitTimeout))
	}
}

func (f *forwarder) saveState() { f.logFailure(fsutil.ReplaceJSON(f.stateFile, f.state)) }

func (f *forwarder) logFailure(err error) {
	if err != nil {
		f.logger.Warn("the log command failed", "error", err)
	}
}

// readBatch returns about maxBatchBytes of complete lines. If isFinal is set, it includes unterminated lines.
func readBatch(reader *podlog.Reader, isFinal bool) (batch []byte, err error) {
	for len(batch) < maxBatchBytes {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) && isFinal {
			if partial, found := reader.ReadPartialLine(); found {
				line = partial
				err = nil
			}
		}
		if err != nil {
			return batch, err
		}
		batch = append(batch, line.Text...)
		batch = append(batch, '\n')
	}
	return batch, nil
}

// deliverBatch writes batch to the command, and restarts the command with backoff until a write succeeds. It returns
// false if ctx is done first.
func (f *forwarder) deliverBatch(ctx context.Context, batch []byte) bool {
	for {
		err := f.writeBatch(ctx, batch)
		if err == nil {
			return true
		}
		if f.helper == nil {
			f.logFailure(err) // the start failed; stopCommand logs the exit of a command that did start
		}
		f.stopCommand()
		if time.Since(f.startedAt) >= backoffResetAfter {
			f.consecutiveFailures = 0
		}
		if !syncutil.Sleep(ctx, retry.ComputeDelay(initialRestartDelay, maxRestartDelay, f.consecutiveFailures)) {
			return false
		}
		f.consecutiveFailures++
	}
}

func (f *forwarder) writeBatch(ctx context.Context, batch []byte) error {
	if f.helper == nil {
		if err := f.startCommand(); err != nil {
			return err
		}
	}
	helper := f.helper
	stdin := f.stdin
	if helper.HasExited() {
		return os.ErrProcessDone // the write could still succeed, because a child may hold the pipe open
	}
	defer context.AfterFunc(ctx, func() {
		helper.Kill()
		_ = stdin.Close()
	})()
	_, err := stdin.Write(batch)
	return err
}

func (f *forwarder) startCommand() error {
	f.startedAt = time.Now()
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reader.Close()
	helper, err := f.host.StartHelper(f.command, reader)
	if err != nil {
		return errors.Join(err, writer.Close())
	}
	f.helper = helper
	f.stdin = writer
	f.state.ProcessID = helper.ID()
	f.saveState()
	return nil
}

// stopCommand closes the command's stdin, and kills the command if it does not exit within exitTimeout.
func (f *forwarder) stopCommand() {
	if f.helper == nil {
		return
	}
	_ = f.stdin.Close()
	f.logFailure(f.helper.WaitOrKill(exitTimeout))
	f.helper = nil
}
