//go:build linux

package artifact

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/httpclient"
	"berth/internal/pod"
	"berth/internal/resource/trust"
	"berth/test/testutil"
	"berth/test/testutil/fakehosts"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	baseURL = "https://files.test"
	token   = "vm-token"
)

// fixture is a Store whose HTTP clients reach one local server under every host name.
type fixture struct {
	*testing.T
	store *Store
	opts  Options
	dir   string

	mu       sync.Mutex
	handlers map[string]http.HandlerFunc
	requests []*http.Request
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, dir: filepath.Join(t.TempDir(), "artifacts"), handlers: map[string]http.HandlerFunc{}}
	testutil.RequireNoError(f, os.Chmod(filepath.Join(filepath.Dir(f.dir), ".."), 0o711))
	hosts := fakehosts.Serve(t, f)
	hosts.GetToken = func(context.Context) (string, error) { return token, nil }
	f.opts = Options{BootID: "first", Logger: slog.New(slog.DiscardHandler), HTTPClients: httpclient.NewFactory(hosts)}
	f.setTrustOptions(trust.Options{})
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	f.requests = append(f.requests, r)
	handler := f.handlers[r.URL.Path]
	f.mu.Unlock()
	if handler == nil {
		handler = http.NotFound
	}
	handler(w, r)
}

func (f *fixture) setHandler(path string, handler http.HandlerFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.handlers[path] = handler
}

func (f *fixture) serveFile(path, content string) {
	f.setHandler(path, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	})
}

// takeRequests returns the requests received since the previous call.
func (f *fixture) takeRequests() (requests []*http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	requests = f.requests
	f.requests = nil
	return requests
}

func (f *fixture) setTrustOptions(opts trust.Options) {
	f.opts.TrustPolicy, _ = trust.Load(opts)
	f.reopenStore()
}

func (f *fixture) reopenStore() {
	var err error
	f.store, err = Open(f.dir, f.opts)
	testutil.RequireNoError(f, err)
}

// runScript runs script in a directory whose bin/launch prints text, and returns its standard output.
func (f *fixture) runScript(text, script string) string {
	f.Helper()
	cmd := exec.Command("sh", "-ec", `mkdir bin; printf '#!/bin/sh\nprintf %s' "$0" >bin/launch; chmod 755 bin/launch; `+script, text)
	cmd.Dir = f.TempDir()
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	testutil.RequireNoError(f, err)
	return string(out)
}

func (f *fixture) buildArchive(text string) string { return f.runScript(text, "tar cz .") }

func newRequest(url string) InstallRequest {
	return InstallRequest{Pod: "web", PodID: "hello", Artifact: pod.Artifact{URL: url}}
}

func computeChecksum(content string) string { return string(pod.ComputeHash(content)) }

// mustInstall installs req and asserts that its bin/launch prints text.
func (f *fixture) mustInstall(req InstallRequest, text string) Installation {
	f.Helper()
	install, err := f.store.Install(f.Context(), req)
	testutil.RequireNoError(f, err)
	install.Release()
	out, err := exec.Command(filepath.Join(install.Dir, "bin", "launch")).Output()
	if string(out) != text || err != nil {
		f.Fatalf("bin/launch printed %q, %v; expected %q", out, err, text)
	}
	return install
}

type errorClass int

const (
	classRetryable errorClass = iota
	classPermanent
	classUnverified
)

// assertInstallError asserts that Install fails with the expected class and cause, and adds nothing to the store.
func (f *fixture) assertInstallError(req InstallRequest, expected errorClass, cause string) {
	f.Helper()
	before, _ := os.ReadDir(f.dir)
	_, err := f.store.Install(f.Context(), req)
	isPermanent := errdefs.IsPermanent(err)
	hasExpectedClass := isPermanent == (expected != classRetryable) && errors.Is(err, ErrUnverified) == (expected == classUnverified)
	if err == nil || !strings.Contains(err.Error(), cause) || !hasExpectedClass {
		f.Errorf("got %v (permanent: %v); expected class %d and %q", err, isPermanent, expected, cause)
	}
	if after, _ := os.ReadDir(f.dir); len(after) != len(before) {
		f.Errorf("store entries after a failed Install: %v", after)
	}
}
