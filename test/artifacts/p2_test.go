//go:build linux

package artifacts

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

func TestP2_NoHaltOnUpdate(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.StartAgent()
		deploy := func(version string, scripts ...string) pod.Hash {
			files := map[string]string{
				"bin/launch": "trap 'echo still " + version + "' USR1; echo up " + version + "; sleep 600 & while :; do wait; done",
				"bin/enable": "record enable " + version, "bin/disable": "record disable " + version,
			}
			for _, script := range scripts {
				files["bin/"+script] = "record " + script + " " + version
			}
			return f.SetManifest("shop", newP2Manifest(f.writeArchive("web-"+version, files), "no_halt_on_update: true"))
		}
		f.WaitForReady("shop", deploy("1"))
		f.expectJournal("enable 1")
		f.WaitForLog("up 1", "shop")
		pid := f.waitForSingleProcess("bin/launch")

		f.WaitForReady("shop", deploy("2", "post-activate"))
		f.expectJournal("disable 1", "post-activate 2", "enable 2")
		f.upgradeSupervisor()
		f.WaitForReady("shop", deploy("3"))
		f.expectJournal("disable 2", "enable 3")
		f.KillAgent()
		f.KillSupervisor()
		f.StartAgent()
		fourthRevision := deploy("4")
		f.WaitForReady("shop", fourthRevision)
		f.expectJournal("disable 3", "enable 4")
		testutil.AssertEqual(f.T, "process", f.waitForSingleProcess("bin/launch"), pid)
		f.RequireNoError(syscall.Kill(pid, syscall.SIGUSR1))
		f.WaitForLog("still 1", "shop")
		testutil.AssertEqual(f.T, "last exists", fileExists(f.getHomePath("shop", "web", "last")), false)

		f.waitForPrunable("web-2.tar")
		if pruned := f.RunBerth("prune"); strings.Contains(pruned, "web-1.tar") {
			t.Errorf("pruned the install of a running process:\n%s", pruned)
		}
		// An exit of the transferred process does not count against the new revision, which starts its own.
		f.RequireNoError(syscall.Kill(pid, syscall.SIGKILL))
		f.WaitForLog("up 4", "shop")
		f.WaitForReady("shop", fourthRevision)
		f.waitForPrunable("web-1.tar")

		pid = f.waitForSingleProcess("bin/launch")
		restart := f.Command("restart", "shop")
		f.RequireNoError(restart.Start())
		f.expectJournal("disable 4", "enable 4")
		if f.waitForSingleProcess("bin/launch") == pid {
			t.Error("berth restart left the process running")
		}
		_ = restart.Process.Kill() // it may be waiting for the run to prove itself
		_ = restart.Wait()

		f.WaitForReady("shop", deploy("5"))
		f.expectJournal("disable 4", "enable 5")
		f.DeleteManifest("shop")
		f.expectJournal("disable 5")
		f.WaitForRemoval("shop")
		f.WaitForCleanup()
		f.WaitForProcesses("bin/launch", 0)
		f.WaitForProcesses("sleep 600", 0)
	})
}

func (f *fixture) waitForPrunable(name string) (list string) {
	f.T.Helper()
	f.WaitUntil(func() error {
		list = f.RunBerth("prune", "--dry-run")
		if !strings.Contains(list, name) {
			return fmt.Errorf("%s is not in:\n%s", name, list)
		}
		return nil
	})
	return list
}

