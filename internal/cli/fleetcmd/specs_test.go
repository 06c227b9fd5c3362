package fleetcmd

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/cli/output"
	"berth/internal/fleet"
	"berth/internal/pod"
	"berth/test/testutil"
)

const webKey = pod.KeyPodPrefix + "web"

func newManifest(image, annotations string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: web, annotations: {%s}}
spec:
  terminationGracePeriodSeconds: 30
  containers:
    - {name: app, image: %q, ports: [{containerPort: 80, hostPort: 80}], readinessProbe: {tcpSocket: {port: 80}}}
`, annotations, image)
}

// newPlan returns the plan of target for nodes that each run one of manifests.
func newPlan(target fleet.Target, manifests ...string) fleet.Plan {
	var nodes []fleet.Node
	for i, manifest := range manifests {
		hash := pod.ComputeHash(manifest)
		status := pod.Status{Name: "web", IntentHash: hash, RevisionHash: hash, RevisionNumber: 2, Update: pod.UpdateCurrent, Ready: true}
		nodes = append(nodes, fleet.Node{
			Name: fmt.Sprint("n", i), Keys: map[string]string{webKey: manifest}, Report: fleet.Report{Pods: []pod.Status{status}},
		})
	}
	return fleet.NewPlan(target, pod.SourceInstance, nodes)
}

func TestComputeNodeTimeout(t *testing.T) {
	plain, slow := newManifest("app:1", ""), newManifest("app:1", "berth/min-ready: 15m")
	for _, test := range []struct {
		plan     fleet.Plan
		expected time.Duration
	}{
		{newPlan(fleet.NewDeployTarget(webKey, plain)), 10*time.Minute + 50*time.Second},
		{newPlan(fleet.NewDeployTarget(webKey, slow), plain), 40*time.Minute + 30*time.Second},
		{newPlan(fleet.NewRetryTarget("web", "7"), plain, slow), 40*time.Minute + 30*time.Second},
		{newPlan(fleet.NewRetryTarget("web", "7"), "kind: ["), 10*time.Minute + 20*time.Second},
	} {
		testutil.AssertDeepEqual(t, computeNodeTimeout(listPlanSpecs(test.plan)), test.expected)
	}
}

func TestListPlanWarnings(t *testing.T) {
	pinnedImage := "app:latest@sha256:" + strings.Repeat("ab", 32)
	pinned, unpinned := newManifest(pinnedImage, ""), newManifest("app:latest", "")
	restart, rollback := fleet.NewRestartTarget("web", "7"), fleet.NewRollbackTarget("web", "7", 0)
	for _, test := range []struct {
		plan fleet.Plan
		// expected is a substring of the warnings, or "" if there must be none.
		expected string
	}{
		{newPlan(restart, pinned, pinned), "cannot change an image that is pinned to a digest: " + pinnedImage + "\n"},
		{newPlan(restart, unpinned), ""},
		{newPlan(rollback, pinned, unpinned), "2 different revisions"},
		{newPlan(rollback, pinned, pinned), ""},
	} {
		actual := strings.Join(listPlanWarnings(test.plan, listPlanSpecs(test.plan)), "\n")
		if !strings.Contains(actual, test.expected) || (actual == "") != (test.expected == "") {
			t.Errorf("%s: expected %q, got %q", test.plan.Target, test.expected, actual)
		}
	}
}

func TestFormatStrategy_UsesImageConfigs(t *testing.T) {
	parseSpec := func(annotations string) pod.Spec {
		return parseSpecs([]fleet.Target{fleet.NewDeployTarget(webKey, newManifest("app:1", annotations))})[0]
	}
	allowed := []string{"Overlap:  yes", "Rollback: yes"}
	configs := map[string]v1.Config{"app:1": {Volumes: map[string]struct{}{"/data": {}}}}
	testutil.AssertDeepEqual(t, formatStrategy(parseSpec(""), nil), []string{allowed[0], allowed[1], output.StrategyCaveat})
	testutil.AssertDeepEqual(t, formatStrategy(parseSpec("berth/shared-volumes: /data"), configs), allowed)
	for _, line := range formatStrategy(parseSpec(""), configs) {
		testutil.AssertContains(t, line, "no, because the image's VOLUME /data")
	}
}

func TestSummarizeResult_CountsRegressedNodeOnce(t *testing.T) {
	manifest := newManifest("app:2", "")
	plan := newPlan(fleet.NewDeployTarget(webKey, manifest), manifest, manifest, "old", "old")
	result := fleet.Result{Done: 1, Regressed: 1, Failures: []fleet.Failure{{Node: "n0"}}}
	testutil.AssertDeepEqual(t, summarizeResult(plan, result), "1 done, 1 failed, 1 unchanged, 1 not started")
}
