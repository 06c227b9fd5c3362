package image_test

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/registry"
)

func TestPull_Formats(t *testing.T) {
	f := newFixture(t)
	newTar := func(name, body string) []byte { return archive.Tar(archive.File(name, body)) }
	repeated := registry.NewLayer(newTar("gzip", "1"))
	img := testutil.MustGet(registry.NewImage(v1.Config{User: "app"}, repeated,
		registry.NewLayer(newTar("gzip", "hidden")),
		registry.NewLayer(newTar("zstd", "2"), tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)),
		static.NewLayer(newTar("plain", "3"), types.OCIUncompressedLayer),
		repeated))
	other := testutil.MustGet(registry.NewImage(v1.Config{User: "other"}, repeated))
	forPlatform := func(img v1.Image, platform string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: img, Platform: testutil.MustGet(v1.ParsePlatform(platform))}
	}
	foreign := mutate.AppendManifests(empty.Index,
		forPlatform(other, "linux/mips"), forPlatform(other, "windows/"+runtime.GOARCH), forPlatform(other, "unknown/unknown"))
	testutil.MustGet(f.registry.Push("app:foreign", foreign))
	all := mutate.AppendManifests(foreign, forPlatform(other, "linux/"+runtime.GOARCH+"/v9"), forPlatform(img, "linux/"+runtime.GOARCH))
	digest := testutil.MustGet(f.registry.Push("app:1", all))

	got := f.mustPull("app:1")
	if got.Digest != digest || got.Config.User != "app" || len(got.LayerDirs) != 4 {
		t.Fatalf("got %+v, expected %s in 4 layers", got, digest)
	}
	root := mountOverlay(t, got)
	for name, expected := range map[string]string{"gzip": "1", "zstd": "2", "plain": "3"} {
		if body := testutil.MustGet(os.ReadFile(root + "/" + name)); string(body) != expected {
			t.Errorf("%s holds %q, expected %q", name, body, expected)
		}
	}
	if _, err := f.tryPull("app:foreign"); !errdefs.IsPermanent(err) || !strings.Contains(err.Error(), "linux/mips") {
		t.Errorf("another platform: %v", err)
	}
}

func TestPull_MaxLayersAreMountable(t *testing.T) {
	f := newFixture(t)
	var layers []v1.Layer
	for i := range 127 {
		layers = append(layers, static.NewLayer(archive.Tar(archive.File(fmt.Sprint(i), "")), types.DockerLayer))
	}
	f.pushImage("app:1", layers...)
	if files := testutil.MustGet(os.ReadDir(mountOverlay(t, f.mustPull("app:1")))); len(files) != 127 {
		t.Errorf("%d files", len(files))
	}
}

func TestPull_RequestCount(t *testing.T) {
	f := newFixture(t)
	base := newRandomLayer("base", 100)
	first := f.pushImage("app:1", base, newRandomLayer("a", 100))
	f.mustPull("app:1")
	ref := f.proxy.Ref("app:1")
	assertPull := func(req image.PullRequest, digest string, requests int) {
		t.Helper()
		f.proxy.TakeRequests()
		img := testutil.MustGet(f.Pull(t.Context(), req))
		if sent := f.proxy.TakeRequests(); img.Digest != digest || img.ResolveError != nil || len(sent) != requests {
			t.Errorf("got %s (%v) with requests %q, expected %s with %d requests", img.Digest, img.ResolveError, sent, digest, requests)
		}
	}
	assertPull(image.PullRequest{Ref: ref}, first, 1)

	second := f.pushImage("app:1", base, newRandomLayer("b", 100))
	assertPull(image.PullRequest{Ref: ref, Policy: pod.PullIfNotPresent}, first, 0)
	assertPull(image.PullRequest{Ref: ref, Policy: pod.PullNever}, first, 0)
	assertPull(image.PullRequest{Ref: ref}, second, 4) // HEAD and GET of the tag, the config and one layer
	assertPull(image.PullRequest{Ref: ref, Digest: first}, first, 0)
	assertPull(image.PullRequest{Ref: ref + "@" + first}, first, 0)
	assertPull(image.PullRequest{Ref: ref, Policy: pod.PullNever}, second, 0)

	f.dir = t.TempDir()
	f.reopenStore(image.Options{})
	if _, err := f.Pull(t.Context(), image.PullRequest{Ref: ref, Policy: pod.PullNever}); !errors.Is(err, image.ErrNotStored) {
		t.Errorf("Never, with nothing stored: %v", err)
	}
	assertPull(image.PullRequest{Ref: ref, Digest: first}, first, 5)
}

