package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"berth/internal/platform/errdefs"
	"berth/internal/platform/httpclient"
	"berth/internal/resource/image"
	"berth/internal/resource/unpack"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
)

func TestPull_RegistryFaults(t *testing.T) {
	f := newFixture(t)
	f.pushImage("app:1", newRandomLayer("a", 1<<20))
	for fault, expected := range map[registry.Fault]string{
		registry.Down: "EOF", registry.TruncateLayers: "truncated", registry.CorruptLayers: "digest mismatch",
		registry.Hang: "response stalled", registry.HangLayers: "response stalled",
	} {
		var opts httpclient.Options
		if expected == "response stalled" {
			opts.StallTimeout = 200 * time.Millisecond
		}
		f.reopenStore(image.Options{HTTPClients: httpclient.NewFactory(opts)})
		f.proxy.SetFault(fault)
		if _, err := f.tryPull("app:1"); err == nil || errdefs.IsPermanent(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("fault %d: got %v, expected a retryable error containing %q", fault, err, expected)
		}
		f.assertLayerDirCount(0)
	}
	f.reopenStore(image.Options{})
	f.proxy.SetFault(registry.Healthy)
	if _, err := f.tryPull("app:2"); err == nil || errdefs.IsPermanent(err) || err.Error() != "pull "+f.proxy.Ref("app:2")+": not found" {
		t.Errorf("pull of a missing tag: got %v", err)
	}
}

func TestPull_FallsBackToStoredImage(t *testing.T) {
	f := newFixture(t)
	digest := f.pushImage("app:1", newRandomLayer("a", 100))
	f.mustPull("app:1")
	for _, fault := range []registry.Fault{registry.Down, registry.Hang} {
		f.reopenStore(image.Options{ResolveTimeout: 100 * time.Millisecond})
		f.proxy.SetFault(fault)
		if img := f.mustPull("app:1"); img.Digest != digest || img.ResolveError == nil {
			t.Errorf("fault %d: got digest %s, ResolveError %v", fault, img.Digest, img.ResolveError)
		}
	}
}

func TestPull_CancellationRemovesPartialLayers(t *testing.T) {
	f := newFixture(t)
	f.pushImage("app:1", newRandomLayer("a", 1<<20))
	f.proxy.SetFault(registry.HangLayers)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := f.Pull(ctx, image.PullRequest{Ref: f.proxy.Ref("app:1"), OnProgress: func(done, _ int64) {
		if done > 0 {
			cancel()
		}
	}})
	cancel()
	if !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	f.assertLayerDirCount(0)
}

// wrongDiffIDLayer is a layer that reports the diff ID of other.
type wrongDiffIDLayer struct {
	v1.Layer
	other v1.Layer
}

func (c wrongDiffIDLayer) DiffID() (v1.Hash, error) { return c.other.DiffID() }

func TestPull_FalseDiffIDDoesNotAffectAnotherImage(t *testing.T) {
	f := newFixture(t)
	f.pushImage("app:false", wrongDiffIDLayer{newRandomLayer("a", 100), newRandomLayer("b", 100)})
	f.pushImage("app:true", newRandomLayer("b", 100))
	for _, c := range []struct{ name, expectedFile string }{{"app:false", "a"}, {"app:true", "b"}} {
		testutil.MustGet(os.Stat(filepath.Join(f.mustPull(c.name).LayerDirs[0], c.expectedFile)))
	}
}

func TestPull_RetryDownloadsNoDocumentAgain(t *testing.T) {
	f := newFixture(t)
	f.pushImage("app:1", newRandomLayer("a", 1<<20))
	f.proxy.SetFault(registry.CorruptLayers)
	for range 3 {
		if _, err := f.tryPull("app:1"); err == nil {
			t.Fatal("pulled a corrupt layer")
		}
	}
	// A tag that moves between two attempts is still noticed.
	f.proxy.SetFault(registry.Healthy)
	expectedDigest := f.pushImage("app:1", newRandomLayer("b", 100))
	testutil.AssertEqual(t, "digest", f.mustPull("app:1").Digest, expectedDigest)
	testutil.AssertEqual(t, "manifest downloads", strings.Count(strings.Join(f.proxy.TakeRequests(), "\n"), "GET /v2/app/manifests/"), 2)
}

func TestPull_PermanentErrors(t *testing.T) {
	f := newFixture(t)
	var bomb bytes.Buffer
	testutil.RequireNoError(t, tar.NewWriter(&bomb).WriteHeader(&tar.Header{Name: "zeros", Size: 1 << 40}))
	f.pushImage("app:bomb", registry.NewLayer(append(bomb.Bytes(), make([]byte, 1<<20)...)))
	f.pushImage("app:junk", static.NewLayer([]byte("no tar"), types.DockerLayer))
	f.pushImage("app:escape", registry.NewLayer(archive.Tar(archive.File("../x", ""))))
	f.pushImage("app:empty")
	plain := testutil.MustGet(registry.NewImage(v1.Config{}, newRandomLayer("a", 100)))
	config := testutil.MustGet(plain.ConfigFile()).DeepCopy()
	config.Architecture = "mips"
	testutil.MustGet(f.registry.Push("app:mips", testutil.MustGet(mutate.ConfigFile(plain, config))))
	testutil.MustGet(f.registry.Push("app:chart", mutate.ConfigMediaType(plain, "application/vnd.cncf.helm.config.v1+json")))

	for name, expected := range map[string]string{
		"app:bomb":   "exceeds the limit of 2",
		"app:junk":   "invalid or truncated tar",
		"app:escape": "escapes",
		"app:empty":  "0 layers",
		"app:mips":   "linux/mips",
		"app:chart":  "not a container image",
		"No Name":    "not an image reference",
	} {
		if _, err := f.tryPull(name); !errdefs.IsPermanent(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected a permanent error containing %q", name, err, expected)
		}
	}
	testutil.MustGet(f.Prune(t.Context(), listDigests(), image.PruneOptions{All: true})) // a layer can finish before its config is rejected
	f.assertLayerDirCount(0)
}

func TestPull_FullDisk(t *testing.T) {
	f := newFixture(t)
	f.dir = mountFilesystem(t, "tmpfs", "size=10m")
	f.reopenStore(image.Options{ReservedBytes: 3 << 20, ReclaimDiskSpace: func(ctx context.Context, _ func() bool) {
		testutil.MustGet(f.Prune(ctx, listDigests(), image.PruneOptions{All: true}))
	}})
	old := f.pushImage("app:1", newRandomLayer("a", 4<<20))
	f.pushImage("app:2", newRandomLayer("b", 4<<20))

	running := f.mustPull("app:1")
	if _, err := f.tryPull("app:2"); !errors.Is(err, unpack.ErrNoSpace) || errdefs.IsPermanent(err) || !f.hasImage(old) {
		t.Errorf("with the old image in use: %v", err)
	}
	f.assertLayerDirCount(1)
	running.Release()
	if _, err := f.tryPull("app:2"); err != nil || f.hasImage(old) {
		t.Errorf("with the old image unused: %v", err)
	}
}

func TestPull_ResumesCutLayer(t *testing.T) {
	f := newFixture(t)
	digest := f.pushImage("app:1", newRandomLayer("a", 1<<20))
	f.proxy.SetFault(registry.CutLayersOnce)
	testutil.AssertEqual(t, "digest", f.mustPull("app:1").Digest, digest)
}
