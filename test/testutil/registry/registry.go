// Package registry runs Debian's docker-registry on loopback, builds images to push to it, and provides a proxy that
// injects faults. The tests, the demo and the benchmark use it.
package registry

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const configTemplate = `version: 0.1
log: {level: info, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: %q}, delete: {enabled: true}}
http: {addr: "127.0.0.1:0", secret: test}
`

// Registry is a running registry.
type Registry struct {
	// Host is its address, such as 127.0.0.1:40123.
	Host string

	cmd        *exec.Cmd
	logDrained chan struct{}
}

// Start starts a registry that stores its data in dir, and waits until it listens.
func Start(dir string) (*Registry, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "config.yml")
	if err := os.WriteFile(file, fmt.Appendf(nil, configTemplate, dir), 0o600); err != nil {
		return nil, err
	}
	r := &Registry{cmd: exec.Command("docker-registry", "serve", file), logDrained: make(chan struct{})}
	log, err := r.cmd.StderrPipe()
	if err == nil {
		err = r.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the registry (scripts/need docker-registry): %w", err)
	}
	listening := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`)
	var output strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			r.Host = match[1]
			go func() {
				defer close(r.logDrained)
				_, _ = io.Copy(io.Discard, log)
			}()
			return r, nil
		}
		fmt.Fprintln(&output, lines.Text())
	}
	return nil, fmt.Errorf("registry exited before listening: %w\n%s", r.cmd.Wait(), &output)
}

// New runs a registry until the test ends.
func New(t testing.TB) *Registry {
	t.Helper()
	r, err := Start(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

// Close stops the registry. It is idempotent.
func (r *Registry) Close() {
	_ = r.cmd.Process.Kill()
	<-r.logDrained
	_ = r.cmd.Wait()
}

// Ref returns the full reference for a name such as "app:1".
func (r *Registry) Ref(nameAndTag string) string { return r.Host + "/" + nameAndTag }

// Push uploads a v1.Image or v1.ImageIndex under a name such as "app:1", and returns its digest.
func (r *Registry) Push(nameAndTag string, image remote.Taggable) (digest string, err error) {
	ref, err := name.ParseReference(r.Ref(nameAndTag))
	if err != nil {
		return "", err
	}
	if err := remote.Push(ref, image); err != nil {
		return "", err
	}
	hash, err := partial.Digest(image)
	return hash.String(), err
}

// PushBusybox builds and pushes b, and returns its digest. It stops the test on an error.
func (r *Registry) PushBusybox(t testing.TB, nameAndTag string, b Busybox) (digest string) {
	t.Helper()
	image, err := b.Build()
	if err == nil {
		digest, err = r.Push(nameAndTag, image)
	}
	if err != nil {
		t.Fatalf("push %s: %v", nameAndTag, err)
	}
	return digest
}
