package konlet

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/resource/volume"
	"berth/test/testutil"
	"berth/test/testutil/docker"
)

const (
	containerName       = "klt-app-abcd"
	inspectStateCommand = "docker inspect --format " +
		"'{{.State.Running}} {{.HostConfig.RestartPolicy.Name}} {{.HostConfig.RestartPolicy.MaximumRetryCount}}' " + containerName
)

func TestCheckConflict_WithoutDocker(t *testing.T) {
	testutil.RunShell(t, "", "mount -t tmpfs lib /var/lib; mount -t tmpfs etc /etc/docker")
	defer testutil.RunShell(t, "", "umount /var/lib /etc/docker")
	testutil.RequireNoError(t, CheckConflict(t.Context(), t.TempDir(), true))
	testutil.RequireNoError(t, EnsureUnitDisabled(t.Context(), t.TempDir()))
}

// The subtests of TestMigration_WithDocker share one daemon, because it is slow to start.
func TestMigration_WithDocker(t *testing.T) {
	daemon := docker.Start(t)
	testutil.RunShell(t, "", "tar -C /bin -c busybox | docker import --change 'VOLUME /data' - app")
	runContainer(t, "not-klt-app", "--restart=always")
	t.Run("conflicts", testConflicts)
	t.Run("migrate and undo", testMigrateAndUndo)
	t.Run("automatic revert", testAutomaticRevert)
	t.Run("not prepared", testNotPrepared)
	t.Run("interrupted", testInterrupted)
	t.Run("undo without the disk", testUndoWithoutTheDisk)

	// Simulate the state at boot, before the daemon has started.
	runContainer(t, "klt-once-abcd", "")
	runContainer(t, containerName, "--restart=always")
	daemon.Stop()
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: "/run/docker.sock"})
	testutil.RequireNoError(t, err)
	assertError(t, CheckConflict(t.Context(), t.TempDir(), false), containerName+" is set to restart")
	testutil.RunShell(t, daemon.DataRoot, `sed -i 's/"always"/"no"/' containers/*/hostconfig.json
		sed -i 's/"Running":false/"Running":true/' containers/*/config.v2.json`) // the stale state after a power failure
	testutil.RequireNoError(t, CheckConflict(t.Context(), t.TempDir(), false))
	testutil.RequireNoError(t, socket.SetDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := socket.Accept(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("expected no connection to the socket of a stopped daemon, got %v", err)
	}
	testutil.RequireNoError(t, socket.Close())
}

func testConflicts(t *testing.T) {
	conflict := func() error { return CheckConflict(t.Context(), t.TempDir(), false) }
	testutil.RequireNoError(t, conflict())
	runContainer(t, containerName, "")
	assertError(t, conflict(), containerName+" is running")
	if err := conflict(); !errors.Is(err, ErrConflict) || pod.ReasonOf(err) != pod.ReasonBlockedByKonlet || errdefs.IsPermanent(err) {
		t.Errorf("got %v, expected a retryable ErrConflict with the reason BlockedByKonlet", err)
	}
	testutil.RunShell(t, "", "docker stop "+containerName)
	for policy, expected := range map[string]string{
		"always": "set to restart", "on-failure": "set to restart", "unless-stopped": "", "no": "",
	} {
		testutil.RunShell(t, "", "docker update --restart="+policy+" "+containerName)
		assertError(t, conflict(), expected)
	}
}

func testMigrateAndUndo(t *testing.T) {
	runContainer(t, containerName, "--restart=on-failure:7")
	testutil.RunShell(t, "", "docker exec "+containerName+" /busybox sh -c 'echo first >/data/f'")
	a, m := startFakeAgent(t, pod.UpdateCurrent, "/data")
	assertError(t, m.Undo(t.Context()), "no migration")

	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	a.assertStatus(pod.PhaseRunning, 1)
	assertOutput(t, inspectStateCommand, "false no 0")
	assertOutput(t, "cd "+a.dataDir+"; cat f; echo berth >f", "first")

	// konlet's unit can block the pod again after a reboot. The stopped container's data is then stale and must not be copied.
	a.setBlocked(newConflictError("the unit is running"))
	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	assertOutput(t, "cat "+a.dataDir+"/f", "berth")

	testutil.RequireNoError(t, m.Undo(t.Context()))
	a.assertStatus(pod.PhaseStopped, 2)
	assertOutput(t, inspectStateCommand, "true on-failure 7")
	assertOutput(t, "docker exec "+containerName+" /busybox sh -c 'read f </data/f; echo $f; echo second >/data/f'", "first")

	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	a.assertStatus(pod.PhaseRunning, 3)
	assertOutput(t, "cat "+a.dataDir+"/f "+a.dataDir+".*/f", "second berth")
}