func TestP2_SameIDUnderSeveralKeys(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		const uuid = "0b5c7f0e-6a3d-4c1b-9a55-2f1d3e4a5b6c"
		report := `echo "$(id -un) $POD_ID [$POD_UNIQUE_KEY] ${POD_HOME##*/} $ENTRY_POINT $(cat $CONFIG_PATH)"`
		archive := f.buildTar(map[string]string{
			"run/a":      report + buildIdleScript("mark-a"),
			"run/b":      report + buildIdleScript("mark-b"),
			"bin/enable": "record enable ${POD_HOME##*/}",
		})
		mux := http.NewServeMux()
		mux.HandleFunc("/web.tar", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
		mux.HandleFunc("/discover/shop", func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("artifact_name") == "web" && r.FormValue("version") == "1.4" {
				fmt.Fprintf(w, `{"location": "http://%s/web.tar"}`, r.Host)
			}
		})
		server := httptest.NewServer(mux)
		defer server.Close()
		f.Config = "[artifacts]\nregistry = " + server.URL + "\n"
		f.StartAgent()
		manifest := strings.Replace(newP2Manifest("", "entry_points: [run]"), `location: ""`, `version: {id: "1.4"}`, 1) + "config: {size: 3}\n"
		for name, key := range map[string]string{"blue": "", "shop-" + uuid: uuid} {
			f.SetManifest(pod.Name(name), manifest)
			for _, entry := range []string{"run/a", "run/b"} {
				f.WaitForLog(fmt.Sprintf("%s shop [%s] %s %s size: 3", podUser, key, name, entry), name)
			}
		}
		f.expectJournal("enable blue")
		f.WaitForProcesses("mark-a", 2)
		testutil.AssertEqual(f.T, "install's link exists", fileExists(f.getHomePath("blue", "web", "installs", "web_1.4")), true)

		f.DeleteManifest("blue")
		f.WaitForRemoval("blue")
		testutil.AssertContains(f.T, f.RunBerth("events", "blue"), "a exited", "b exited")
		f.waitForSingleProcess("mark-a")
		f.waitForSingleProcess("mark-b")

		// After a reboot, the pod starts from the stored install without the server.
		f.RunBerth("stop", "shop-"+uuid)
		f.RunBerth("start", "shop-"+uuid)
		f.waitForSingleProcess("mark-a")
		f.WaitUntil(func() error {
			if record := f.readFile(f.listInstalls()[0] + "/record.json"); strings.Contains(record, `"boot"`) {
				return fmt.Errorf("not flushed: %s", record)
			}
			return nil
		})
		server.Close()
		f.Reboot()
		f.StartAgent()
		f.waitForSingleProcess("mark-a")
		f.waitForSingleProcess("mark-b")
	})
}

func TestP2_LaunchableWithoutProcess(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.StartAgent()
		assets := f.writeArchive("assets", map[string]string{"bin/enable": "record enable", "bin/disable": "record disable"})
		assetsOnly := strings.Replace(newP2Manifest(assets, ""), "web:", "assets:", 1)
		status := f.WaitForReady("shop", f.SetManifest("shop", assetsOnly))
		testutil.AssertContains(t, fmt.Sprint(status.Phase, status.Warnings), "Running", "nothing runs")
		f.expectJournal("enable")

		// The status check applies although the first launchable has no process.
		web := f.writeArchive("web", map[string]string{"bin/launch": buildIdleScript("served")})
		webLaunchable := fmt.Sprintf("  web: {launchable_type: hoist, location: %q}\n", web)
		checked := f.SetManifest("shop", assetsOnly+webLaunchable+"status: {port: 8080, http: true}\n")
		f.expectJournal("disable", "enable")
		status = f.WaitForStatus("shop", func(status pod.Status) bool { return strings.Contains(status.Message, "refused") })
		testutil.AssertEqual(f.T, "ready", status.Ready, false)
		listener, err := net.Listen("tcp", ":8080")
		f.RequireNoError(err)
		respondOK := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: respondOK}}
		server.Start()
		defer server.Close()
		f.WaitForReady("shop", checked)
	})
}

