// Package fakecloud serves the fake Compute, Storage, Logging and Secret Manager APIs on loopback, and provides the environment
// in which the built command line uses them.
package fakecloud

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"berth/internal/fleet/gce"
	"berth/internal/metadata/emulator"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakelogging"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/fakestorage"
)

// Zone is the zone in gcloud's configuration.
const Zone = "local-west1-a"

// Cloud is one project.
type Cloud struct {
	Compute *fakecompute.Server
	// Storage accepts the metadata emulator's default token as that of fakecompute.DefaultServiceAccount.
	Storage *fakestorage.Server
	Logging *fakelogging.Server
	// Secrets serves the command line. To give an agent the same secrets, serve it as fakesecrets.Host with fakegoogle.
	Secrets *fakesecrets.Server
	// Env selects the fakes' endpoints, and a gcloud directory with the project, Zone, and credentials that name no project.
	Env []string
}

// New starts the servers, which stop when the test ends.
func New(t testing.TB, options fakecompute.Options) *Cloud {
	t.Helper()
	c := &Cloud{Compute: fakecompute.New(options), Storage: fakestorage.New(fakecompute.Token)}
	c.Storage.AddToken(emulator.DefaultMachine().Token, fakecompute.DefaultServiceAccount)
	computeServer, storageServer := httptest.NewServer(c.Compute), httptest.NewServer(c.Storage)
	c.Logging = fakelogging.New()
	loggingServer := httptest.NewServer(c.Logging)
	c.Secrets = &fakesecrets.Server{}
	secretsServer := httptest.NewServer(c.Secrets)
	t.Cleanup(secretsServer.Close)
	t.Cleanup(loggingServer.Close)
	t.Cleanup(computeServer.Close)
	t.Cleanup(storageServer.Close)

	credentials, err := fakecompute.GenerateServiceAccountKey(computeServer.URL, "")
	testutil.RequireNoError(t, err)
	configDir := t.TempDir()
	properties := fmt.Appendf(nil, "[core]\nproject = %s\n\n[compute]\nzone = %s\n", fakecompute.ProjectID, Zone)
	testutil.RequireNoError(t, errors.Join(
		os.Mkdir(filepath.Join(configDir, "configurations"), 0o700),
		os.WriteFile(filepath.Join(configDir, "active_config"), []byte("default"), 0o600),
		os.WriteFile(filepath.Join(configDir, "configurations", "config_default"), properties, 0o600),
		os.WriteFile(filepath.Join(configDir, "application_default_credentials.json"), credentials, 0o600),
	))
	c.Env = []string{
		"CLOUDSDK_CONFIG=" + configDir,
		gce.EndpointEnv + "=" + computeServer.URL + fakecompute.BasePath,
		gce.LoggingEndpointEnv + "=" + loggingServer.URL,
		gce.ResourceManagerEndpointEnv + "=" + computeServer.URL,
		gce.SecretManagerEndpointEnv + "=" + secretsServer.URL,
		gce.StorageEndpointEnv + "=" + storageServer.URL + fakestorage.BasePath,
	}
	return c
}
