//go:build linux

package artifacts

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/archive"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakemetadata"
)

func TestArtifact_SourcesAndFormats(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		launch := func(name string) string {
			return `echo "` + name + ` as $(id -un)"; touch x 2>&- || echo read-only` + buildIdleScript(name)
		}
		tar := func(name string) []byte { return f.buildTar(map[string]string{"bin/launch": launch(name)}) }
		gzipArchive, zstdArchive := archive.Gzip(tar("https")), archive.Zstd(tar("bucket"))
		zipArchive := archive.Zip(archive.File("bin/launch", f.buildScript(launch("file"))))

		serve := func(path, authorization string, archive []byte) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != path || r.Header.Get("Authorization") != authorization {
					http.Error(w, "denied", http.StatusForbidden)
					return
				}
				_, _ = w.Write(archive)
			})
		}
		fakegoogle.Serve(f.T, map[string]http.Handler{
			"releases.example":       serve("/app.tar.gz", "", gzipArchive),
			"storage.googleapis.com": serve("/releases/app.tar.zst", "Bearer "+fakemetadata.DefaultMachine().Token, zstdArchive),
		})
		f.StartAgent()
		const securityContext = "securityContext: {runAsUser: " + podUser + "}"
		for name, manifest := range map[pod.Name]string{
			"https":  newPodManifest("https://releases.example/app.tar.gz", gzipArchive, securityContext),
			"bucket": newPodManifest("gs://releases/app.tar.zst", zstdArchive, securityContext),
			"file":   newPodManifest("file://"+f.writeFile("app.zip", string(zipArchive), 0o600), zipArchive, securityContext),
		} {
			f.WaitForReady(name, f.SetManifest(name, manifest))
			f.WaitForLog(fmt.Sprintf("%s as %s\nread-only", name, podUser), string(name))
		}
		testutil.AssertEqual(f.T, "berth exec", f.ExecShell("file", "echo $(id -un) $(ls)"), podUser+" bin")

		deniedManifest := newPodManifest("gs://other/app.tar.zst", zstdArchive, securityContext)
		denied := f.WaitForUpdate("bucket", f.SetManifest("bucket", deniedManifest), pod.UpdateRetrying)
		f.AssertReason(denied, pod.ReasonArtifactFailed, "roles/storage.objectViewer")
		unknownUserManifest := newPodManifest(f.getPath("app.zip"), zipArchive, "securityContext: {runAsUser: unknown-user}")
		unknownUser := f.WaitForUpdate("file", f.SetManifest("file", unknownUserManifest), pod.UpdateRetrying)
		testutil.AssertContains(f.T, unknownUser.Message, "no such user")
		testutil.AssertEqual(f.T, "old revisions are ready", denied.Ready && unknownUser.Ready, true)
	})
}

func TestArtifact_LimitsAndIndependence(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.StartAgent()
		archive := f.buildTar(map[string]string{"bin/launch": `trap 'echo alive' USR1
			trap 'exec dd if=/dev/zero of=/dev/null bs=64M count=1' USR2
			(setsid sleep 601 &)
			echo started; sleep 600 & while :; do wait; done`})
		path := f.writeFile("app.tar", string(archive), 0o644)
		const extraFields = "securityContext: {runAsUser: " + podUser + "}, resources: {limits: {memory: 16Mi, cpu: 500m}}"
		hash := f.SetManifest("app", newPodManifest(path, archive, extraFields))
		f.WaitForLog("started", "app")
		pid, detachedChild := f.waitForSingleProcess("bin/launch"), f.waitForSingleProcess("sleep 601")

		f.KillAgent()
		f.KillSupervisor()
		f.RequireNoError(syscall.Kill(pid, syscall.SIGUSR1))
		f.StartAgent()
		f.WaitForLog("alive", "app")
		testutil.AssertEqual(f.T, "restarts", f.WaitForReady("app", hash).Containers[0].RestartCount, 0)
		testutil.AssertEqual(f.T, "process", f.waitForSingleProcess("bin/launch"), pid)

		f.RequireNoError(syscall.Kill(pid, syscall.SIGUSR2))
		f.waitForEvent("app", "OOM-killed")
		f.WaitForLog("started", "app", "--tail=1")
		if f.waitForSingleProcess("sleep 601") == detachedChild {
			t.Error("the detached child survived the exit of the main process")
		}

		f.DeleteManifest("app")
		f.WaitForRemoval("app")
		f.WaitForCleanup()
		f.WaitForProcesses("sleep 60", 0)
	})
}

func TestArtifact_ProbeAndHandlersRunAsUser(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.StartAgent()
		archive := f.buildTar(map[string]string{"bin/launch": buildIdleScript("served"), "bin/note": "record $1 $(id -un) $COLOR"})
		hash := f.SetManifest("app", newPodManifest(f.writeFile("app.tar", string(archive), 0o644), archive, fmt.Sprintf(`
    securityContext: {runAsUser: %s}, env: [{name: COLOR, value: red}],
    readinessProbe: {exec: {command: [test, -e, %q]}, periodSeconds: 1, timeoutSeconds: 20},
    lifecycle: {postStart: {exec: {command: [bin/note, started]}}, preStop: {exec: {command: [bin/note, stopping]}}}`,
			podUser, f.getPath("ready"))))
		f.expectJournal("started " + podUser + " red")
		f.WaitForStatus("app", func(status pod.Status) bool { return !status.Ready && strings.Contains(status.Message, "exit code 1") })
		f.writeFile("ready", "", 0o644)
		f.WaitForReady("app", hash)

		f.DeleteManifest("app")
		f.expectJournal("stopping " + podUser + " red")
		f.WaitForRemoval("app")
		f.WaitForCleanup()
	})
}
