package image_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"berth/internal/resource/image"
	"berth/test/testutil"
	"berth/test/testutil/registry"
)

func TestPull_SharedMemoryLimit(t *testing.T) {
	f := newFixture(t)
	gcPercents := make(chan int, 100)
	f.reopenStore(image.Options{SetGCPercent: func(percent int) int {
		gcPercents <- percent
		return 80
	}})
	for i := range 5 {
		var layers []v1.Layer
		for j := range 6 {
			layers = append(layers, newRandomLayer(fmt.Sprint(i, "-", j), 1000))
		}
		f.pushImage(fmt.Sprint("slow:", i), layers...)
	}
	f.pushImage("quick:1", newRandomLayer("quick", 1000))
	f.proxy.SetFault(registry.HangLayers)
	var pulls errgroup.Group
	for i := range 5 {
		pulls.Go(func() error {
			_, err := f.tryPull(fmt.Sprint("slow:", i))
			return err
		})
	}
	const streams = 5 + 9 // one reserved slot per pull, and 9 gzip streams in shared memory
	testutil.WaitUntil(t, time.Minute, func() error {
		if n := len(testutil.MustGet(os.ReadDir(filepath.Join(f.dir, "layers")))); n < streams {
			return fmt.Errorf("%d layers are streaming", n)
		}
		return nil
	})

	// The stalled pulls hold all shared memory. Another pull still completes in its reserved slot.
	testutil.MustGet(f.Pull(t.Context(), image.PullRequest{Ref: f.registry.Ref("quick:1")}))
	f.assertLayerDirCount(streams + 1)
	testutil.AssertEqual(t, "SetGCPercent calls while streaming", len(gcPercents), 1)
	testutil.AssertEqual(t, "GC percent while streaming", <-gcPercents, 25)
	f.proxy.SetFault(registry.Healthy)
	if err := pulls.Wait(); err != nil {
		t.Fatal(err)
	}
	f.assertLayerDirCount(1 + 5*6)
	testutil.AssertEqual(t, "GC percent after the pulls", <-gcPercents, 80)
}
