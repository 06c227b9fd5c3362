//go:build linux

package artifact

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"berth/internal/platform/account"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/archive"
)

func TestInstall_FormatsAndSources(t *testing.T) {
	f := newFixture(t)
	zipped := archive.Zip(archive.File("bin/launch", "#!/bin/sh\nprintf hi"))

	for _, archive := range []string{f.buildArchive("hi"), f.runScript("hi", "tar c . | zstd -c"), string(zipped)} {
		path := filepath.Join(t.TempDir(), "a b")
		testutil.RequireNoError(f, os.WriteFile(path, []byte(archive), 0o600))
		f.serveFile("/app", archive)
		for _, url := range []string{baseURL + "/app", path, "file://" + strings.ReplaceAll(path, " ", "%20")} {
			req := newRequest(url)
			var done, total int64
			req.OnProgress = func(doneBytes, totalBytes int64) {
				done = doneBytes
				total = totalBytes
			}
			if got := f.mustInstall(req, "hi"); got.Digest != "sha256:"+computeChecksum(archive) || done != int64(len(archive)) || total != done {
				t.Errorf("%s: digest %s after %d of %d bytes", url, got.Digest, done, total)
			}
		}
	}
}

func TestInstall_SendsTokenOnlyToCloudStorage(t *testing.T) {
	f := newFixture(t)
	f.serveFile("/bucket/dir/a b?%41.tar.gz", f.buildArchive("hi"))
	f.mustInstall(newRequest("gs://bucket/dir/a b?%41.tar.gz#17"), "hi")
	r := f.takeRequests()[0]
	if r.Host != "storage.googleapis.com" || r.Header.Get("Authorization") != "Bearer "+token || r.URL.RawQuery != "generation=17" {
		t.Errorf("got a request for %s%s with headers %v", r.Host, r.URL, r.Header)
	}
	f.mustInstall(newRequest(baseURL+"/bucket/dir/a%20b%3F%2541.tar.gz"), "hi")
	if r := f.takeRequests()[0]; r.Header.Get("Authorization") != "" {
		t.Errorf("sent %v", r.Header)
	}
	f.setHandler("/bucket/private", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	f.assertInstallError(newRequest("gs://bucket/private"), classRetryable, "roles/storage.objectViewer")
}

func TestInstall_Errors(t *testing.T) {
	f := newFixture(t)
	archive := f.buildArchive("hi")
	f.serveFile("/app", archive)
	f.serveFile("/page", "<html>sign in</html>")
	f.setHandler("/cut", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100000")
		_, _ = io.WriteString(w, archive[:len(archive)/2])
	})
	f.setHandler("/drop", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	f.assertInstallError(newRequest(baseURL+"/absent"), classRetryable, "404")
	f.assertInstallError(newRequest("/absent"), classRetryable, "no such file")
	f.assertInstallError(newRequest(baseURL+"/cut"), classRetryable, "truncated")
	f.assertInstallError(newRequest(baseURL+"/page"), classPermanent, "invalid or truncated tar")
	f.assertInstallError(newRequest("/dev/zero"), classPermanent, "not a regular file")
	f.assertInstallError(newRequest("ftp://files.test/app"), classPermanent, "use https")
	f.assertInstallError(newRequest("gs://bucket"), classPermanent, "gs://BUCKET/OBJECT")
	for _, url := range []string{
		"https://u:hunter2@files.test/drop?sig=hunter2", "https://files.test/absent?sig=hunter2", "https://files.test:x/?hunter2",
	} {
		if _, err := f.store.Install(t.Context(), newRequest(url)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	}

	plain := newRequest("http://files.test/app")
	f.assertInstallError(plain, classPermanent, "plain HTTP")
	plain.Artifact.SHA256 = computeChecksum(archive)
	f.mustInstall(plain, "hi")
	for _, path := range []string{"/app", "/page"} {
		wrong := newRequest(baseURL + path)
		wrong.Artifact.SHA256 = computeChecksum("other")
		f.assertInstallError(wrong, classUnverified, "sha256 mismatch")
	}
}

func TestInstall_CancellationRemovesPartialFiles(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	archive := f.buildArchive("hi")
	f.setHandler("/app", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, archive[:20])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	req := newRequest(baseURL + "/app")
	req.OnProgress = func(int64, int64) { cancel() }
	_, err := f.store.Install(ctx, req)
	if remaining, _ := os.ReadDir(f.dir); !errors.Is(err, context.Canceled) || errdefs.IsPermanent(err) || len(remaining) > 0 {
		t.Errorf("got error %v and store entries %v", err, remaining)
	}
}

func TestInstall_CacheReuse(t *testing.T) {
	f := newFixture(t)
	first := f.buildArchive("1")
	unpinned := newRequest(baseURL + "/latest")
	f.serveFile("/latest", first)
	one := f.mustInstall(unpinned, "1")
	testutil.RequireNoError(f, os.WriteFile(one.Dir+"/made-while-running", nil, 0o644))
	if _, err := os.Stat(f.mustInstall(unpinned, "1").Dir + "/made-while-running"); err != nil {
		t.Errorf("an identical archive replaced the existing installation: %v", err)
	}
	f.serveFile("/latest", f.buildArchive("2"))
	f.mustInstall(unpinned, "2")

	version := strings.Repeat("ab", 20) + "-rc1"
	f.serveFile("/app_"+version+".tar.gz", first)
	versioned := newRequest(baseURL + "/app_" + version + ".tar.gz")
	pinned := unpinned
	pinned.Digest = one.Digest
	withChecksum := unpinned
	withChecksum.Artifact.SHA256 = computeChecksum(first)
	if got := f.mustInstall(versioned, "1").Version; got != version || one.Version != "" {
		t.Errorf("the versions are %q and %q", got, one.Version)
	}
	f.takeRequests()
	for _, req := range []InstallRequest{versioned, pinned, withChecksum} {
		f.mustInstall(req, "1")
	}
	if requests := f.takeRequests(); len(requests) > 0 {
		t.Errorf("unexpected request for %s", requests[0].URL)
	}

	testutil.RequireNoError(f, os.RemoveAll(one.Dir))
	f.assertInstallError(pinned, classUnverified, "sha256 mismatch")
	f.serveFile("/latest", first)
	f.mustInstall(pinned, "1")
}

func TestOpen_RebootKeepsOnlySyncedInstallations(t *testing.T) {
	f := newFixture(t)
	f.serveFile("/app", f.buildArchive("hi"))
	synced := f.mustInstall(newRequest(baseURL+"/app"), "hi")
	testutil.RequireNoError(f, f.store.Sync(t.Context()))
	fresh := f.mustInstall(newRequest(baseURL+"/app?2"), "hi")
	interrupted, err := f.store.createScratchDir()
	testutil.RequireNoError(f, err)
	f.reopenStore()
	f.assertExistence(map[string]bool{synced.Dir: true, fresh.Dir: true, interrupted: false})
	f.opts.BootID = "second"
	f.reopenStore()
	f.assertExistence(map[string]bool{synced.Dir: true, fresh.Dir: false})
}

func (f *fixture) assertExistence(expected map[string]bool) {
	f.Helper()
	for path, present := range expected {
		if _, err := os.Stat(path); (err == nil) != present {
			f.Errorf("%s: got %v; expected present = %v", path, err, present)
		}
	}
}

func TestPrune(t *testing.T) {
	f := newFixture(t)
	const size = 1 << 20
	var entries []Installation
	serveArtifact := func(name string) InstallRequest {
		req := newRequest(baseURL + "/" + name + "_" + strings.Repeat("0", 40) + ".zip")
		f.serveFile(strings.TrimPrefix(req.Artifact.URL, baseURL), f.runScript(name, "head -c 1000000 /dev/zero >pad; tar cz ."))
		return req
	}
	for _, name := range []string{"kept", "reused", "stale", "newer"} {
		entries = append(entries, f.mustInstall(serveArtifact(name), name))
	}
	f.mustInstall(serveArtifact("reused"), "reused")
	held, err := f.store.Install(t.Context(), serveArtifact("held"))
	testutil.RequireNoError(f, err)
	freed, err := f.store.Prune(t.Context(), func() []string { return []string{entries[0].Digest} }, PruneOptions{MaxBytes: 4 * size})
	f.assertExistence(map[string]bool{entries[0].Dir: true, entries[1].Dir: true, entries[2].Dir: false, entries[3].Dir: true})
	if err != nil || freed < 1000000 || freed > size {
		t.Errorf("freed %d, %v", freed, err)
	}
	_, err = f.store.Prune(t.Context(), func() []string { held.Release(); return nil }, PruneOptions{})
	f.assertExistence(map[string]bool{entries[0].Dir: false, entries[1].Dir: false, held.Dir: true})

	other := serveArtifact("other")
	other.Pod = "web2"
	otherInstallation := f.mustInstall(other, "other")
	testutil.RequireNoError(f, err, f.store.RemovePod(t.Context(), "web"))
	f.assertExistence(map[string]bool{held.Dir: false, otherInstallation.Dir: true})
}

func TestInstall_Concurrent(t *testing.T) {
	f := newFixture(t)
	f.serveFile("/app", f.buildArchive("hi"))
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			install, err := f.store.Install(t.Context(), newRequest(baseURL+"/app"))
			_, pruneErr := f.store.Prune(t.Context(), func() []string { return nil }, PruneOptions{})
			if err := errors.Join(err, pruneErr, f.store.Sync(t.Context())); err != nil {
				t.Error(err)
			}
			f.assertExistence(map[string]bool{install.Dir + "/bin/launch": true})
		})
	}
	group.Wait()
	if remaining, _ := os.ReadDir(f.dir); len(remaining) != 1 {
		t.Errorf("got store entries %v, expected 1", remaining)
	}
}

