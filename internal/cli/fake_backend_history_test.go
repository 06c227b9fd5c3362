package cli

import (
	"context"
	"fmt"

	"berth/internal/api/control"
	"berth/internal/pod"
)

// Retry derives its result from the pod's status. For a rejected pod it fails with the status message.
func (b *fakeBackend) Retry(_ context.Context, name pod.Name) (control.RetryResult, error) {
	status, found := b.Report().FindPod(name)
	result := control.RetryResult{Outcome: control.RetryStarted, Update: status.Update, Message: status.Message}
	result.CanceledRollback = status.Reason == pod.ReasonRollingBack
	switch {
	case !found:
		return control.RetryResult{}, pod.ErrNotFound
	case status.Update == pod.UpdateRejected:
		return control.RetryResult{}, fmt.Errorf("pod %s: %w", name, &control.Error{Code: control.CodeManifestRejected, Message: status.Message})
	case status.Update == pod.UpdateCurrent || status.Update == pod.UpdateProgressing:
		result.Outcome = control.RetryNotNeeded
	case status.Phase == pod.PhaseStopped:
		result.Outcome = control.RetryDeferred
	}
	return result, nil
}

// WaitForUpdate blocks while the pod is Progressing, and fails with its status message if it has one.
func (b *fakeBackend) WaitForUpdate(ctx context.Context, name pod.Name) error {
	for {
		changed := b.Changed()
		if status, _ := b.Report().FindPod(name); status.Update != pod.UpdateProgressing {
			if status.Message != "" {
				return fmt.Errorf("pod %s: %s", name, status.Message)
			}
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (b *fakeBackend) ListHistory(name pod.Name) ([]pod.HistoryEntry, error) {
	if _, found := b.Report().FindPod(name); !found {
		return nil, pod.ErrNotFound
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.history, nil
}

func (b *fakeBackend) findEntry(name pod.Name, number int) (pod.HistoryEntry, error) {
	entries, err := b.ListHistory(name)
	if err != nil {
		return pod.HistoryEntry{}, err
	}
	for _, entry := range entries {
		if entry.Number == number {
			return entry, nil
		}
	}
	notFound := &control.Error{Code: control.CodeRevisionNotFound, Message: fmt.Sprintf("no revision %d", number)}
	return pod.HistoryEntry{}, fmt.Errorf("pod %s: %w", name, notFound)
}

// ReadManifest returns a text that has an escape sequence, a CRLF and invalid UTF-8, and no final newline.
func (b *fakeBackend) ReadManifest(name pod.Name, number int) (string, error) {
	if _, err := b.findEntry(name, number); err != nil {
		return "", err
	}
	return fmt.Sprintf("revision: %d\r\n# \x1b[2J\xff", number), nil
}

// Rollback selects revision 1 by default, and returns the entry's cause as a warning.
func (b *fakeBackend) Rollback(_ context.Context, name pod.Name, number int) (control.RollbackResult, error) {
	entry, err := b.findEntry(name, max(1, number))
	result := control.RollbackResult{Entry: entry, RevisionID: "target"}
	if entry.Cause != "" {
		result.Warnings = []string{entry.Cause}
	}
	return result, err
}

func (b *fakeBackend) WaitForRollback(ctx context.Context, name pod.Name, revisionID pod.Hash) error {
	if revisionID != "target" {
		return fmt.Errorf("unexpected revision ID %q", revisionID)
	}
	return b.WaitForUpdate(ctx, name)
}
