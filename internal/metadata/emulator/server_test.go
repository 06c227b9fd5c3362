package emulator_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"berth/internal/metadata"
	"berth/internal/metadata/emulator"
	"berth/test/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func startServer(t *testing.T) *emulator.Server {
	server, err := emulator.Start("127.0.0.1:0")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, server.Close()) })
	return server
}

// sendRequest returns "CODE BODY" for status 200 and "CODE" otherwise, and the ETag. A nil header means a valid one.
func sendRequest(t *testing.T, s *emulator.Server, method, path, body string, header http.Header) (string, string) {
	t.Helper()
	req, err := http.NewRequest(method, "http://"+s.Addr()+"/computeMetadata/v1/"+path, strings.NewReader(body))
	testutil.RequireNoError(t, err)
	req.Header = header
	if header == nil {
		req.Header = http.Header{"Metadata-Flavor": {"Google"}}
	}
	resp, err := http.DefaultClient.Do(req)
	testutil.RequireNoError(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	testutil.RequireNoError(t, err)
	if resp.StatusCode != http.StatusOK {
		data = nil
	}
	return strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", string(data))), resp.Header.Get("ETag")
}

func TestServer_Reads(t *testing.T) {
	s := startServer(t)
	testutil.RequireNoError(t, s.ReplaceInstanceAttributes(map[string]string{"my-key": "v"}))
	const projectJSON = `{"attributes":{},"numericProjectId":100000000001,"projectId":"local-project"}`
	for path, expected := range map[string]string{
		"instance/attributes/my-key":                                `200 v`,
		"instance/attributes/my-key?alt=json":                       `200 "v"`,
		"instance/attributes/My-Key":                                `404`,
		"instance/attributes":                                       `200 my-key`,
		"instance/attributes/?recursive=true":                       `200 {"my-key":"v"}`,
		"instance/attributes/?wait_for_change=true&last_etag=0":     `200 my-key`,
		"instance/attributes/?wait_for_change=true&timeout_sec=0":   `200 my-key`,
		"instance/attributes/?wait_for_change=true&timeout_sec=1.5": `400`,
		"project/?recursive=true":                                   `200 ` + projectJSON,
		"instance/disks/0/device-name":                              `200 persistent-disk-0`,
		"":                                                          "200 instance/\nproject/",
	} {
		if got, _ := sendRequest(t, s, "GET", path, "", nil); got != expected {
			t.Errorf("%s: expected %s, got %s", path, expected, got)
		}
	}
	tree, _ := sendRequest(t, s, "GET", "?recursive=true", "", nil)
	if !strings.Contains(tree, `"serviceAccounts"`) || strings.Contains(tree, "local-token") {
		t.Errorf("recursive read: expected service accounts without their token, got %s", tree)
	}
	for _, header := range []http.Header{{}, {"Metadata-Flavor": {"Google"}, "X-Forwarded-For": {"10.0.0.1"}}} {
		if got, _ := sendRequest(t, s, "GET", "instance/id", "", header); got != "403" {
			t.Errorf("%v: got %s", header, got)
		}
	}
	if got, _ := sendRequest(t, s, "PUT", "instance/attributes/my-key", "w", nil); got != "405" {
		t.Errorf("PUT of an attribute: expected 405, got %s", got)
	}

	_, before := sendRequest(t, s, "GET", "instance/attributes/?recursive=true", "", nil)
	testutil.RequireNoError(t, s.SetProjectAttribute("other", "x"))
	if _, after := sendRequest(t, s, "GET", "instance/attributes/?recursive=true", "", nil); after != before || before == "" {
		t.Errorf("a project key changed the instance's ETag from %q to %q", before, after)
	}

	t.Setenv(metadata.HostEnv, s.Addr())
	if id, err := metadata.New().GetIdentity(t.Context()); err != nil || id != emulator.DefaultMachine().Identity {
		t.Errorf("got %+v, %v", id, err)
	}
}

func TestServer_AttributeLimits(t *testing.T) {
	s := startServer(t)
	largestValue := strings.Repeat("x", 256<<10)
	testutil.RequireNoError(t, s.SetInstanceAttribute("a", largestValue))
	testutil.RequireNoError(t, s.SetInstanceAttribute("a", largestValue))
	testutil.RequireNoError(t, s.SetProjectAttribute(strings.Repeat("k", 128), largestValue))
	for key, value := range map[string]string{"": "", "a.b": "", strings.Repeat("k", 129): "", "a": largestValue + "x", "b": largestValue} {
		if s.SetInstanceAttribute(key, value) == nil {
			t.Errorf("key %q with %d bytes was accepted", key, len(value))
		}
	}
	if got, _ := sendRequest(t, s, "GET", "instance/attributes/", "", nil); got != "200 a" {
		t.Errorf("a rejected key was stored: %s", got)
	}
}

func TestServer_GuestAttributes(t *testing.T) {
	s := startServer(t)
	const dir = "instance/guest-attributes/"
	if got, _ := sendRequest(t, s, "PUT", dir+"ns/key", "v", nil); got != "403" {
		t.Errorf("guest attributes disabled: expected 403, got %s", got)
	}
	testutil.RequireNoError(t, s.SetProjectAttribute("enable-guest-attributes", "TRUE"))
	for _, step := range []struct{ method, body, expected string }{
		{"PUT", "v", "200"},
		{"GET", "", "200 v"},
		{"PUT", strings.Repeat("x", 256<<10+1), "400"},
	} {
		if got, _ := sendRequest(t, s, step.method, dir+"ns/key", step.body, nil); got != step.expected {
			t.Errorf("%s: expected %s, got %s", step.method, step.expected, got)
		}
	}
	if value, _ := s.GetGuestAttribute("ns/key"); value != "v" {
		t.Errorf("got %q", value)
	}
}
