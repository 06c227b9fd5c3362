package image_test

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// fixture is a Store that pulls from a real registry through a fault-injecting proxy.
type fixture struct {
	*image.Store
	t        *testing.T
	dir      string
	registry *registry.Registry
	proxy    *registry.Proxy
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), registry: registry.New(t)}
	f.proxy = f.registry.StartProxy()
	t.Cleanup(f.proxy.Close)
	f.reopenStore(image.Options{})
	return f
}

// reopenStore simulates an agent restart or, with a different opts.BootID, a reboot.
func (f *fixture) reopenStore(opts image.Options) {
	opts.BootID = cmp.Or(opts.BootID, "first")
	f.Store = testutil.MustGet(image.Open(f.dir, opts))
}

func (f *fixture) pushImage(name string, layers ...v1.Layer) (digest string) {
	return testutil.MustGet(f.registry.Push(name, testutil.MustGet(registry.NewImage(v1.Config{Cmd: []string{name}}, layers...))))
}

func (f *fixture) tryPull(name string) (*image.Image, error) {
	return f.Pull(f.t.Context(), image.PullRequest{Ref: f.proxy.Ref(name)})
}

func (f *fixture) mustPull(name string) *image.Image {
	f.t.Helper()
	img, err := f.tryPull(name)
	if err != nil {
		f.t.Fatal(err)
	}
	return img
}

func (f *fixture) hasImage(digest string) bool {
	img, err := f.Get(digest)
	if err == nil {
		img.Release()
	}
	return err == nil
}

func (f *fixture) assertLayerDirCount(expected int) {
	f.t.Helper()
	if dirs := testutil.MustGet(os.ReadDir(filepath.Join(f.dir, "layers"))); len(dirs) != expected {
		f.t.Errorf("layer directories: got %v, expected %d", dirs, expected)
	}
}

// newRandomLayer returns a layer with one incompressible file.
func newRandomLayer(name string, size int) v1.Layer {
	var seed [32]byte
	copy(seed[:], name)
	body := make([]byte, size)
	testutil.MustGet(rand.NewChaCha8(seed).Read(body))
	return registry.NewLayer(archive.Tar(archive.File(name, string(body))))
}

func mountFilesystem(t *testing.T, kind, options string) string {
	root := t.TempDir()
	testutil.RequireNoError(t, unix.Mount(kind, root, kind, 0, options))
	t.Cleanup(func() { testutil.RequireNoError(t, unix.Unmount(root, 0)) })
	return root
}

// mountOverlay mounts img, which must have at least two layers, and returns the mount point.
func mountOverlay(t *testing.T, img *image.Image) string {
	t.Chdir(filepath.Dir(img.LayerDirs[0]))
	var names []string
	for _, dir := range img.LayerDirs {
		names = append([]string{filepath.Base(dir)}, names...)
	}
	return mountFilesystem(t, "overlay", "lowerdir="+strings.Join(names, ":"))
}
