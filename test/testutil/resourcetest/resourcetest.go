// Package resourcetest creates secrets and artifacts for unit tests, without a socket and without root.
package resourcetest

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/resource/artifact"
	"berth/internal/resource/secret"
	"berth/internal/resource/trust"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/fakesecrets"
)

const (
	// SecretName is the resource name of the secret in NewSecretSet.
	SecretName = "projects/test-project/secrets/password"
	// Redacted replaces a secret value in redacted text.
	Redacted = "[secret]"
)

// handlerTransport passes each request, with a bearer token, directly to a handler.
type handlerTransport struct{ handler http.Handler }

func (t handlerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer test")
	recorder := httptest.NewRecorder()
	t.handler.ServeHTTP(recorder, request)
	return recorder.Result(), nil
}

// NewSecretResolver returns a resolver that reads from server.
func NewSecretResolver(server *fakesecrets.Server) *secret.Resolver {
	return secret.NewResolver(secret.Options{
		Client:     &http.Client{Transport: handlerTransport{server}},
		GetProject: func(context.Context) (string, error) { return "test-project", nil },
	})
}

// NewSecretVariable returns the variable PASSWORD, which references SecretName.
func NewSecretVariable() pod.EnvVar {
	return pod.EnvVar{Name: "PASSWORD", Secret: &pod.SecretRef{Name: SecretName, Key: "latest"}}
}

// NewSecretSet returns a set in which NewSecretVariable has the given value.
func NewSecretSet(t testing.TB, value string) *secret.Set {
	t.Helper()
	server := new(fakesecrets.Server)
	testutil.RequireNoError(t, server.AddVersion(SecretName, value))
	spec := &pod.Spec{Containers: []pod.Container{{Name: "app", Env: []pod.EnvVar{NewSecretVariable()}}}}
	set, err := NewSecretResolver(server).Fetch(t.Context(), spec)
	testutil.RequireNoError(t, err)
	return set
}

// WriteArtifact writes an archive of executable files with the given names, and returns a reference to it.
func WriteArtifact(t testing.TB, fileNames ...string) *pod.Artifact {
	t.Helper()
	var entries []archive.Entry
	for _, name := range fileNames {
		entries = append(entries, archive.File(name, "#!/bin/sh\n"))
	}
	path := filepath.Join(t.TempDir(), "app.tar.gz")
	testutil.RequireNoError(t, os.WriteFile(path, archive.Gzip(archive.Tar(entries...)), 0o644))
	return &pod.Artifact{URL: "file://" + filepath.ToSlash(path)}
}

// ArtifactStore is an artifact.Store in a temporary directory that accepts unsigned artifacts.
type ArtifactStore struct {
	*artifact.Store
	t testing.TB
}

// NewArtifactStore returns an empty store.
func NewArtifactStore(t testing.TB) ArtifactStore {
	t.Helper()
	store, err := artifact.Open(t.TempDir(), artifact.Options{
		BootID: "boot-1", HTTPClients: httpclient.NewFactory(httpclient.Options{}),
		TrustPolicy: testutil.MustGet(trust.Load(trust.Options{})), Logger: slog.New(slog.DiscardHandler),
	})
	testutil.RequireNoError(t, err)
	return ArtifactStore{Store: store, t: t}
}

// CountReleased returns the number of installations that have no unreleased reference.
func (s ArtifactStore) CountReleased() int {
	s.t.Helper()
	releasedCount := 0
	options := artifact.PruneOptions{DryRun: true, OnRemove: func(string, int64) { releasedCount++ }}
	_, err := s.Prune(s.t.Context(), func() []string { return nil }, options)
	testutil.RequireNoError(s.t, err)
	return releasedCount
}
