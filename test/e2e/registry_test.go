//go:build linux

package e2e

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

func TestPull_PreloadsVMImage(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		proxy := v.Registry().StartProxy()
		defer proxy.Close()
		preloadImage := func(name string, port int) (manifest string) {
			_, digest := v.PushAppImage(name, registry.Busybox{Files: map[string]string{"name": name}})
			manifest = v.ServerManifest(vm.ServerPod{Image: proxy.Ref(name), Port: port})
			path := filepath.Join(v.Dir, "pod.yaml")
			v.RequireNoError(os.WriteFile(path, []byte(manifest), 0o600))
			if output := v.RunBerth("pull", path); !strings.Contains(output, digest) {
				t.Errorf("output: got %q, expected %s", output, digest)
			}
			return manifest
		}
		withoutAgent := preloadImage("first:1", 8080)
		v.StartAgent()
		withAgent := preloadImage("second:1", 8081)

		proxy.SetFault(registry.Down)
		v.Reboot()
		v.StartAgent()
		v.WaitForReady("first", v.SetManifest("first", withoutAgent))
		v.WaitForReady("second", v.SetManifest("second", withAgent))
	})
}

// Docker Hub is unreachable, as from a VM without an external address.
func TestPull_DockerHubThroughMirror(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.PushAppImage("library/app:1", registry.Busybox{})
		fakegoogle.Serve(t, map[string]http.Handler{
			"mirror.gcr.io": httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: v.Registry().Host}),
			"private.example": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
			}),
		})
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{Image: "app:1"})))

		declaration := v.SetManifest(pod.KonletPodName, "spec: {containers: [{image: private.example/app}]}")
		status := v.WaitForUpdate(pod.KonletPodName, declaration, pod.UpdateRetrying)
		v.AssertReason(status, pod.ReasonImagePullFailed, filepath.Join(v.Dir, ".docker", "config.json"))
	})
}
