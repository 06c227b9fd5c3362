//go:build linux

package networks

import (
	"errors"
	"flag"
	"fmt"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
	"berth/test/testutil/load"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

var updateCount = flag.Int("updates", 20, "the number of updates in TestUpdate_ConsecutiveUpdatesFailNoRequest, a multiple of 5")

// failingUpdate is an update that must fail, with the expected update state, reason and message substring.
type failingUpdate struct {
	webPod
	expectedUpdate  pod.UpdateState
	expectedReason  pod.Reason
	expectedMessage string
}

// listFailingUpdates returns updates that fail within about a second. The ready deadline ends the attempts of the first.
func (f fixture) listFailingUpdates(body string) []failingUpdate {
	crashing := webPod{body: body, flags: []string{"-exit-after=0"}, annotations: "berth/ready-deadline: 1s"}
	neverReady := webPod{body: body, flags: []string{"-ready-after=1h"}, annotations: "berth/ready-deadline: 1s"}
	return []failingUpdate{
		{crashing, pod.UpdateRolledBack, pod.ReasonReadyDeadlineExceeded, "not ready within 1s"},
		{neverReady, pod.UpdateRolledBack, pod.ReasonReadyDeadlineExceeded, "not ready within 1s"},
		{webPod{body: body, image: f.Registry().Ref("missing:1")}, pod.UpdateRetrying, pod.ReasonImagePullFailed, "missing:1"},
		{webPod{command: []string{"/nowhere", body}}, pod.UpdateRolledBack, pod.ReasonContainerFailed, "/nowhere"},
	}
}

// runUpdatesUnderLoad applies count consecutive updates under load. Every fifth one fails. Each good revision is replaced
// as soon as it is ready, except for the last, which runs until it is proven.
func (f fixture) runUpdatesUnderLoad(count int, newGoodSpec func(body string) webPod, process string) {
	f.StartAgent()
	f.deployWebPod(newGoodSpec("0"))
	traffic := f.startLoad("0")
	var revision pod.Hash
	for i := 1; i <= count; i++ {
		if body := fmt.Sprint(i); i%5 == 3 {
			update := f.listFailingUpdates("broken " + body)[i/5%4]
			if i == 3 { // one crashing revision uses all of its attempts, which takes 15 s
				update.annotations = ""
				update.expectedReason = pod.ReasonContainerFailed
				update.expectedMessage = "exit code 1"
			}
			status := f.WaitForUpdate("web", f.SetManifest("web", f.buildManifest(update.webPod)), update.expectedUpdate)
			f.AssertReason(status, update.expectedReason, update.expectedMessage)
			testutil.AssertEqual(f.T, "revision", string(status.RevisionHash), string(revision))
		} else {
			revision = f.SetManifest("web", f.buildManifest(newGoodSpec(body)))
			f.WaitForReady("web", revision)
		}
	}
	f.WaitForUpdate("web", revision, pod.UpdateCurrent)
	f.waitForSingleRun(process)
	f.waitForAllClients(traffic, fmt.Sprint(count))
	f.assertNoFailedRequests(traffic)
	f.removeWebPod()
}

func TestUpdate_ConsecutiveUpdatesFailNoRequest(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		lan.InstallDefaultDropFirewall(t, "nft")
		f.runUpdatesUnderLoad(*updateCount, func(body string) webPod { return webPod{body: body} }, "/app -body")
	})
}

func TestUpdate_NginxFailsNoRequest(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		image, err := registry.LoadFixture("debian")
		f.RequireNoError(err)
		_, err = f.Registry().Push("nginx:1", image)
		f.RequireNoError(err)
		f.runUpdatesUnderLoad(10, func(body string) webPod {
			config := "daemon off; events {} http { access_log off; server { listen 8080; return 200 " + body + "; } }"
			script := "echo '" + config + "' >/tmp/conf; exec nginx -c /tmp/conf"
			return webPod{image: f.Registry().Ref("nginx:1"), command: []string{"sh", "-c", script}}
		}, "nginx: master")
	})
}

// With a minimum ready duration of zero, the old revision is released when traffic switches. It must still be able to finish
// its requests.
func TestUpdate_ZeroMinReadyDrainsOldRevision(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.StartAgent()
		// Like many small servers, this one has no graceful shutdown.
		f.deployWebPod(webPod{command: []string{"sh", "-c", "trap exit TERM; /app -body=old & wait"}})
		traffic := load.Start(load.Client{Namespace: f.peer, URL: "http://" + lan.HostIP + "/slow/200"})
		defer traffic.Stop()
		f.waitForAllClients(traffic, "old")
		revision := f.SetManifest("web", f.buildManifest(webPod{body: "new", annotations: "berth/min-ready: 0s"}))
		f.WaitForUpdate("web", revision, pod.UpdateCurrent)
		f.waitForSingleRun("/app -body")
		f.waitForAllClients(traffic, "new")
		f.assertNoFailedRequests(traffic)
	})
}

func TestRollback_UnreadyRevisionFailsNoRequest(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.StartAgent()
		f.deployWebPod(webPod{body: "good"})
		traffic := f.startLoad("good")
		unhealthy := f.SetManifest("web", f.buildManifest(webPod{body: "unhealthy", annotations: "berth/ready-deadline: 8s"}))
		f.WaitForResponse(":80/", "unhealthy")
		f.WaitForResponse(":80/unhealthy", "")
		f.WaitForResponse(":80/", "good")
		f.AssertReason(f.WaitForUpdate("web", unhealthy, pod.UpdateRolledBack), pod.ReasonReadyDeadlineExceeded, "503")
		f.waitForSingleRun("/app -body")
		f.assertNoFailedRequests(traffic)
	})
}

// Only requests that the crashing revision has already accepted may fail.
func TestRollback_CrashRefusesNoConnection(t *testing.T) {
	runWithFixture(t, func(f fixture) {
		f.StartAgent()
		f.deployWebPod(webPod{body: "good"})
		traffic := f.startLoad("good")
		const crashes = 4
		for i := range crashes {
			body := fmt.Sprint("crashing ", i)
			crashing := f.SetManifest("web", f.buildManifest(webPod{body: body, annotations: "berth/min-ready: 1h"}))
			f.WaitForResponse(":80/", body)
			agentDown := i%2 == 0
			if agentDown {
				f.KillAgent()
			}
			for _, pid := range vm.FindProcesses("-body=" + body) {
				f.RequireNoError(syscall.Kill(pid, syscall.SIGKILL))
			}
			if agentDown {
				f.StartAgent()
			}
			f.WaitForUpdate("web", crashing, pod.UpdateRolledBack)
			f.WaitForResponse(":80/", "good")
		}
		f.waitForSingleRun("/app -body")
		total := traffic.Stop()
		t.Logf("%d requests, %d failed, max latency %v", total.Requests, len(total.Failures), total.MaxLatency)
		for _, failure := range total.Failures {
			if errors.Is(failure, syscall.ECONNREFUSED) || len(total.Failures) > crashes*len(traffic.ClientStats()) {
				t.Fatal(total.Err())
			}
		}
	})
}
