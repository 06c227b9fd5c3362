//go:build linux

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// testPod is a pod whose manifest the test changes at random.
type testPod struct {
	name          pod.Name
	buildManifest func(body string, flags ...string) string
	// url is empty for the job.
	url string
	// body is the response of the last good manifest, or empty while the key is deleted. intent is the hash of the newest
	// manifest, and isFailing is set if that manifest crashes.
	body      string
	intent    pod.Hash
	isFailing bool
	// hasRollbackTarget is set once the last good manifest has been observed ready.
	hasRollbackTarget bool
}

const (
	noDeletionGrace = "berth/deletion-grace: 0s"
	crashFlag       = "-exit-after=0"
)

// newTestPods returns one pod for each launch path: host network, overlapping update, recreate, artifact and job.
func newTestPods(v *vm.VM) []*testPod {
	newPodNetworkBuilder := func(port int, annotations, extraContainers string) func(string, ...string) string {
		return func(body string, flags ...string) string {
			annotations := annotations
			if slices.Contains(flags, crashFlag) {
				annotations += ", berth/ready-deadline: 2s" // shortens the 15 s of further attempts in an overlap
			}
			return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: x, annotations: {%s}}, spec: {
  volumes: [{name: memory, emptyDir: {medium: Memory}}],
  containers: [{name: app, image: %q, command: [/app], args: %s, ports: [{containerPort: 8080, hostPort: %d}],
    readinessProbe: {httpGet: {path: /healthz, port: 8080}, timeoutSeconds: 10}, volumeMounts: [{name: memory, mountPath: /m}]}%s]}}`,
				annotations, v.DefaultImage(), vm.ToJSON(append([]string{"-body=" + body}, flags...)), port, extraContainers)
		}
	}
	second := fmt.Sprintf(`, {name: second, image: %q, command: [/app, "-listen=:9000"]}`, v.DefaultImage())
	archive := filepath.Join(v.Dir, "app.tar")
	v.RequireNoError(os.WriteFile(archive, testutil.MustGet(vm.BuildAppArchive()), 0o644))
	return []*testPod{
		{name: "host", url: ":8081/", buildManifest: func(body string, flags ...string) string {
			return v.ServerManifest(vm.ServerPod{ResponseBody: body, Port: 8081, Flags: flags, Annotations: noDeletionGrace})
		}},
		{name: "overlap", url: ":8082/", buildManifest: newPodNetworkBuilder(8082, noDeletionGrace, "")},
		{name: "pair", url: ":8083/", buildManifest: newPodNetworkBuilder(8083, noDeletionGrace+", berth/update: recreate", second)},
		{name: "artifact", url: ":8084/", buildManifest: func(body string, flags ...string) string {
			return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: x, annotations: {%s}}, spec: {
  containers: [{name: app, artifact: {url: %q}, command: [./app], args: %s,
    readinessProbe: {httpGet: {path: /healthz, port: 8084}, timeoutSeconds: 10}}]}}`,
				noDeletionGrace, "file://"+archive, vm.ToJSON(append([]string{"-body=" + body, "-listen=:8084"}, flags...)))
		}},
		{name: "job", buildManifest: func(body string, _ ...string) string {
			return v.JobManifest("echo " + body + " >>/host/runs")
		}},
	}
}

func (p *testPod) applyRandomChange(v *vm.VM, rng *rand.Rand, serial int) {
	switch n := rng.IntN(10); {
	case n < 2:
		v.DeleteManifest(p.name)
		p.body = ""
		p.hasRollbackTarget = false
		p.isFailing = false
	case n < 4 && p.hasRollbackTarget && p.url != "":
		p.intent = v.SetManifest(p.name, p.buildManifest(fmt.Sprintf("%s-%d", p.name, serial), crashFlag))
		p.isFailing = true
	default:
		p.body = fmt.Sprintf("%s-%d", p.name, serial)
		p.hasRollbackTarget = false
		p.isFailing = false
		p.intent = v.SetManifest(p.name, p.buildManifest(p.body))
	}
}

func (p *testPod) waitForConvergence(v *vm.VM) {
	v.T.Helper()
	switch {
	case p.body == "":
		v.WaitForRemoval(p.name)
		return
	case p.url == "":
		v.WaitForStatus(p.name, func(status pod.Status) bool {
			return status.RevisionHash == p.intent && (status.Phase == pod.PhaseSucceeded || status.Phase == pod.PhaseFailed)
		})
		return
	case p.isFailing:
		v.WaitForStatus(p.name, func(status pod.Status) bool {
			return status.IntentHash == p.intent && status.Update == pod.UpdateRolledBack && status.Ready
		})
	default:
		v.WaitForReady(p.name, p.intent)
	}
	v.WaitForResponse(p.url, p.body)
	p.hasRollbackTarget = true
}

// checkNoDuplicates returns an error if a pod whose revisions must not overlap has more than one app process.
func (p *testPod) checkNoDuplicates() error {
	limit := map[pod.Name]int{"host": 1, "pair": 1, "artifact": 1}[p.name]
	if pids := vm.FindProcesses("/app -body=" + string(p.name) + "-"); limit > 0 && len(pids) > limit {
		// Scan again, because a process may have exited and been replaced during the first scan.
		if rescanned := vm.FindProcesses("/app -body=" + string(p.name) + "-"); slices.Equal(pids, rescanned) {
			return fmt.Errorf("pod %s has duplicate processes %v", p.name, pids)
		}
	}
	return nil
}

// checkNoLeaks returns an error if a cgroup, mount or directory belongs to a run that is neither current nor a standby.
func checkNoLeaks(v *vm.VM, pods []*testPod) error {
	var errs []error
	remaining := v.ListLeakedResources()
	for _, p := range pods {
		runs := map[string]bool{}
		for _, resource := range remaining {
			if _, after, ok := strings.Cut(strings.ReplaceAll(resource, " ", "/"), "/"+string(p.name)+"."); ok && !strings.HasPrefix(after, "json") {
				runs[after[:len(after)-len(strings.TrimLeft(after, "0123456789"))]] = true
			}
		}
		limit := map[pod.Name]int{"host": 1, "pair": 1, "artifact": 1, "overlap": 2}[p.name]
		if p.body == "" {
			limit = 0
		}
		if len(runs) > limit {
			errs = append(errs, fmt.Errorf("pod %s has resources of too many runs %v: %q", p.name, runs, remaining))
		}
	}
	return errors.Join(errs...)
}
