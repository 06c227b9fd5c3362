package dev

import (
	"context"
	"errors"
	"reflect"
	"time"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
)

// retryTimeout limits one retry request, which delays the next sync of the files.
const retryTimeout = 5 * time.Second

// retryPod retries the pod's update if it has failed, and prints a notice unless there was nothing to retry.
func retryPod(ctx context.Context, client control.Client, name pod.Name, console *console) {
	requestCtx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	switch result, err := client.Retry(requestCtx, name); {
	case ctx.Err() != nil || errors.Is(err, pod.ErrNotFound) || errors.Is(err, control.ErrAgentUnavailable):
		// The session is ending, or the first deploy has not begun.
	case err != nil:
		console.printNotice("retry: %v", err)
	case result.Outcome == control.RetryStarted:
		console.printNotice("pod %s: its file was saved again; retrying", name)
	}
}

// haveSameMeaning reports whether two manifests for key differ at most in comments, formatting and signature.
func haveSameMeaning(key, first, second string) bool {
	firstResult, firstErr := cmdutil.ParseManifest("", key, first)
	secondResult, secondErr := cmdutil.ParseManifest("", key, second)
	return firstErr == nil && secondErr == nil && reflect.DeepEqual(firstResult.ListSpecs(), secondResult.ListSpecs())
}
