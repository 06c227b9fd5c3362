//go:build linux

package fleet

import (
	"slices"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakecompute"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

func TestRun_DeploysADockerCommandLine(t *testing.T) {
	vm.RunIsolated(t, func() {
		c, w := newCloud(t, fakecompute.Options{})
		agent := vm.New(t)
		testutil.RequireNoError(t, c.AddInstance(fakecompute.Instance{
			Name: "node-0", Zone: zone, Metadata: map[string]string{"enable-guest-attributes": "TRUE"}, Guest: agent.Metadata,
		}))
		agent.StartAgent()
		images := registry.New(t)
		images.PushBusybox(t, "app:latest", registry.Busybox{})
		const literal = "$(NAME) $$ 'a': #b"
		dockerArgs := []string{
			"-d", "--name", "web", "--network", "host", "--annotation", "berth/min-ready=0s", "-e", "NAME=x", "-e", "TEXT=" + literal,
			"-v", "settings:/etc", "--tmpfs", "/scratch:size=1m", "--init", "--health-cmd", `test "$(echo ok)" = ok`,
			images.Ref("app:latest"), "sleep", "9999",
		}

		printed := w.runBerth(0, slices.Concat([]string{"run", "--dry-run"}, dockerArgs)...).stdout
		deploy := w.startBerth(slices.Concat([]string{"run", "--instance", "node-0", "--no-pin"}, dockerArgs)...)
		// The command would get the result only after the guest attribute's write interval. The tests of apply cover that wait.
		t.Cleanup(func() { _ = deploy.cmd.Wait() }) // The test's context has killed it.
		agent.WaitForUpdate("web", pod.ComputeHash(printed), pod.UpdateCurrent)
		testutil.AssertEqual(t, "variable", agent.ExecShell("web", `printf %s "$TEXT"`), literal)
		testutil.AssertContains(t, agent.ExecShell("web", "cat /etc/passwd; grep ' /scratch ' /proc/mounts"), "root:", "tmpfs", "size=1024k")
	})
}

func TestApply_RefusesWhatItCannotIdentifyOrDecode(t *testing.T) {
	vm.RunIsolated(t, func() {
		w := newWorkstation(t)
		const nameless = "kind: Pod\nspec: {containers: [{name: api, image: app}]}\n"
		w.runBerth(2, "apply", w.writeFile(nameless), "--node", "node-0").assertOutput("metadata.name", "--key")
		windows1252 := w.writeFile(nameless + "metadata: {name: api} # Gr\xfc\xdfe\n")
		for _, args := range [][]string{{"validate"}, {"dev"}, {"apply", "--node", "node-0"}} {
			w.runBerth(1, append(args, windows1252)...).assertOutput("line 3", "save the file as UTF-8")
		}
	})
}
