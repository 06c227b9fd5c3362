package image_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/registry"
)

func listDigests(digests ...string) func() []string { return func() []string { return digests } }

func TestStore_RebootKeepsOnlySyncedImages(t *testing.T) {
	f := newFixture(t)
	synced := f.pushImage("app:1", newRandomLayer("a", 100))
	unsynced := f.pushImage("app:1b", newRandomLayer("a", 100), newRandomLayer("b", 100))
	f.mustPull("app:1")
	f.reopenStore(image.Options{}) // Sync must also cover the pulls of a previous agent process
	testutil.RequireNoError(t, f.Sync(t.Context()))
	f.mustPull("app:1b")
	testutil.RequireNoError(t, os.MkdirAll(f.dir+"/layers/HALFWRITTEN0/usr", 0o755))

	f.reopenStore(image.Options{})
	testutil.MustGet(f.Prune(t.Context(), listDigests(), image.PruneOptions{}))
	if !f.hasImage(synced) || !f.hasImage(unsynced) {
		t.Error("an image is missing after an agent restart")
	}
	f.assertLayerDirCount(2)

	f.reopenStore(image.Options{BootID: "second"})
	f.proxy.SetFault(registry.Down)
	if f.mustPull("app:1").Digest != synced || f.hasImage(unsynced) {
		t.Error("expected only the synced image after a reboot")
	}
	testutil.RequireNoError(t, f.Sync(t.Context()))
	f.assertLayerDirCount(1)
}

func TestPull_DeletedLayer(t *testing.T) {
	f := newFixture(t)
	digest := f.pushImage("app:1", newRandomLayer("a", 100))
	testutil.RequireNoError(t, os.RemoveAll(f.mustPull("app:1").LayerDirs[0]))
	if f.hasImage(digest) {
		t.Error("Get returned an image with a missing layer")
	}
	testutil.MustGet(os.Stat(f.mustPull("app:1").LayerDirs[0] + "/a"))
}

func TestStore_CorruptIndexKeepsMountedLayers(t *testing.T) {
	f := newFixture(t)
	f.pushImage("app:1", newRandomLayer("a", 100))
	mounted := f.mustPull("app:1").LayerDirs[0]
	testutil.RequireNoError(t, f.Sync(t.Context()))
	for _, file := range testutil.MustGet(filepath.Glob(f.dir + "/*.json")) {
		testutil.RequireNoError(t, os.Truncate(file, 40))
	}
	for range 2 {
		f.reopenStore(image.Options{})
		f.mustPull("app:1")
		testutil.RequireNoError(t, f.Sync(t.Context()))
		testutil.MustGet(os.Stat(mounted + "/a"))
	}
	f.reopenStore(image.Options{BootID: "second"})
	testutil.RequireNoError(t, f.Sync(t.Context()))
	f.assertLayerDirCount(1)

	testutil.RequireNoError(t, os.WriteFile(f.dir+"/index.json", []byte(`{"version": 2, "layers": []}`), 0o600))
	f.reopenStore(image.Options{BootID: "third"})
	_, err := f.Prune(t.Context(), listDigests(), image.PruneOptions{All: true})
	if err == nil || !strings.Contains(err.Error(), "newer Berth") {
		t.Errorf("Prune with a newer index version: got %v", err)
	}
	f.assertLayerDirCount(1)
}

func TestPrune(t *testing.T) {
	f := newFixture(t)
	const size = 100 << 10
	digests := map[string]string{}
	for _, name := range []string{"kept", "held", "reused", "oldest", "newer"} {
		digests[name] = f.pushImage("app:"+name, newRandomLayer("base", size), newRandomLayer(name, size))
		f.mustPull("app:" + name).Release()
	}
	held := f.mustPull("app:held")
	f.mustPull("app:reused").Release()
	testutil.RequireNoError(t, f.Sync(t.Context()))
	assertPrune := func(listInUse func() []string, opts image.PruneOptions, removedName string, layers int) {
		t.Helper()
		freed := testutil.MustGet(f.Prune(t.Context(), listInUse, opts))
		if (freed >= size) != (removedName != "") || f.hasImage(digests[removedName]) {
			t.Errorf("Prune(%+v) freed %d bytes, expected it to remove %q", opts, freed, removedName)
		}
		f.assertLayerDirCount(layers)
	}
	inUseDigests := listDigests(digests["kept"])
	assertPrune(inUseDigests, image.PruneOptions{MaxBytes: 7 * size, MinFreeBytes: 1}, "", 6)
	assertPrune(inUseDigests, image.PruneOptions{MaxBytes: 6 * size}, "oldest", 5)
	assertPrune(inUseDigests, image.PruneOptions{MinFreeBytes: 1 << 60}, "reused", 3)
	// The image is released just after listInUse has taken its snapshot, so it must be kept.
	assertPrune(func() []string { defer held.Release(); return inUseDigests() }, image.PruneOptions{All: true}, "", 3)
	assertPrune(inUseDigests, image.PruneOptions{All: true}, "held", 2)

	f.reopenStore(image.Options{BootID: "second"})
	if !f.hasImage(digests["kept"]) || f.hasImage(digests["held"]) {
		t.Error("expected only the kept image after a reboot")
	}
}

func TestPrune_KeepsLayersOfActivePull(t *testing.T) {
	f := newFixture(t)
	f.pushImage("app:1", newRandomLayer("base", 100))
	f.pushImage("app:2", newRandomLayer("base", 100), newRandomLayer("a", 1<<20))
	base := f.mustPull("app:1")
	base.Release()
	f.proxy.SetFault(registry.HangLayers)
	img := testutil.MustGet(f.Pull(t.Context(), image.PullRequest{Ref: f.proxy.Ref("app:2"), OnProgress: func(done, _ int64) {
		if done > 0 {
			testutil.MustGet(f.Prune(t.Context(), listDigests(), image.PruneOptions{All: true}))
			f.proxy.SetFault(registry.Healthy)
		}
	}}))
	if f.hasImage(base.Digest) || img.LayerDirs[0] != base.LayerDirs[0] {
		t.Errorf("expected the old image to be pruned and its layer %v to be reused, got %v", base.LayerDirs, img.LayerDirs)
	}
	testutil.MustGet(os.Stat(img.LayerDirs[1] + "/a"))
}
