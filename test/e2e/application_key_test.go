//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/gpg"
	"berth/test/testutil/vm"
)

// formatWorkload returns a Deployment that prints message and then idles.
func formatWorkload(v *vm.VM, name, message string) string {
	return fmt.Sprintf(`---
kind: Deployment
metadata:
  name: %s
  annotations: {berth/min-ready: 0s, berth/stop-grace: 0s, berth/deletion-grace: 0s}
spec:
  template:
    spec:
      hostNetwork: true
      containers: [{name: app, image: %q, command: [sh, -c, "echo %s; sleep 600"]}]
`, name, v.DefaultImage(), message)
}

func TestApplicationKey_IsAdmittedAsAWhole(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		const key = pod.KeyApplicationPrefix + "shop"
		signer := gpg.New(v.T, "Deploys <deploys@example.com>")
		v.Config += fmt.Sprintf("[trust]\nkeyring = %s\n", gpg.WriteKeyring(v.T, signer))
		setValue := func(value string) pod.Hash {
			v.RequireNoError(v.Metadata.SetInstanceAttribute(key, value))
			return pod.ComputeHash(value)
		}
		database := formatWorkload(v, "db", "db-1")
		assertDatabaseUnchanged := func(hash pod.Hash, update pod.UpdateState) {
			t.Helper()
			status := v.WaitForUpdate("shop-db", hash, update)
			testutil.AssertEqual(t, "database", fmt.Sprint(status.Application, " ", status.RunNumber, " ", status.Phase), "shop 1 Running")
		}
		v.StartAgent()
		v.AssertReason(v.WaitForUpdate("shop", setValue(database), pod.UpdateRejected), pod.ReasonUntrusted)

		first := signer.Clearsign(database + formatWorkload(v, "web", "web-1"))
		v.WaitForUpdate("shop-web", setValue(first), pod.UpdateCurrent)
		assertDatabaseUnchanged(pod.ComputeHash(first), pod.UpdateCurrent)
		v.WaitForRemoval("shop")

		// The rejected value lacks the pod web, which must survive it and a restart of the agent.
		v.KillAgent()
		tampered := setValue(strings.Replace(first, "name: web", "name: cache", 1))
		v.StartAgent()
		v.AssertReason(v.WaitForUpdate("shop-web", tampered, pod.UpdateRejected), pod.ReasonUntrusted)
		assertDatabaseUnchanged(tampered, pod.UpdateRejected)

		second := setValue(signer.Clearsign(database + formatWorkload(v, "web", "web-2")))
		testutil.AssertEqual(t, "revision", v.WaitForUpdate("shop-web", second, pod.UpdateCurrent).RevisionNumber, 2)
		assertDatabaseUnchanged(second, pod.UpdateCurrent)
		testutil.AssertContains(t, v.RunBerth("history", "shop-web", "--show", "1"), "web-1", "db-1")
		v.RunBerth("rollback", "shop-web")
		v.WaitForLog("web-1", "shop-web")

		withoutWeb := setValue(signer.Clearsign(database))
		v.WaitForRemoval("shop-web")
		assertDatabaseUnchanged(withoutWeb, pod.UpdateCurrent)
		v.Metadata.DeleteInstanceAttribute(key)
		v.WaitForRemoval("shop-db")
	})
}

const cronJobManifest = `
kind: CronJob
metadata:
  annotations: {berth/stop-grace: 0s}
spec:
  %s
  timeZone: Asia/Kolkata
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          hostNetwork: true
          volumes: [{name: host, hostPath: {path: %q}}]
          containers: [{name: job, image: %q, command: [sh, -c, %q], volumeMounts: [{name: host, mountPath: /host}]}]
`

func TestCronJob_RunsOnScheduleAndOnRequest(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		setCronJob := func(name pod.Name, fields, script string) pod.Hash {
			return v.SetManifest(name, fmt.Sprintf(cronJobManifest, strings.ReplaceAll(fields, ", ", "\n  "), v.Dir, v.DefaultImage(), script))
		}
		waitUntilIdle := func(name pod.Name, hash pod.Hash) pod.Status {
			return v.WaitForStatus(name, func(status pod.Status) bool {
				return status.RevisionHash == hash && status.Update == pod.UpdateCurrent && status.Phase == pod.PhaseScheduled
			})
		}
		waitForSuccessAfter := func(runNumber int) int {
			isLater := func(run pod.JobRun) bool { return run.Number > runNumber && run.Result == pod.JobSucceeded }
			return v.WaitForStatus("tick", func(status pod.Status) bool {
				return status.Schedule != nil && slices.ContainsFunc(status.Schedule.Runs, isLater)
			}).RunNumber
		}
		countTicks := func() int { return len(testutil.MustGet(os.ReadFile(filepath.Join(v.Dir, "ticks")))) }
		const tickFields = "schedule: '@every 1s', concurrencyPolicy: Forbid, successfulJobsHistoryLimit: 20"
		const tickScript = "echo >>/host/ticks; test ! -e /host/fail"
		v.StartAgent()
		setCronJob("tick", tickFields, tickScript)

		// With the policy Allow, runs overlap and survive the agent.
		waitUntilIdle("manual", setCronJob("manual", "schedule: '@yearly', suspend: true", "until test -e /host/release; do sleep 0.1; done"))
		testutil.AssertContains(t, v.RunBerth("run-job", "manual")+v.RunBerth("run-job", "manual"), "started run 1", "started run 2")
		lastRun := waitForSuccessAfter(0)
		v.KillAgent()
		v.StartAgent()
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "release"), nil, 0o600))
		manual := v.WaitForStatus("manual", func(status pod.Status) bool { return status.Phase == pod.PhaseScheduled })
		testutil.AssertEqual(t, "results", fmt.Sprint(manual.Schedule.Runs[0].Result, " ", manual.Schedule.Runs[1].Result), "Succeeded Succeeded")

		waitForSuccessAfter(lastRun)
		suspended := setCronJob("tick", tickFields+", suspend: true", tickScript)
		runs := waitUntilIdle("tick", suspended).Schedule.Runs
		for i, run := range runs {
			if run.Result != pod.JobSucceeded || i > 0 && !run.ScheduledTime.After(*runs[i-1].ScheduledTime) {
				t.Errorf("run %d failed or repeats a scheduled time: %+v", run.Number, run)
			}
		}

		// Unlike a Job, it does not run at a boot.
		tickCount := countTicks()
		v.Reboot()
		v.StartAgent()
		waitUntilIdle("tick", suspended)
		v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "fail"), nil, 0o600))
		output, exitCode := v.TryBerth("run-job", "tick", "--wait")
		testutil.AssertContains(t, fmt.Sprint(output, "exit ", exitCode), "did not succeed", "exit 1")
		testutil.AssertEqual(t, "runs since the boot", countTicks()-tickCount, 1)
		v.AssertReason(waitUntilIdle("tick", suspended), pod.ReasonRunFailed)
	})
}
