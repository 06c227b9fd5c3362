//go:build linux

package observability

import (
	"fmt"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// setShopManifest sets the application "shop", in which web depends on api and api on db. Each prints its version. It returns when
// all three are Current.
func setShopManifest(v *vm.VM, dbVersion, apiVersion, webVersion int) {
	const template = `apiVersion: v1
kind: Pod
metadata: {name: %s, annotations: {berth/min-ready: 0s, berth/deletion-grace: 0s, %s}}
spec:
  volumes: [{name: scratch, emptyDir: {}}]
  containers: [{name: sh, image: %q, command: [sh, -c, %s], volumeMounts: [{name: scratch, mountPath: /scratch}], %s}]
`
	formatPod := func(name string, version int, annotations, container string) string {
		script := buildLongRunningScript(fmt.Sprintf("echo %s version %d", name, version))
		return fmt.Sprintf(template, name, annotations, v.DefaultImage(), vm.ToJSON(script), container)
	}
	value := strings.Join([]string{
		formatPod("db", dbVersion, "", ""),
		formatPod("api", apiVersion, "berth/depends-on: db", ""),
		formatPod("web", webVersion, "berth/depends-on: api", "ports: [{containerPort: 8080, hostPort: 80}]"),
	}, "---\n")
	v.RequireNoError(v.Metadata.SetInstanceAttribute(pod.KeyApplicationPrefix+"shop", value))
	for _, name := range []pod.Name{"shop-db", "shop-api", "shop-web"} {
		v.WaitForUpdate(name, pod.ComputeHash(value), pod.UpdateCurrent)
	}
}

func TestApplication_CommandsOnVM(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		server := serveLogging(v)
		v.RequireNoError(v.Metadata.SetInstanceAttribute(loggingKey, "true"))
		v.StartAgent()
		setShopManifest(v, 0, 1, 1)
		setShopManifest(v, 1, 1, 1)
		// The last value equals the one that gave db its revision, which is not a reason to roll db back.
		setShopManifest(v, 1, 2, 2)
		setShopManifest(v, 1, 1, 1)
		v.WaitUntil(func() error {
			return checkPatterns(v.RunBerth("status", "shop-web"), `^Address: +\d+\.\d+\.\d+\.\d+$`, `^Names: +shop-web\.berth\.internal`,
				`^Ports: +0\.0\.0\.0:80 -> 8080/tcp$`, `^Volumes: +/scratch \(emptyDir\)$`, `^Depends on: +shop-api \(needs ready\): Running, ready$`)
		})
		assertMatches(v, v.RunBerth("history", "shop"), `^shop-db$`, `^shop-api \(updated by the last change\)$`)

		database := testutil.MustGet(v.GetStatus("shop-db"))
		assertMatches(v, v.RunBerth("rollback", "shop"), `^shop-api rolled back to revision 2\nshop-web rolled back to revision 2$`)
		v.WaitForLog("[shop-web] web version 2", "shop")
		v.WaitForLog("[shop-db] db version 1", "shop")
		assertCommand(v, 1, "nothing to roll back", "rollback", "shop")
		assertMatches(v, v.RunBerth("retry", "shop", "--wait"), `(?s)shop-api is Current.*shop-web is Current`)
		testutil.AssertEqual(v.T, "run of shop-db", testutil.MustGet(v.GetStatus("shop-db")).RunNumber, database.RunNumber)

		assertMatches(v, v.RunBerth("stop", "shop"), `\Ashop-web stopped\nshop-api stopped\nshop-db stopped$`)
		assertMatches(v, v.RunBerth("start", "shop"), `\Ashop-db started\nshop-api started\nshop-web started$`)
		assertMatches(v, v.RunBerth("restart", "shop"), `\Ashop-db restarted\nshop-api restarted\nshop-web restarted$`)
		waitForEntries(v, server, "berth_pods", `application=shop container=sh pod=shop-web .*web version 2$`)
		waitForEntries(v, server, "berth_events", `application=shop pod=shop-db .*"kind":"Launched".*"run":1\b`)
		v.KillAgent()
		assertMatches(v, v.RunBerth("events", "shop"), `shop-db +Launched .* run 1$`, `shop-web +RolledBack `)
		v.WaitForLog("[shop-api] api version 1", "shop")
	})
}
