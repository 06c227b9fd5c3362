//go:build linux

// Package nginx runs the nginx of the Debian test image as a reverse proxy. It works only inside the sandbox.
package nginx

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"berth/test/testutil"
	"berth/test/testutil/registry"
)

// The proxy's URLs. Requests to PooledURL reuse kept-alive upstream connections, which the proxy never closes by itself.
// Each request to UnpooledURL opens a new upstream connection.
const (
	PooledURL   = "http://" + pooledAddress + "/"
	UnpooledURL = "http://127.0.0.1:8802/"
)

const (
	pooledAddress = "127.0.0.1:8801"
	startTimeout  = time.Minute
)

// configTemplate leaves retries at nginx's defaults: a GET is repeated only if it has failed on a reused connection.
const configTemplate = `daemon off;
master_process off;
user root;
pid /tmp/nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
  proxy_http_version 1.1;
  upstream pool { server %[1]s; keepalive 8; keepalive_requests 1000000; keepalive_timeout 1h; }
  server { listen 127.0.0.1:8802; location / { proxy_pass http://%[1]s; } }
  server { listen ` + pooledAddress + `; location / { proxy_pass http://pool; proxy_set_header Connection ""; } }
}
`

// StartProxy runs a proxy for upstreamAddress until the test ends, and waits until it listens. The proxy is a process of
// the test and not a pod, so that a fault of the agent or the supervisor affects only its upstream.
func StartProxy(t testing.TB, upstreamAddress string) {
	t.Helper()
	testutil.RequireSandbox(t)
	rootDir, err := unpackImage()
	testutil.RequireNoError(t, err)
	tempDir := filepath.Join(rootDir, "tmp")
	testutil.RequireNoError(t, syscall.Mount("tmpfs", tempDir, "tmpfs", 0, "size=8m")) // private to this sandbox
	testutil.RequireNoError(t, os.WriteFile(filepath.Join(tempDir, "nginx.conf"), fmt.Appendf(nil, configTemplate, upstreamAddress), 0o600))

	var errorLog bytes.Buffer
	cmd := exec.Command("/usr/sbin/nginx", "-e", "stderr", "-c", "/tmp/nginx.conf")
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: rootDir}
	cmd.Dir = "/"
	cmd.Stderr = &errorLog
	testutil.RequireNoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // the process may have exited
		_ = cmd.Wait()         // it reports the signal
		if t.Failed() {
			t.Logf("end of nginx's error log:\n%s", errorLog.Bytes()[max(0, errorLog.Len()-2000):])
		}
		testutil.RequireNoError(t, syscall.Unmount(tempDir, syscall.MNT_DETACH))
	})
	testutil.WaitUntil(t, startTimeout, func() error {
		connection, err := net.Dial("tcp", pooledAddress)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// unpackImage returns the root filesystem of the Debian test image. It is unpacked once, into the cache directory.
func unpackImage() (rootDir string, err error) {
	image, err := registry.LoadFixture("debian")
	if err != nil {
		return "", err
	}
	digest, err := image.Digest()
	if err != nil {
		return "", err
	}
	lock := flock.New(registry.FixtureDir("debian"), flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	rootDir = filepath.Join(testutil.CacheDir(), "rootfs-"+digest.Hex[:12])
	if _, err := os.Stat(rootDir); !errors.Is(err, fs.ErrNotExist) {
		return rootDir, err
	}
	partialDir := rootDir + ".partial"
	if err := os.RemoveAll(partialDir); err != nil {
		return "", err
	}
	cmd := exec.Command("umoci", "raw", "unpack", "--image", registry.FixtureDir("debian")+":latest", partialDir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("unpack the Debian test image into %s: %w\n%s", partialDir, err, output)
	}
	return rootDir, os.Rename(partialDir, rootDir)
}
