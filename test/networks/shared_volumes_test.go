//go:build linux

package networks

import (
	"fmt"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
)

func TestSharedVolumes_AllowOverlapAndRollback(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		image, _ := f.PushAppImage("shop:1", registry.Busybox{Config: v1.Config{Volumes: map[string]struct{}{"/cache": {}}}})
		newWebPod := func(body, sharedVolumes, flags string) webPod {
			script := fmt.Sprintf("echo %[1]s >>/uploads/runs; echo %[1]s >>/cache/runs; exec /app -body=%[1]s %s", body, flags)
			return webPod{
				image: image, command: []string{"sh", "-c", script},
				annotations: fmt.Sprintf("berth/min-ready: 1s, berth/ready-deadline: 20s, berth/shared-volumes: %q", sharedVolumes),
				container:   "volumeMounts: [{name: uploads, mountPath: /uploads}]",
				spec:        fmt.Sprintf("volumes: [{name: uploads, hostPath: {path: %q}}]", filepath.Join(f.Dir, "uploads")),
			}
		}
		applyWebPod := func(spec webPod, expected pod.UpdateState) pod.Status {
			return f.WaitForUpdate("web", f.SetManifest("web", f.buildManifest(spec)), expected)
		}
		f.StartAgent()
		strategy := applyWebPod(newWebPod("first", "uploads", ""), pod.UpdateCurrent).Strategy
		testutil.AssertContains(t, fmt.Sprintf("%+v", strategy), "Overlap:false", "Rollback:false", "VOLUME /cache is writable")

		traffic := f.startLoad("first")
		strategy = applyWebPod(newWebPod("second", "uploads, /cache", ""), pod.UpdateCurrent).Strategy
		testutil.AssertDeepEqual(t, strategy, &pod.UpdateStrategy{Overlap: true, Rollback: true})
		f.waitForSingleRun("/app -body")
		applyWebPod(newWebPod("broken", "uploads, /cache", "-ready-after=1h -exit-after=0"), pod.UpdateRolledBack)
		f.waitForAllClients(traffic, "second")
		f.assertNoFailedRequests(traffic)
		for _, path := range []string{"/uploads/runs", "/cache/runs"} {
			testutil.AssertContains(t, f.ExecShell("web", "cat "+path), "first\nsecond\nbroken")
		}
	})
}
