//go:build linux

package applications

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"berth/test/testutil"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/vm"
)

// devCompose has a client that is slow to stop, so that the database would stop first if both were stopped at once.
const devCompose = `x-common: &common
  image: ${IMAGE}
  x-berth: {min_ready: 0s}
services:
  db:
    <<: *common
    command: [sh, -c, "trap 'echo db >>/data/stops; exit' TERM; echo listening; sleep 9999 & wait"]
    volumes: [./data:/data]
  client:
    <<: *common
    command: [sh, -c, "trap 'sleep 0.3; echo client >>/data/stops; exit' TERM; echo $$PASSWORD $$MODE $$(cat /conf/*); sleep 9999 & wait"]
    environment: [PASSWORD]
    depends_on: [db]
    volumes: [./data:/data, "./conf:/conf:ro"]
`

func TestDev_ComposeProject(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		failRequest := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("request to %s%s", r.Host, r.URL) })
		fakegoogle.Serve(t, map[string]http.Handler{
			fakesecrets.Host: failRequest, "logging.googleapis.com": failRequest, "mirror.gcr.io": failRequest,
		})
		projectDir := filepath.Join(v.Dir, "My Shop")
		v.RequireNoError(os.MkdirAll(filepath.Join(projectDir, "conf"), 0o755))
		saveFile := func(name, content string) {
			temporaryPath := filepath.Join(v.Dir, "unsaved")
			v.RequireNoError(os.WriteFile(temporaryPath, []byte(content), 0o644))
			v.RequireNoError(os.Rename(temporaryPath, filepath.Join(projectDir, name)))
		}
		saveFile("docker-compose.yml", devCompose)
		saveFile(".env", fmt.Sprintf("IMAGE=%s\nPASSWORD=hunter-1\n", v.DefaultImage()))
		saveFile("conf/a", "first")

		output := testutil.MustGet(os.Create(filepath.Join(v.Dir, "output")))
		defer output.Close()
		readOutput := func() string { return string(testutil.MustGet(os.ReadFile(output.Name()))) }
		waitForOutput := func(text string) {
			t.Helper()
			v.WaitUntil(func() error {
				if !strings.Contains(readOutput(), text) {
					return fmt.Errorf("substring %q not found in:\n%s", text, readOutput())
				}
				return nil
			})
		}
		dev := exec.CommandContext(t.Context(), v.CLIBinary, "dev", "--state-dir="+v.StateDir)
		dev.Dir = filepath.Join(projectDir, "conf")
		dev.Env = append(os.Environ(), "PATH="+filepath.Dir(v.Binary)+":"+os.Getenv("PATH")) // A race build has its own directory.
		dev.Stdout = output
		dev.Stderr = output
		v.RequireNoError(dev.Start())

		waitForOutput("db     | listening\n")
		waitForOutput("client | hunter-1 first\n")
		saveFile(".env", fmt.Sprintf("IMAGE=%s\nPASSWORD=hunter-2\n", v.DefaultImage()))
		waitForOutput("client | hunter-2 first\n")
		saveFile("conf/b", "-second")
		waitForOutput("client | hunter-2 first-second\n")
		saveFile("docker-compose.override.yml", "services:\n  client:\n    restart: alwys\n")
		waitForOutput("docker-compose.override.yml: line 3: services.client.restart: ")
		saveFile("docker-compose.override.yml", "services:\n  client:\n    environment: {MODE: override}\n")
		waitForOutput("client | hunter-2 override first-second\n")
		testutil.AssertEqual(t, "runs of db", testutil.MustGet(v.GetStatus("myshop-db")).RunNumber, 1)
		value := v.RunBerth("history", "myshop-client", "--show", "1")
		testutil.AssertEqual(t, "a password is in the value", strings.Contains(value, "hunter"), false)

		v.RequireNoError(dev.Process.Signal(syscall.SIGINT))
		if err := dev.Wait(); err != nil {
			t.Fatalf("%v:\n%s", err, readOutput())
		}
		stops := string(testutil.MustGet(os.ReadFile(filepath.Join(projectDir, "data", "stops"))))
		testutil.AssertEqual(t, "db stops last in "+stops, strings.HasSuffix(stops, "client\ndb\n"), true)
	})
}
