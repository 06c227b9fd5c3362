//go:build linux

package observability

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/snappy"

	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// receivedText collects what a collector has sent.
type receivedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *receivedText) appendLine(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.WriteString(line + "\n")
}

func (r *receivedText) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

// writeCollectorConfig copies a file of examples/collectors with replacements, which are pairs of old and new text.
func writeCollectorConfig(v *vm.VM, name string, replacements ...string) (path string) {
	text, err := os.ReadFile(filepath.Join(testutil.RepositoryRoot(), "examples", "collectors", name))
	v.RequireNoError(err)
	path = filepath.Join(v.Dir, name)
	v.RequireNoError(os.WriteFile(path, []byte(strings.NewReplacer(replacements...).Replace(string(text))), 0o600))
	return path
}

// startCollector runs program until the test ends.
func startCollector(v *vm.VM, program string, args ...string) {
	var output bytes.Buffer
	cmd := exec.CommandContext(v.T.Context(), program, args...)
	cmd.Dir = v.Dir
	cmd.Stdout = &output
	cmd.Stderr = &output
	v.RequireNoError(cmd.Start())
	v.T.Cleanup(func() {
		_ = cmd.Wait() // The end of the test has killed the process.
		if v.T.Failed() {
			v.T.Logf("%s:\n%s", program, &output)
		}
	})
}

// startRsyslog returns the entries that rsyslog sends, each as "LOG POD/CONTAINER STREAM PARTIAL MESSAGE".
func startRsyslog(v *vm.VM) *receivedText {
	listener, err := net.Listen("tcp", "127.0.0.1:5170")
	v.RequireNoError(err)
	v.T.Cleanup(func() { listener.Close() })
	received := &receivedText{}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				var entry struct {
					Log, Pod, Container, Stream, Message string
					Partial                              int
				}
				if err := json.Unmarshal(lines.Bytes(), &entry); err != nil {
					entry.Message = fmt.Sprintf("%v: %s", err, lines.Bytes())
				}
				received.appendLine(fmt.Sprintf("%s %s/%s %s %d %s", entry.Log, entry.Pod, entry.Container, entry.Stream, entry.Partial, entry.Message))
			}
			conn.Close()
		}
	}()
	recipe := writeCollectorConfig(v, "rsyslog.conf", "/var/lib/berth", v.StateDir, "logs.example.com", "127.0.0.1")
	// As in the distributions' files, a module is loaded before the included file sets the message size.
	mainConfig := fmt.Sprintf("module(load=\"imuxsock\" SysSock.Use=\"off\")\n$WorkDirectory %s\n$IncludeConfig %s\n", v.Dir, recipe)
	v.RequireNoError(os.WriteFile(filepath.Join(v.Dir, "main.conf"), []byte(mainConfig), 0o600))
	startCollector(v, "/usr/sbin/rsyslogd", "-n", "-iNONE", "-f", filepath.Join(v.Dir, "main.conf"))
	return received
}

// startPrometheus returns the decompressed remote write requests that Prometheus sends, with spaces for their unprintable bytes.
func startPrometheus(v *vm.VM) *receivedText {
	received := &receivedText{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		compressed, _ := io.ReadAll(request.Body) // A truncated request does not decode.
		message, _ := snappy.Decode(nil, compressed)
		received.appendLine(strings.Join(strings.FieldsFunc(string(message), func(r rune) bool { return r <= ' ' || r > '~' }), " "))
	}))
	v.T.Cleanup(server.Close)
	config := writeCollectorConfig(v, "prometheus.yml", "https://metrics.example.com", server.URL, "30s", "1s", ": 5s", ": 100ms")
	startCollector(v, "prometheus", "--enable-feature=agent", "--config.file="+config, "--web.listen-address=127.0.0.1:9090")
	return received
}

// TestCollectors runs the recipes in examples/collectors.
func TestCollectors(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		samples := startPrometheus(v)
		v.Config = "[metrics]\nenabled = true\n"
		v.StartAgent()
		entries := startRsyslog(v)
		script := `echo 'a "quoted"  \ line é'; echo problem >&2; head -c 20000 /dev/zero | tr '\0' x; echo y`
		v.SetManifest("web-2", newScriptManifest(v, buildLongRunningScript(script), ""))
		v.WaitUntil(func() error {
			return checkPatterns(entries.String(), `^output web-2/sh stdout 0 a "quoted"  \\ line é$`, `^output web-2/sh stderr 0 problem$`,
				`^output web-2/sh stdout 1 x+$`, `^output web-2/sh stdout 0 x*y$`, `^event web-2/ stdout 0 {.*"kind":"Launched"`)
		})
		testutil.AssertEqual(v.T, "the long line is complete", strings.Count(entries.String(), "x") >= 20000, true)
		v.SetManifest("web-2", newScriptManifest(v, buildLongRunningScript("echo updated"), ""))
		v.WaitUntil(func() error { return checkPatterns(entries.String(), `^output web-2/sh stdout 0 updated$`) })
		v.WaitUntil(func() error {
			return checkPatterns(samples.String(),
				`berth_container_memory_bytes container sh host my-vm .{0,60} pod web-2`, `berth_disk_used_bytes`)
		})
	})
}
