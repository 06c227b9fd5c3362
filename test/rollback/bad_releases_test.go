//go:build linux

package rollback

import (
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// windowFailureLimit is the documented number of failures at which a proven release is rolled back.
const windowFailureLimit = 3

// listBadCases returns the updates that must end RolledBack, with the old release serving.
func listBadCases() []releaseCase {
	neverReady := release{flags: []string{"-ready-after=1h"}, annotations: []string{"berth/ready-deadline: 3s"}}
	return []releaseCase{
		{name: "cannot start", runUpdate: expectRollback(release{command: []string{"/missing"}}, pod.ReasonContainerFailed, "/missing")},
		{name: "exits at once", runUpdate: expectRollback(release{flags: []string{"-exit-after=0"}}, pod.ReasonContainerFailed, "exit code 1")},
		{name: "never ready", runUpdate: expectRollback(neverReady, pod.ReasonReadyDeadlineExceeded, "503")},
		{name: "failing HEALTHCHECK", deployOld: deployPassingHealthCheck, runUpdate: updateToFailingHealthCheck},
		{name: "bad moved tag", deployOld: deployFollowedTag, runUpdate: moveTagToBadImage},
		{name: "never ready with a shared volume", deployOld: deployWithDataVolume, runUpdate: updateWithSharedVolume},
		{
			name: "exits at once in recreate mode", mayFailRequests: true,
			runUpdate: expectRollback(
				release{flags: []string{"-exit-after=0"}, annotations: []string{recreateMode}}, pod.ReasonContainerFailed, "exit code 1"),
		},
		{
			name: "503 with only a startupProbe", mayFailRequests: true,
			runUpdate: expectRollback(release{
				flags: []string{"-unavailable"}, minReady: "1s",
				probes: []string{"startupProbe: {httpGet: {path: /, port: 8080}, periodSeconds: 1, failureThreshold: 4, timeoutSeconds: 10}"},
			}, pod.ReasonContainerFailed, "startup"),
		},
		{
			name: "ready late and crashes soon after", mayFailRequests: true,
			runUpdate: expectRollback(
				release{flags: []string{"-ready-after=11s", "-exit-after=12.5s"}, minReady: defaultMinReady}, pod.ReasonContainerFailed, "exit code 1"),
		},
		{
			name: "liveness failure", mayFailRequests: true,
			runUpdate: expectRollback(release{flags: []string{"-ready-after=1h"}, minReady: defaultMinReady, probes: []string{
				"readinessProbe: {httpGet: {path: /, port: 8080}, periodSeconds: 1, timeoutSeconds: 10}",
				"livenessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, failureThreshold: 3, timeoutSeconds: 10}",
			}}, pod.ReasonContainerFailed, "liveness"),
		},
		{
			name: "crashes on its first request", mayFailRequests: true,
			runUpdate: expectRollback(
				release{flags: []string{"-exit-on-request"}, minReady: defaultMinReady}, pod.ReasonContainerFailed, "exit code 1"),
		},
		{name: "crashes on its first request behind the pool", pooledOnly: true, mayFailRequests: true, runUpdate: updateToCrashBehindPool},
		{name: "crashes repeatedly after its proof", mayFailRequests: true, runUpdate: expectRollbackAfterProof("exit/7", "exit code 7")},
		{name: "OOM-killed after its proof", mayFailRequests: true, runUpdate: expectRollbackAfterProof("alloc/200", "OOM")},
	}
}

// expectRollback returns an update to bad, which must be rolled back before its proof. cause is a part of the message.
func expectRollback(bad release, reason pod.Reason, cause string) func(f fixture) pod.Status {
	return func(f fixture) pod.Status {
		revision := f.applyRelease(bad)
		status := f.waitForOutcome(revision, pod.UpdateRolledBack)
		f.AssertReason(status, reason, cause)
		if slices.ContainsFunc(f.ListEvents(podName, pod.EventProven), func(event pod.Event) bool { return event.RevisionHash == revision }) {
			f.T.Errorf("the bad revision %s has a Proven event", revision.Short())
		}
		return status
	}
}

// updateToCrashBehindPool deploys a release that gets no request until the old run has stopped and closed its connections.
func updateToCrashBehindPool(f fixture) pod.Status {
	oldPID := f.WaitForProcesses("-body="+oldBody, 1)[0]
	status := expectRollback(release{flags: []string{"-exit-on-request"}, minReady: "3s"}, pod.ReasonContainerFailed, "exit code 1")(f)
	if f.WaitForProcesses("-body="+oldBody, 1)[0] == oldPID {
		f.T.Errorf("the old process %d was never stopped, so the proxy did not keep its connections to it", oldPID)
	}
	return status
}

// expectRollbackAfterProof returns an update whose release is proven, and is then killed by requests for fatalPath until it
// reaches the failure limit of the rollback window.
func expectRollbackAfterProof(fatalPath, cause string) func(f fixture) pod.Status {
	return func(f fixture) pod.Status {
		revision := f.deployRelease(release{minReady: "1s", container: []string{"resources: {limits: {memory: 48Mi}}"}})
		for failureCount := range windowFailureLimit {
			status := f.WaitForStatus(podName, func(status pod.Status) bool {
				return status.RevisionHash != revision || status.Ready && status.Containers[0].RestartCount == failureCount
			})
			if status.Update != pod.UpdateCurrent {
				f.T.Fatalf("after %d failures: expected the update state Current, got status %s", failureCount, vm.ToJSON(status))
			}
			if _, err := vm.HTTPGet(podURL + fatalPath); err == nil {
				f.T.Fatalf("expected the app to exit during the request for %s", fatalPath)
			}
		}
		f.WaitForStatus(podName, func(status pod.Status) bool { return status.Update != pod.UpdateCurrent })
		status := f.waitForOutcome(revision, pod.UpdateRolledBack)
		f.AssertReason(status, pod.ReasonCrashLoop, cause)
		return status
	}
}

// pushHealthCheckImage pushes an image whose HEALTHCHECK requests /healthz, and returns its reference.
func pushHealthCheckImage(f fixture, nameAndTag string) string {
	ref, _ := f.PushAppImage(nameAndTag, registry.Busybox{
		Files: map[string]string{"version": nameAndTag},
		Config: v1.Config{Healthcheck: &v1.HealthConfig{
			Test: []string{"CMD", "wget", "-qO-", "http://127.0.0.1:8080/healthz"}, Interval: time.Second, Timeout: 20 * time.Second, Retries: 2,
		}},
	})
	return ref
}

func deployPassingHealthCheck(f fixture) {
	f.deployRelease(release{image: pushHealthCheckImage(f, "checked:1"), body: oldBody, minReady: "0s", probes: []string{}})
	f.WaitForStatus(podName, func(status pod.Status) bool { return status.Strategy.Overlap }) // the HEALTHCHECK has passed
}

func updateToFailingHealthCheck(f fixture) pod.Status {
	return expectRollback(release{
		image: pushHealthCheckImage(f, "checked:2"), flags: []string{"-ready-after=1h"}, probes: []string{},
		minReady: "1s", annotations: []string{"berth/ready-deadline: 5s"},
	}, pod.ReasonReadyDeadlineExceeded, "HEALTHCHECK")(f)
}

// pushLatestTag moves the tag shop:latest to an image whose entrypoint is the app with flags.
func pushLatestTag(f fixture, flags ...string) (ref, digest string) {
	return f.PushAppImage("shop:latest", registry.Busybox{Config: v1.Config{Entrypoint: append([]string{"/app"}, flags...)}})
}

func deployFollowedTag(f fixture) {
	ref, _ := pushLatestTag(f, "-body="+oldBody)
	f.deployRelease(release{image: ref, command: []string{}, annotations: []string{"berth/auto-update: 1s"}})
}

func moveTagToBadImage(f fixture) pod.Status {
	_, digest := pushLatestTag(f, "-body="+newBody, "-exit-after=0")
	status := f.WaitForStatus(podName, func(status pod.Status) bool { return status.Update == pod.UpdateRolledBack })
	f.AssertReason(status, pod.ReasonContainerFailed, "exit code 1", shortenDigest(digest))
	return status
}

// shortenDigest returns the first 12 hexadecimal digits of a SHA-256 digest.
func shortenDigest(digest string) string { return digest[len("sha256:"):][:12] }

func deployWithDataVolume(f fixture) {
	f.deployRelease(release{body: oldBody, minReady: "0s", hasDataVolume: true})
	status, err := f.GetStatus(podName)
	f.RequireNoError(err)
	testutil.AssertContains(f.T, status.Strategy.OverlapBlocker, "volumes[data]", "berth/shared-volumes")
	testutil.AssertContains(f.T, status.Strategy.RollbackBlocker, "volumes[data]", "berth/shared-volumes")
}

// updateWithSharedVolume follows the advice of both blockers. The rollback of a release that has written to the volume shows
// that one is lifted, and the absence of failed requests that the other is.
func updateWithSharedVolume(f fixture) pod.Status {
	status := expectRollback(release{
		setupScript: "echo uploaded >/data/file", flags: []string{"-ready-after=1h"}, hasDataVolume: true,
		annotations: []string{"berth/shared-volumes: data", "berth/ready-deadline: 5s"},
	}, pod.ReasonReadyDeadlineExceeded, "503")(f)
	testutil.AssertEqual(f.T, "content of /data/file", f.ExecShell(podName, "cat /data/file"), "uploaded")
	return status
}