func testAutomaticRevert(t *testing.T) {
	runContainer(t, containerName, "--restart=always")
	a, m := startFakeAgent(t, pod.UpdateFailed, "/data")
	assertError(t, m.Run(t.Context(), time.Minute), "exit status 3; the VM is back on konlet")
	a.assertStatus(pod.PhaseStopped, 1)
	assertOutput(t, inspectStateCommand, "true always 0")

	a, m = startFakeAgent(t, pod.UpdateProgressing, "/data")
	assertError(t, m.Run(t.Context(), time.Millisecond), "not proven within 1ms; the VM is back on konlet")
	a.assertStatus(pod.PhaseStopped, 1)

	testutil.RunShell(t, "", "docker exec "+containerName+" /busybox touch /data/f")
	a, m = startFakeAgent(t, pod.UpdateCurrent)
	assertError(t, m.Run(t.Context(), time.Minute), "would start without the data")
	a.assertStatus(pod.PhaseStopped, 0)
	assertOutput(t, inspectStateCommand, "true always 0")
}

func testNotPrepared(t *testing.T) {
	runContainer(t, containerName, "--restart=always")
	started := "docker inspect --format '{{.State.StartedAt}}' " + containerName
	before := testutil.RunShell(t, "", started)
	a, m := startFakeAgent(t, pod.UpdateCurrent, "/data")
	a.setStatus(pod.PhasePending, pod.UpdateRetrying, "pull app: denied")
	assertError(t, m.Run(t.Context(), time.Minute), "pull app: denied; konlet was left as it is")
	assertOutput(t, inspectStateCommand+"; "+started, "true always 0 "+before)
}

func testInterrupted(t *testing.T) {
	runContainer(t, containerName, "--restart=always")
	a, m := startFakeAgent(t, pod.UpdateCurrent, "/data")
	onStep := func(prefix string, action func()) Migration {
		return Migration{StateDir: m.StateDir, ReportProgress: func(step string) {
			if strings.HasPrefix(step, prefix) {
				action()
			}
		}}
	}
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	assertError(t, onStep("Copied", interrupt).Run(ctx, time.Minute), "back on konlet")
	assertOutput(t, inspectStateCommand, "true always 0")

	// runtime.Goexit skips all later steps, which simulates a kill.
	killed := make(chan struct{})
	go func() {
		defer close(killed)
		t.Error("Run returned instead of being interrupted:", onStep("Copied", runtime.Goexit).Run(t.Context(), time.Minute))
	}()
	<-killed
	assertError(t, CheckConflict(t.Context(), m.StateDir, true), "has not finished")
	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	a.assertStatus(pod.PhaseRunning, 1)
	testutil.RequireNoError(t, m.Undo(t.Context()))
	assertOutput(t, inspectStateCommand, "true always 0")
}

func testUndoWithoutTheDisk(t *testing.T) {
	const dir = volume.DiskMountRoot + "/db"
	testutil.RunShell(t, "", "mount -t tmpfs mnt /mnt; mkdir -p "+dir+"; mount -t tmpfs disk "+dir)
	defer testutil.RunShell(t, "", "umount --lazy /mnt")
	runContainer(t, containerName, "--restart=always --volume="+dir+":/data")
	_, m := startFakeAgent(t, pod.UpdateCurrent)
	testutil.RequireNoError(t, m.Run(t.Context(), time.Minute))
	testutil.RunShell(t, "", "umount "+dir)
	testutil.RequireNoError(t, m.Undo(t.Context()))
	assertOutput(t, inspectStateCommand, "false no 0")
}