func TestP2_DockerLaunchable(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.writeFile("certs/ca", "our certificate", 0o644)
		f.writeFile("hooks/10-setup", f.buildScript(`[ $HOOK_EVENT = after_install ] || exit 0
			echo west >$HOOKED_ENV_PATH/ZONE
			mkdir -p $HOOKED_POD_HOME/docker_mounts.d
			echo 'certs: {Type: bind, Source: `+f.getPath("certs")+`, Target: "/certs:ro"}' >$HOOKED_POD_HOME/docker_mounts.d/certs`), 0o755)
		f.Config = "[hooks]\ndirectory = hooks\n"
		f.StartAgent()
		deploy := func(tag string) pod.Hash {
			ref, digest := f.PushAppImage("team/app:"+tag, registry.Busybox{Files: map[string]string{"version": tag}})
			return f.SetManifest("shop", fmt.Sprintf(`id: shop
run_as: %s
config: {size: 3}
status: {port: 8080, path: /healthz, http: true}
metadata: {annotations: {berth/deletion-grace: 0s}}
launchables:
  web:
    launchable_type: docker
    image: {name: %q, sha256: %q}
    entrypoint: [/app, -body=docker]
    env: {COLOR: red}
    postStart: {exec: {command: ["false"]}}
    preStop: {exec: {command: [wget, -qO-, "http://127.0.0.1:8080/exit/42"]}}
`, podUser, strings.TrimSuffix(ref, ":"+tag), strings.TrimPrefix(digest, "sha256:")))
		}
		digest := f.WaitForReady("shop", deploy("1")).Containers[0].Digest
		f.WaitForResponse(":8080/", "docker")
		f.WaitForLog("postStart: run false", "shop")
		output := f.ExecShell("shop", `echo $(id -u) $POD_ID $LAUNCHABLE_ID $COLOR $ZONE $(cat $CONFIG_PATH /certs/ca)
			touch /tmp/x 2>&- || echo read-only`)
		testutil.AssertEqual(f.T, "container environment", output, "1 shop web red west size: 3 our certificate\nread-only")

		f.WaitForReady("shop", deploy("2"))
		f.waitForEvent("shop", "exit code 42")
		f.DeleteManifest("shop")
		f.WaitForRemoval("shop")
		f.WaitForCleanup()
		dryRunOutput := f.waitForPrunable(digest)
		testutil.AssertEqual(f.T, "prune output", f.RunBerth("prune"), strings.Replace(dryRunOutput, "Would free", "Freed", 1))
		testutil.AssertContains(f.T, f.RunBerth("prune", "--dry-run"), "Nothing to prune")
	})
}

func TestPrune_ArtifactCap(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.Config = "[disk]\nartifact_cap = 3500K\n"
		f.StartAgent()
		for _, version := range []string{"1", "2", "3", "4", "5"} {
			archive := f.writeArchive("web-"+version, map[string]string{
				"bin/launch": buildIdleScript("mark-" + version),
				"padding":    strings.Repeat("x", 1<<20),
			})
			f.WaitForReady("shop", f.SetManifest("shop", newP2Manifest(archive, "")))
		}
		f.WaitUntil(func() error {
			if installs := f.listInstalls(); len(installs) != 3 {
				return fmt.Errorf("got installs %q, expected 3", installs)
			}
			return nil
		})
		// The fourth install is retained as the rollback target.
		list := f.RunBerth("prune", "--dry-run")
		testutil.AssertContains(f.T, list, "artifact", "shop: ", "web-3.tar")
		testutil.AssertEqual(f.T, "items in the list", strings.Count(list, ".tar"), 1)
		testutil.AssertEqual(f.T, "installs after a dry run", len(f.listInstalls()), 3)
		testutil.AssertContains(f.T, f.RunBerth("prune"), "web-3.tar", "Freed")
		testutil.AssertEqual(f.T, "installs", len(f.listInstalls()), 2)
		_, err := os.Stat(f.getHomePath("shop", "web", "last", "padding"))
		f.RequireNoError(err)
		testutil.AssertEqual(f.T, "processes", len(vm.FindProcesses("mark-5")), 1)
	})
}
