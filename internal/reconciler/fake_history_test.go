package reconciler_test

import (
	"context"
	"errors"
	"strings"

	"berth/internal/api/control"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
)

// In the tests of the history, a manifest is the name of an image, and its hash is that name with manifestHashPrefix.
const manifestHashPrefix = "hash-of-"

func (r *fakeRecords) ReadManifest(name pod.Name, hash pod.Hash) (string, error) {
	return strings.TrimPrefix(string(hash), manifestHashPrefix), r.calls.recordCall(context.Background(), "ReadManifest", name)
}

// AdmitManifest rejects a manifest whose name starts with "revoked".
func (i *fakeIntents) AdmitManifest(_ pod.Name, declaration pod.Declaration) (*pod.Spec, error) {
	if strings.HasPrefix(declaration.Manifest, "revoked") {
		return nil, pod.WithReason(errors.New("the key is revoked"), pod.ReasonUntrusted)
	}
	return newSpec(declaration.Manifest), nil
}

func (i *fakeIntents) InvalidateIntent(pod.Name) {}

// newManifestIntent returns the admitted intent for the manifest image.
func newManifestIntent(image string) lifecycle.Intent {
	return lifecycle.Intent{
		Presence: lifecycle.PresencePresent, Hash: pod.Hash(manifestHashPrefix + image), Spec: newSpec(image),
		Source: pod.SourceInstance, Key: "berth-pod-web", Manifest: image,
	}
}

// retryPod calls Retry, and returns its outcome.
func (f *fixture) retryPod(name pod.Name) control.RetryOutcome {
	f.t.Helper()
	result, err := f.Retry(f.t.Context(), name)
	testutil.RequireNoError(f.t, err)
	return result.Outcome
}
