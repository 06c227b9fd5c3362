//go:build linux

package fleet

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// These tests cover the command line, so their VMs are simulated.

func runWithSimulatedVMs(t *testing.T, count int, resultDelay time.Duration, body func(*cloud, *workstation)) {
	vm.RunIsolated(t, func() {
		c, w := newCloud(t, fakecompute.Options{})
		for i := range count {
			testutil.RequireNoError(t, c.AddInstance(fakecompute.Instance{
				Name:   getNodeName(i),
				Zone:   zone,
				Labels: map[string]string{"role": "web"},
				Guest:  &fakecompute.SimulatedGuest{ResultDelay: resultDelay},
			}))
		}
		body(c, w)
	})
}

var pinnedImage = "127.0.0.1:1/app@sha256:" + strings.Repeat("ab", 32)

func TestApply_PinsTags(t *testing.T) {
	runWithSimulatedVMs(t, 1, 0, func(c *cloud, w *workstation) {
		images := registry.New(t)
		file := w.writeFile(newPodManifest(images.Ref("app:latest"), "true") + "# kept\r\n")
		for _, build := range []string{"one", "two"} {
			digest := images.PushBusybox(t, "app:latest", registry.Busybox{Files: map[string]string{"build": build}})
			w.runBerth(0, "apply", file, "--instance", "node-0").assertOutput("1 done")
			if got := c.getManifest(0); !strings.Contains(got, "app:latest@"+digest) || !strings.HasSuffix(got, "# kept\r\n") {
				t.Fatalf("got manifest %q, expected digest %s", got, digest)
			}
		}
		w.runBerth(0, "apply", file, "--instance", "node-0").assertOutput("0 done, 1 unchanged")
		w.runBerth(1, "apply", w.writeFile(newPodManifest(images.Ref("app:none"), "true")), "--instance", "node-0").assertOutput("--no-pin")

		signed := "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n" + newPodManifest(images.Ref("app:latest"), "true") +
			"-----BEGIN PGP SIGNATURE-----\n\niHUEARYIAB0=\n-----END PGP SIGNATURE-----\n"
		w.runBerth(0, "apply", w.writeFile(signed), "--instance", "node-0").assertOutput("is not pinned")
		if c.getManifest(0) != signed {
			t.Errorf("signed manifest was modified: %q", c.getManifest(0))
		}
	})
}

func TestRollout_FailureUndoAndStatus(t *testing.T) {
	runWithSimulatedVMs(t, 3, 0, func(c *cloud, w *workstation) {
		good := newPodManifest(pinnedImage, "true")
		for i := range 3 {
			testutil.RequireNoError(t, c.SetMetadataKey(zone, getNodeName(i), webPodKey, good))
		}
		bad := w.writeFile(good + fakecompute.CrashMarker)
		w.runBerth(0, "rollout", bad, "--label", "role=web", "--dry-run", "--max-unavailable", "70%").
			assertOutput("2 at a time", "node-0  canary", "node-2  update")
		w.runBerth(1, "rollout", bad, "--label", "role=web", "--undo").assertOutput("1 failed, 2 not started; then 1 undone")
		w.runBerth(0, "status", "--label", "role=web", "--wait").assertOutput("node-2  web  Running  yes    Current")

		w.runBerth(1, "apply", bad, "--instance", "node-1").assertOutput("node-1: pod web: RolledBack: container app exited with code 3")
		w.runBerth(1, "status", "web", "--label", "role=web", "--wait").assertOutput("RolledBack")
		w.runBerth(4, "status", "typo", "--label", "role=web", "--wait")
		var doc struct {
			Nodes []struct {
				Name string
				Pods []pod.Status
			}
		}
		testutil.RequireNoError(t, json.Unmarshal([]byte(w.runBerth(0, "status", "--label", "role=web", "--json").stdout), &doc))
		if len(doc.Nodes) != 3 || doc.Nodes[1].Name != "node-1" || doc.Nodes[1].Pods[0].RevisionHash != pod.ComputeHash(good) {
			t.Errorf("unexpected status document %+v", doc)
		}
	})
}

