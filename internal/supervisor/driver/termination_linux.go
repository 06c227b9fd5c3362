package driver

import (
	"errors"
	"io"
	"os"
	"strings"

	"berth/internal/api/supervisorapi"
	"berth/internal/platform/fsutil"
	"berth/internal/state/layout"
	"berth/internal/state/podlog"
	"berth/internal/state/termination"
)

const (
	// The limits of a message from the log, as in Kubernetes.
	maxLogMessageLines = 80
	maxLogMessageBytes = 2048
	// maxUnredactedBytes exceeds a message by the size of the largest secret, so that truncation leaves no part of a secret.
	maxUnredactedBytes = termination.MaxMessageBytes + 64<<10
)

// resetTerminationFile replaces the file of the previous attempt with an empty one that any user can write.
func (d *containerDriver) resetTerminationFile() error {
	path := d.spec.TerminationFile
	if path == "" {
		return nil
	}
	// The previous container may still have the file mounted. Truncation frees its memory anyway.
	_ = os.Truncate(path, 0)
	return errors.Join(fsutil.RemoveAll(path), os.WriteFile(path, nil, 0o600), os.Chmod(path, 0o666))
}

// readTerminationMessage returns the message of an attempt that has ended, without the run's secrets.
func (d *containerDriver) readTerminationMessage(attemptID string, hasSucceeded bool) string {
	if message := readFileTail(d.spec.TerminationFile); message != "" {
		return d.redactSecrets(message)
	}
	if !d.spec.TerminationMessageFromLogs || hasSucceeded {
		return ""
	}
	d.FlushOutput()
	return termination.KeepTail(d.redactSecrets(d.readLogTail(attemptID)), maxLogMessageBytes)
}

// readFileTail returns the last maxUnredactedBytes of the file at path, or "" if it cannot be read.
func readFileTail(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-maxUnredactedBytes, io.SeekEnd)                  // fails for a shorter file
	content, _ := io.ReadAll(io.LimitReader(file, maxUnredactedBytes)) // a partial message is better than none
	return string(content)
}

// readLogTail returns the last lines that an attempt wrote, or "" if its log cannot be read.
func (d *containerDriver) readLogTail(attemptID string) string {
	runID, container, attemptNumber := supervisorapi.SplitAttemptID(attemptID)
	reader, err := podlog.OpenReader(layout.LogsDir(d.host.paths.StateDir), podlog.ID{Run: runID, Container: container},
		podlog.ReadOptions{Attempt: &attemptNumber, Tail: new(maxLogMessageLines)})
	if err != nil {
		return ""
	}
	defer reader.Close()
	var text string
	for {
		line, err := reader.Next()
		if err != nil {
			var hasPartialLine bool
			line, hasPartialLine = reader.ReadPartialLine()
			if !hasPartialLine {
				return text
			}
		}
		if line.Stream != podlog.Notice {
			text = termination.KeepTail(text+formatLine(line), maxUnredactedBytes)
		}
	}
}

func formatLine(line podlog.Line) string {
	if line.Partial {
		return string(line.Text)
	}
	return strings.TrimSuffix(string(line.Text), "\r") + "\n"
}

func (d *containerDriver) saveTerminationMessage(attemptID, message string) {
	runID, container, _ := supervisorapi.SplitAttemptID(attemptID)
	if err := termination.NewStore(d.host.paths).SaveMessage(runID, container, message); err != nil {
		d.host.logger.Warn("failed to store the termination message", "attempt_id", attemptID, "error", err)
	}
}

// clearTerminationMessageOnError keeps the message of an earlier attempt from being shown with the failure to start this one.
func (d *containerDriver) clearTerminationMessageOnError(attemptID string, err *error) {
	if *err != nil {
		d.saveTerminationMessage(attemptID, "")
	}
}
