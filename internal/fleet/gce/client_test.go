package gce

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/metadata"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/fakemetadata"
)

func TestConnect(t *testing.T) {
	cloud := fakecompute.New(fakecompute.Options{})
	server := httptest.NewServer(cloud)
	defer server.Close()
	vm, err := fakemetadata.Start("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer vm.Close()
	machine := fakemetadata.DefaultMachine()
	machine.Token = fakecompute.Token
	vm.SetMachine(machine)
	account, err := fakecompute.GenerateServiceAccountKey(server.URL, fakecompute.ProjectID)
	file := filepath.Join(t.TempDir(), "key.json")
	if err != nil || os.WriteFile(file, account, 0o600) != nil {
		t.Fatal("cannot create the key file: ", err)
	}
	for name, value := range map[string]string{
		"HOME": t.TempDir(), "CLOUDSDK_CONFIG": "", "CLOUDSDK_CORE_PROJECT": "", "GOOGLE_CLOUD_PROJECT": "",
		"GOOGLE_APPLICATION_CREDENTIALS": file,
		metadata.HostEnv:                 vm.Addr(), EndpointEnv: server.URL + "/compute/v1",
	} {
		t.Setenv(name, value)
	}
	assertConnects := func() {
		t.Helper()
		client, err := Connect(t.Context(), "")
		if err == nil {
			_, err = client.NewBackend(selectWebRole()).ListNodes(t.Context())
		}
		if err != nil {
			t.Fatal(err)
		}
		if token, err := FetchAccessToken(t.Context()); token != fakecompute.Token {
			t.Fatalf("FetchAccessToken: expected %q, got %q, %v", fakecompute.Token, token, err)
		}
	}

	assertConnects()
	if vm.RequestCount() > 0 {
		t.Error("the metadata server was queried although a key file is set")
	}
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	assertConnects()
	if vm.RequestCount() == 0 {
		t.Error("the VM's service account was not used")
	}

	t.Setenv(EndpointEnv, "ftp:///compute/v1/")
	if _, err := Connect(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "use an https URL") {
		t.Errorf("invalid endpoint: got %v", err)
	}
}