// waitForLayerDir blocks until a pull has created a layer directory.
func (f *fixture) waitForLayerDir() {
	testutil.WaitUntil(f.t, time.Minute, func() error {
		if len(testutil.MustGet(os.ReadDir(f.dir+"/layers"))) == 0 {
			return errors.New("no layer directory exists")
		}
		return nil
	})
}

func TestPull_ConcurrentPullsShareDownload(t *testing.T) {
	f := newFixture(t)
	layer := newRandomLayer("a", 1<<20)
	f.pushImage("app:1", layer)
	f.proxy.SetFault(registry.HangLayers)
	leaderCtx, cancel := context.WithCancel(t.Context())
	leader := make(chan error)
	go func() {
		_, err := f.Pull(leaderCtx, image.PullRequest{Ref: f.proxy.Ref("app:1")})
		leader <- err
	}()
	f.waitForLayerDir()

	var joined, finished sync.WaitGroup
	for range 50 {
		joined.Add(1)
		finished.Go(func() {
			var last [2]int64
			join := sync.OnceFunc(joined.Done)
			defer join()
			_, err := f.Pull(t.Context(), image.PullRequest{Ref: f.proxy.Ref("app:1"), OnProgress: func(done, total int64) {
				last = [2]int64{done, total}
				if done > 0 {
					join()
				}
			}})
			if size := testutil.MustGet(layer.Size()); err != nil || last != [2]int64{size, size} {
				t.Errorf("got %v at %v", err, last)
			}
		})
	}
	joined.Wait()
	cancel()
	if err := <-leader; !errors.Is(err, context.Canceled) {
		t.Errorf("canceled pull: got %v", err)
	}
	f.proxy.SetFault(registry.Healthy)
	finished.Wait()
	digest := testutil.MustGet(layer.Digest()).String()
	downloads := slices.DeleteFunc(f.proxy.TakeRequests(), func(request string) bool { return !strings.HasSuffix(request, digest) })
	if len(downloads) != 1 {
		t.Errorf("downloaded %d times", len(downloads))
	}
}

func TestPull_HardLinkToLowerLayer(t *testing.T) {
	f := newFixture(t)
	link := registry.NewLayer(archive.Tar(archive.Entry{Typeflag: tar.TypeLink, Name: "link", Linkname: "file"}))
	for _, body := range []string{"one", "two"} {
		f.pushImage("app:"+body, registry.NewLayer(archive.Tar(archive.File("file", body))), link)
		if got := testutil.MustGet(os.ReadFile(mountOverlay(t, f.mustPull("app:"+body)) + "/link")); string(got) != body {
			t.Errorf("the link holds %q, expected %q", got, body)
		}
	}
	f.pushImage("app:dangling", link)
	if _, err := f.tryPull("app:dangling"); !errdefs.IsPermanent(err) {
		t.Errorf("pull with a dangling hard link: got %v", err)
	}
}

func TestPull_NoResourceLeaks(t *testing.T) {
	f := newFixture(t)
	f.dir = mountFilesystem(t, "tmpfs", "")
	f.reopenStore(image.Options{})
	f.pushImage("app:1", newRandomLayer("a", 100_000), newRandomLayer("b", 100))
	measureUsage := func(rounds int) (files, goroutines int, heap int64) {
		for i := range rounds {
			f.proxy.SetFault([]registry.Fault{registry.Healthy, registry.CutLayersOnce, registry.CorruptLayers}[i%3])
			if img, err := f.tryPull("app:1"); err == nil {
				img.Release()
			}
			testutil.MustGet(f.Prune(t.Context(), listDigests(), image.PruneOptions{All: true}))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return len(testutil.MustGet(os.ReadDir("/proc/self/fd"))), runtime.NumGoroutine(), int64(stats.HeapAlloc)
	}
	files, goroutines, heap := measureUsage(6)
	// The margins allow for idle connections on both sides of the proxy.
	filesAfter, goroutinesAfter, heapAfter := measureUsage(90)
	if filesAfter > files+15 || goroutinesAfter > goroutines+25 || heapAfter > heap+1<<20 {
		t.Errorf("files: %d to %d, goroutines: %d to %d, heap: %d to %d", files, filesAfter, goroutines, goroutinesAfter, heap, heapAfter)
	}
	f.assertLayerDirCount(0)
}
