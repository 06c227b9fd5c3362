package image_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"berth/internal/resource/image"
	"berth/test/testutil"
)

func TestPrune_KeepsUsedLayersWithoutRecords(t *testing.T) {
	for _, pattern := range []string{"*.json", "no file"} {
		t.Run("delete "+pattern, func(t *testing.T) {
			f := newFixture(t)
			layerDirs := map[string]string{}
			for _, name := range []string{"mounted", "restartable", "unused"} {
				f.pushImage("app:"+name, newRandomLayer(name, 100))
				layerDirs[name] = f.mustPull("app:" + name).LayerDirs[0]
			}
			testutil.RequireNoError(t, f.Sync(t.Context()))
			target := t.TempDir()
			options := "lowerdir=" + layerDirs["mounted"] + ":" + t.TempDir()
			testutil.RequireNoError(t, syscall.Mount("overlay", target, "overlay", syscall.MS_RDONLY, options))
			t.Cleanup(func() { testutil.RequireNoError(t, syscall.Unmount(target, 0)) })
			for _, file := range testutil.MustGet(filepath.Glob(filepath.Join(f.dir, pattern))) {
				testutil.RequireNoError(t, os.Remove(file))
			}

			f.reopenStore(image.Options{ListRunLayers: func() []string { return []string{layerDirs["restartable"]} }})
			testutil.MustGet(f.Prune(t.Context(), listDigests(), image.PruneOptions{All: true}))
			for name, dir := range layerDirs {
				_, err := os.Stat(filepath.Join(dir, name))
				testutil.AssertEqual(t, name+" layer exists", err == nil, name != "unused")
			}
		})
	}
}
