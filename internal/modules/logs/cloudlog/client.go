// Package cloudlog exports pod output and events to Cloud Logging.
//
// The logs on disk are the only queue: memory use is one batch regardless of the length of an outage, and a pod's writes
// never block on the export. The cursor of each log is stored after a batch is accepted, so a restart skips nothing and
// resends at most one batch. That batch has the same insert IDs, so Cloud Logging deduplicates it.
package cloudlog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"berth/internal/api/logentry"
	"berth/internal/metadata"
	"berth/internal/platform/httpclient"
)

const writeEntriesURL = "https://logging.googleapis.com/v2/entries:write"

// errAccessDenied marks a failure that persists until the VM's service account, its scopes or the project are reconfigured.
var errAccessDenied = errors.New("the VM needs the logging.write scope and roles/logging.logWriter, and the Logging API must be enabled")

// rejectedEntriesError reports invalid entries. The other entries of the request were stored.
type rejectedEntriesError struct {
	message string
	// indexes is empty if the whole request was rejected.
	indexes []int
}

func (r *rejectedEntriesError) Error() string { return "Cloud Logging rejected entries: " + r.message }

type monitoredResource struct {
	Type   string            `json:"type"`
	Labels map[string]string `json:"labels"`
}

// writeRequest is the body of entries.write.
type writeRequest struct {
	Resource       monitoredResource `json:"resource"`
	Labels         map[string]string `json:"labels"`
	Entries        []entry           `json:"entries"`
	PartialSuccess bool              `json:"partialSuccess"`
}

// writeEntries makes one entries.write call.
func writeEntries(ctx context.Context, client *http.Client, identity metadata.Identity, entries []entry) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(writeRequest{
		Resource: monitoredResource{
			Type:   logentry.ResourceType,
			Labels: map[string]string{"project_id": identity.Project, "instance_id": identity.InstanceID, logentry.ResourceLabelZone: identity.Zone},
		},
		Labels:         map[string]string{logentry.LabelInstance: identity.Name},
		Entries:        entries,
		PartialSuccess: true,
	})
	if err != nil {
		return &rejectedEntriesError{message: err.Error()}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, writeEntriesURL, &body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	if errors.Is(err, httpclient.ErrNoToken) && errors.Is(err, metadata.ErrNoServiceAccount) {
		return fmt.Errorf("write to Cloud Logging: %w: %w", metadata.ErrNoServiceAccount, errAccessDenied)
	}
	if err != nil {
		return fmt.Errorf("write to Cloud Logging: %w", errors.Unwrap(err))
	}
	defer resp.Body.Close()
	return parseResponseError(resp)
}

// parseResponseError returns nil for status 200, and otherwise the error that resp describes.
func parseResponseError(resp *http.Response) error {
	var response struct {
		Error struct {
			Message string `json:"message"`
			Details []struct {
				LogEntryErrors map[int]struct{} `json:"logEntryErrors"`
			} `json:"details"`
		} `json:"error"`
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<20)) // if the body is unreadable, the status code determines the error
	_ = json.Unmarshal(text, &response)
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		r := &rejectedEntriesError{message: fmt.Sprintf("%.300s", response.Error.Message)}
		for _, detail := range response.Error.Details {
			r.indexes = slices.AppendSeq(r.indexes, maps.Keys(detail.LogEntryErrors))
		}
		return r
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return fmt.Errorf("write to Cloud Logging: %s: %.300s: %w", resp.Status, response.Error.Message, errAccessDenied)
	}
	return fmt.Errorf("write to Cloud Logging: %s: %.300s", resp.Status, response.Error.Message)
}

// selectRejected returns the elements of entries, the request's entries, that were not stored.
func (r *rejectedEntriesError) selectRejected(entries []entry) []entry {
	var rejected []entry
	for i, e := range entries {
		if len(r.indexes) == 0 || slices.Contains(r.indexes, i) {
			rejected = append(rejected, e)
		}
	}
	return rejected
}
