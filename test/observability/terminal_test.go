//go:build linux

package observability

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// terminal is a shell in tmux. Its prompt shows the last exit code, and its function "b" runs berth for the VM.
type terminal struct{ v *vm.VM }

func openTerminal(v *vm.VM) terminal {
	rcFile := filepath.Join(v.Dir, "bashrc")
	script := fmt.Sprintf(`PS1='[$?] '; b() { %q "$1" --state-dir=%q "${@:2}"; }`, vm.BinaryPath("berth"), v.StateDir)
	v.RequireNoError(os.WriteFile(rcFile, []byte(script), 0o600))
	t := terminal{v}
	t.runTmux("new-session", "-d", "-x", "120", "-y", "40", "bash --rcfile "+rcFile)
	t.waitForScreen(`^\[0\]`)
	return t
}

func (t terminal) runTmux(args ...string) string {
	t.v.T.Helper()
	cmd := exec.Command("tmux", append([]string{"-f", os.DevNull, "-S", filepath.Join(t.v.Dir, "tmux")}, args...)...)
	cmd.Env = append(os.Environ(), append(t.v.Environ(), "NO_COLOR=")...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.v.T.Fatalf("tmux %q: %v: %s", args, err, output)
	}
	return string(output)
}

func (t terminal) typeLine(line string) { t.runTmux("send-keys", "-l", line+"\r") }

func (t terminal) waitForScreen(patterns ...string) (screen string) {
	t.v.T.Helper()
	t.v.WaitUntil(func() error {
		screen = t.runTmux("capture-pane", "-p")
		return checkPatterns(screen, patterns...)
	})
	return screen
}

func TestTerminal_WatchDeploy(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.DefaultImage()
		proxy := v.Registry().StartProxy()
		defer proxy.Close()
		proxy.SetFault(registry.HangLayers)
		v.StartAgent()
		term := openTerminal(v)
		term.typeLine("b status --modules --watch")
		term.waitForScreen("^No pods", `^logs +late +succeeded +<?[\d.]+m?s `)

		script := buildLongRunningScript(`printf 'one\033]0;title\007\n'`)
		v.SetManifest("web", v.ScriptManifest(vm.ScriptPod{Image: proxy.Ref("app:1"), Script: script}))
		term.waitForScreen(`^web +Pending +no +Progressing .* pulling [1-9]\d% of [\d.]+MB$`)
		proxy.SetFault(registry.Healthy)
		screen := term.waitForScreen(`^web +Running +yes `)
		testutil.AssertEqual(v.T, "tables on the screen", strings.Count(screen, "MODULE"), 1)
		assertMatches(v, term.runTmux("capture-pane", "-p", "-e"), "\x1b\\[32mRunning")
		v.KillAgent()
		term.waitForScreen("The agent is not running")
		v.StartAgent()
		term.waitForScreen(`--watch\nPOD `)
		term.runTmux("send-keys", "C-c")
		term.waitForScreen(`\[0\]\s*\z`)

		term.typeLine("clear; b logs -f web")
		term.waitForScreen(`^one.*title`)
		v.SetManifest("web", newScriptManifest(v, buildLongRunningScript("echo two"), ""))
		term.waitForScreen("^bye\ntwo$")
		v.RunBerth("stop", "web")
		term.waitForScreen(`^two\nbye\n\[0\]`)
	})
}

func TestTerminal_Exec(t *testing.T) {
	vm.RunWithEachRuntime(t, func(v *vm.VM) {
		v.StartAgent()
		v.WaitForReady("web", v.SetManifest("web", newScriptManifest(v, buildLongRunningScript(""), "securityContext: {runAsUser: 1234}")))
		assertCommand(v, 9, "^1234$", "exec", "web", "--", "sh", "-c", "id -u; exit 9")
		assertCommand(v, 137, "", "exec", "web", "sh", "-c", "kill -KILL $$")
		assertCommand(v, 127, "nosuch", "exec", "web", "nosuch")
		assertCommand(v, 125, `no container "other"`, "exec", "web", "-c", "other", "true")
		cat := v.Command("exec", "-i", "web", "cat")
		cat.Stdin = strings.NewReader("a\x00\r\nb")
		output, err := cat.Output()
		v.RequireNoError(err)
		testutil.AssertEqual(v.T, "output of cat", string(output), "a\x00\r\nb")

		term := openTerminal(v)
		term.typeLine("b exec -it web sh")
		term.waitForScreen(`\$\s*\z`)
		term.typeLine("stty size; echo term=$TERM")
		term.waitForScreen("^40 120$", "^term=xterm")
		term.runTmux("resize-window", "-x", "90", "-y", "30")
		term.typeLine(`until [ "$(stty size)" = "30 90" ]; do sleep 0.1; done; sh -c 'echo resized; exec sleep 1000'`)
		term.waitForScreen("^resized$")
		term.runTmux("send-keys", "C-c")
		term.waitForScreen(`\$\s*\z`)
		term.typeLine("exit 5")
		term.waitForScreen(`^\[5\]`)
		term.typeLine("stty -a | grep -o ' .\\?echo '")
		term.waitForScreen("^ echo$")
	})
}
