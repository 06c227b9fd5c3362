//go:build linux

package observability

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"berth/test/testutil"
	"berth/test/testutil/vm"
)

// listenSyslog listens on /run/syslog, one of the default syslog socket paths, in the sandbox's private /run.
func listenSyslog(v *vm.VM) net.PacketConn {
	if _, err := os.Stat("/dev/log"); err == nil { // the host's socket would take precedence
		v.RequireNoError(unix.Mount(os.DevNull, "/dev/log", "", unix.MS_BIND, ""))
	}
	conn, err := net.ListenPacket("unixgram", "/run/syslog")
	v.RequireNoError(err)
	v.T.Cleanup(func() { conn.Close() })
	return conn
}

func TestSyslogAndMetrics(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		syslog := listenSyslog(v)
		v.Config = "[metrics]\nenabled = true\n"
		v.StartAgent()
		v.SetManifest("bad", "kind: Pod\n\"x\\n<0>forged\\e[2J\": 1\n")
		v.RequireNoError(syslog.SetDeadline(time.Now().Add(vm.Timeout)))
		var message string
		for buf := make([]byte, 64<<10); !strings.Contains(message, "Rejected"); {
			n, _, err := syslog.ReadFrom(buf)
			v.RequireNoError(err)
			message = string(buf[:n])
		}
		assertMatches(v, message, `\A<28>.* berth\[\d+\]: Rejected pod=bad [[:print:]]*\n\z`)
		assertMatches(v, v.AgentLog(), "level=WARN msg=Rejected pod=bad")

		// The syslog socket is no longer read, which must not block the agent.
		v.WaitForReady("web", v.SetManifest("web", v.ServerManifest(vm.ServerPod{})))
		v.SetManifest("loop", newScriptManifest(v, "exit 4", ""))
		v.WaitUntil(func() error {
			body, _ := vm.HTTPGet(":9477/metrics")
			return checkPatterns(body, `^berth_pod_ready{pod="web"} 1$`, `^berth_pod_update{pod="bad",update="Rejected"} 1$`,
				`^berth_container_restarts_total{container="sh",pod="loop"} [1-9]`, `^berth_container_last_exit_code{container="sh",pod="loop"} 4$`,
				`^berth_pod_events_total{kind="Crashed",pod="loop"} [1-9]`, `^berth_pod_events_total{kind="RolledBack",pod="web"} 0$`,
				`^berth_module_status{module="logs",status="succeeded"} 1$`, `^berth_module_reconciles_total{module="status"} [1-9]`,
				`^berth_queue_adds_total [1-9]`, `^berth_queue_work_seconds_count [1-9]`, `^process_resident_memory_bytes `)
		})
		v.DeleteManifest("loop")
		v.WaitForRemoval("loop")
		body, err := vm.HTTPGet(":9477/metrics")
		v.RequireNoError(err)
		testutil.AssertEqual(v.T, "series of a removed pod", strings.Count(body, `pod="loop"`), 0)
		sockets, err := os.ReadFile("/proc/net/tcp")
		v.RequireNoError(err)
		assertMatches(v, string(sockets), `0100007F:2505 0+:0+ 0A`) // listening on 127.0.0.1:9477

		v.KillAgent()
		v.Config = ""
		v.StartAgent()
		if body, err := vm.HTTPGet(":9477/metrics"); err == nil {
			v.T.Errorf("expected metrics to be disabled by default, got: %.100s", body)
		}
	})
}