func TestInstall_Permissions(t *testing.T) {
	f := newFixture(t)
	f.serveFile("/app", f.runScript("hi", "touch open; mkdir tmp; chmod 777 open tmp; chmod 700 . bin bin/launch; tar cz ."))
	owner := &account.Account{UID: 4001, GID: 100}
	otherUser := &account.Account{UID: 4002, GID: 100}
	canRun := func(user *account.Account, install Installation, script string) bool {
		cmd := exec.Command("sh", "-c", `cd "$0" && `+script, install.Dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID}}
		return cmd.Run() == nil
	}
	const alter = "{ (echo >>open) || touch tmp/x || touch x || touch ../x || touch bin/x; }"
	req := newRequest(baseURL + "/app")
	req.Owner = owner
	own := f.mustInstall(req, "hi")
	if !canRun(owner, own, "bin/launch && touch x") || canRun(otherUser, own, alter) || canRun(otherUser, own, "bin/launch") {
		t.Error("expected only the owner to be able to run and modify the installation")
	}
	req.ReadOnly = true
	if fixed := f.mustInstall(req, "hi"); !canRun(owner, fixed, "bin/launch") || canRun(owner, fixed, alter) {
		t.Error("expected the read-only installation to be executable and not writable")
	}
	req.Pod = "other"
	req.ReadOnly = false
	if f.mustInstall(req, "hi").Dir == own.Dir {
		t.Error("two pods share an installation")
	}
}

func TestInstall_RegistryDiscovery(t *testing.T) {
	f := newFixture(t)
	req := newRequest("")
	req.Artifact.Version = &pod.ArtifactVersion{Name: "app", ID: "1.2&3", Tags: map[string]string{"arch": "x"}}
	f.assertInstallError(req, classPermanent, "[artifacts] registry")
	f.opts.DefaultRegistry = baseURL + "/ignored"
	f.reopenStore()
	for reply, cause := range map[string]string{
		"<html>": "invalid character", "{}": "location is missing", `{"location": "file:///etc/x"}`: "must not be a local file",
	} {
		f.serveFile("/discover/hello", reply)
		f.assertInstallError(req, classRetryable, cause)
	}
	f.serveFile("/discover/hello", `{"location": "/app"}`)
	f.serveFile("/app", f.buildArchive("hi"))
	f.takeRequests()
	got := f.mustInstall(req, "hi")
	query := f.takeRequests()[0].URL.Query()
	hasArtifact := query.Get("version") == "1.2&3" && query.Get("artifact_name") == "app"
	if got.Version != "1.2&3" || !hasArtifact || query.Get("arch") != "x" || query.Get("os") == "" {
		t.Errorf("got query %v and version %q", query, got.Version)
	}
}