func TestRollout_InterruptAndResume(t *testing.T) {
	runWithSimulatedVMs(t, 3, 0, func(c *cloud, w *workstation) {
		args := []string{"rollout", w.writeFile(newPodManifest(pinnedImage, "true")), "--label", "role=web", "--max-unavailable", "2"}
		first := w.startBerth(args...)
		testutil.WaitUntil(t, time.Minute, func() error {
			if c.getManifest(0) == "" {
				return errors.New("the canary has no key")
			}
			return nil
		})
		testutil.RequireNoError(t, first.cmd.Process.Signal(os.Interrupt))
		first.waitForExit(130).assertOutput("Run the command again to resume")
		w.runBerth(0, args...).assertOutput("1 unchanged")
		if c.CallCounts()["instances.setMetadata"] != 3 {
			t.Errorf("expected 3 setMetadata calls in both rollouts together, got %v", c.CallCounts())
		}
		w.runBerth(0, "delete", "web", "--instance", "node-1").assertOutput("delete pod web: 1 done")
		if c.getManifest(1) != "" || c.getManifest(2) == "" {
			t.Error("delete removed the wrong keys")
		}
	})
}

func TestApply_ManifestWithoutName(t *testing.T) {
	runWithSimulatedVMs(t, 1, 0, func(c *cloud, w *workstation) {
		file := w.writeFile(strings.Replace(newPodManifest(pinnedImage, "true"), "metadata: {name: web}\n", "", 1))
		for _, subcommand := range []string{"apply", "rollout"} {
			w.runBerth(2, subcommand, file, "--instance", "node-0").assertOutput("has no name", "--key berth-pod-app")
		}
		testutil.AssertEqual(t, "key count", len(c.GetMetadata(zone, "node-0")), 0)
		w.runBerth(0, "apply", file, "--instance", "node-0", "--key", "berth-pod-app").assertOutput("of pod app: 1 done")
	})
}

func TestApply_Timeout(t *testing.T) {
	runWithSimulatedVMs(t, 1, time.Hour, func(_ *cloud, w *workstation) {
		w.runBerth(124, "apply", w.writeFile(newPodManifest(pinnedImage, "true")), "--instance", "node-0", "--timeout", "1s").
			assertOutput("no result in 1s")
	})
}

func TestRollout_InvalidInputWritesNothing(t *testing.T) {
	runWithSimulatedVMs(t, 2, 0, func(c *cloud, w *workstation) {
		testutil.RequireNoError(t, c.SetMetadataKey(zone, "node-1", "enable-guest-attributes", "FALSE"))
		before := c.GetMetadata(zone, "node-0")
		file := w.writeFile(newPodManifest(pinnedImage, "true"))
		w.runBerth(1, "rollout", file, "--label", "role=web").assertOutput("instance node-1 cannot report")
		w.runBerth(1, "rollout", file, "--label", "role=wbe").assertOutput("no instance has those labels")
		w.runBerth(1, "apply", w.writeFile("kind: Pod\nspec: {}\n"), "--instance", "node-0").assertOutput("is not valid")
		w.runBerth(1, "apply", w.writeFile("spec: {containers: [{image: a}]}\n"), "--node", "a").assertOutput("only in metadata")
		w.runBerth(4, "rollout", "--restart", "web", "--instance", "node-0").assertOutput("none of the nodes has a pod web")
		for _, args := range [][]string{
			{"rollout", file},
			{"rollout", file, "--label", "role=web", "--instance", "node-0"},
			{"rollout", file, "--consul", "--node", ""},
			{"rollout", file, "--label", "role=web", "--max-unavailable", "0"},
			{"delete", "web", "--instance", "node-0", "--key", "ssh-keys"},
			{"status", "--wait"},
		} {
			w.runBerth(2, args...)
		}
		if after := c.GetMetadata(zone, "node-0"); !maps.Equal(before, after) {
			t.Errorf("metadata was modified: %v", after)
		}
	})
}
