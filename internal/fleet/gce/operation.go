package gce

import (
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"berth/internal/platform/syncutil"
)

// operationError is the error of a completed operation. A retry must repeat the read that preceded the operation.
type operationError struct{ cause *googleapi.Error }

func (e operationError) Error() string { return "the operation failed: " + e.cause.Message }
func (e operationError) Unwrap() error { return e.cause }

// runOperation sends call, which writes in region, waits until the resulting operation is done, and returns its error.
func (c *Client) runOperation[R request[R, *compute.Operation]](ctx context.Context, region string, call R) error {
	op, err := sendRequest(ctx, c.quotas.getWriteCost(region), call)
	if err != nil {
		return err
	}
	zone := op.Zone
	for op.Status != "DONE" {
		waitStart := time.Now()
		if zone != "" {
			op, err = sendRequest(ctx, c.quotas.getWaitCost(region), c.api.ZoneOperations.Wait(c.project, path.Base(zone), op.Name))
		} else {
			op, err = sendRequest(ctx, c.quotas.getWaitCost(region), c.api.RegionOperations.Wait(c.project, region, op.Name))
		}
		if err != nil {
			return err
		}
		// An overloaded server may return from operations.wait immediately. Poll at most once per second.
		if op.Status != "DONE" && !syncutil.Sleep(ctx, time.Second-time.Since(waitStart)) {
			return ctx.Err()
		}
	}
	if op.Error == nil {
		return nil
	}
	cause := &googleapi.Error{Code: int(op.HttpErrorStatusCode), Message: op.HttpErrorMessage}
	if len(op.Error.Errors) > 0 {
		cause.Message = op.Error.Errors[0].Message
	}
	return operationError{cause}
}

// retryOnConflict repeats a read and a write after a fingerprint mismatch, or after the write's operation fails with a transient
// error. readModifyWrite returns the fingerprint that it has read. An organization policy fails a write with the same status
// as a mismatch does, so that status is final if it recurs with the same fingerprint.
func retryOnConflict(ctx context.Context, readModifyWrite func() (fingerprint string, err error)) error {
	var rejectedFingerprints []string
	shouldRetry := false
	return newRetryPolicy(func(error) bool { return shouldRetry }).Retry(ctx, func() error {
		fingerprint, err := readModifyWrite()
		_, isOperationError := errors.AsType[operationError](err)
		shouldRetry = isOperationError && isRetryable(err)
		if hasStatusCode(err, http.StatusPreconditionFailed) {
			shouldRetry = !slices.Contains(rejectedFingerprints, fingerprint)
			rejectedFingerprints = append(rejectedFingerprints, fingerprint)
		}
		return err
	})
}
