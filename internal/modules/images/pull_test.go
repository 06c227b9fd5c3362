package images

import (
	"context"
	"errors"
	"testing"

	"berth/internal/manager"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/image"
	"berth/internal/resource/secret"
	"berth/test/testutil"
)

// newModule returns a module with an empty store, for which every pull secret fails with pullSecretErr.
func newModule(t *testing.T, pullSecretErr error) *Module {
	module := New(manager.New(manager.Options{}), Config{}, Dependencies{
		FetchPullSecrets: func(context.Context, []pod.SecretRef) (*secret.Set, error) { return nil, pullSecretErr },
	})
	options := image.Options{BootID: "boot-1", HTTPClients: httpclient.NewFactory(httpclient.Options{}), Logger: module.Log()}
	module.store = testutil.MustGet(image.Open(t.TempDir(), options))
	return module
}

// newRevision returns a revision whose image is never requested from a registry.
func newRevision(ref string) *lifecycle.Revision {
	return &lifecycle.Revision{Spec: pod.Spec{Containers: []pod.Container{{Name: "app", Image: ref, PullPolicy: pod.PullNever}}}}
}

func TestAppliesTo(t *testing.T) {
	module, revision := newModule(t, nil), newRevision("localhost/app:1")
	testutil.AssertEqual(t, "with an image", module.AppliesTo(revision), true)
	revision.Spec.Containers[0] = pod.Container{Artifact: &pod.Artifact{}}
	testutil.AssertEqual(t, "with an artifact", module.AppliesTo(revision), false)
}

func TestFetchContents_ErrorReasons(t *testing.T) {
	module := newModule(t, pod.WithReason(errors.New("HTTP 403"), pod.ReasonSecretUnavailable))
	request := &launcher.Request{Revision: newRevision("localhost/app:1")}
	testutil.AssertEqual(t, "missing image", pod.ReasonOf(module.FetchContents(t.Context(), request)), pod.ReasonImagePullFailed)
	request.Revision.Spec.PullSecrets = []pod.SecretRef{{Name: "login"}}
	testutil.AssertEqual(t, "missing pull secret", pod.ReasonOf(module.FetchContents(t.Context(), request)), pod.ReasonSecretUnavailable)
}

func TestHandleUnresolvedTags(t *testing.T) {
	resolveErr := errors.New("connection refused")
	for name, test := range map[string]struct {
		current  *lifecycle.Revision
		expected error
	}{
		"first revision": {},
		"other tag":      {current: newRevision("localhost/app:0")},
		// The stored resolution of the tag may be older than the current image, so it is not used instead.
		"current image is not stored": {current: newRevision("localhost/app:1"), expected: resolveErr},
	} {
		t.Run(name, func(t *testing.T) {
			request := &launcher.Request{Revision: newRevision("localhost/app:1"), Current: test.current}
			request.Contents.Images = map[string]*image.Image{"app": {ResolveError: resolveErr}}
			testutil.AssertEqual(t, "error", newModule(t, nil).handleUnresolvedTags(request), test.expected)
			testutil.AssertDeepEqual(t, request.Warnings, []string{"using the stored image for localhost/app:1: connection refused"})
		})
	}
}
