//go:build linux

package observability

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakegoogle"
	"berth/test/testutil/fakelogging"
	"berth/test/testutil/vm"
)

const loggingKey = "google-logging-enabled"

func serveLogging(v *vm.VM) *fakelogging.Server {
	server := fakelogging.New()
	fakegoogle.Serve(v.T, map[string]http.Handler{fakelogging.Host: server})
	return server
}

// formatEntries formats each entry of log as one line with its severity, labels and payload.
func formatEntries(server *fakelogging.Server, log string) string {
	var text strings.Builder
	for _, entry := range server.ListEntries(log) {
		fmt.Fprint(&text, entry.Severity)
		for _, key := range slices.Sorted(maps.Keys(entry.Labels)) {
			if !strings.Contains(key, "/") {
				fmt.Fprintf(&text, " %s=%s", key, entry.Labels[key])
			}
		}
		payload := entry.GetTextPayload()
		if fields := entry.GetJsonPayload(); fields != nil {
			payload = vm.ToJSON(fields.AsMap())
		}
		fmt.Fprintln(&text, " |", payload)
	}
	return text.String()
}

func waitForEntries(v *vm.VM, server *fakelogging.Server, log string, patterns ...string) {
	v.T.Helper()
	v.WaitUntil(func() error { return checkPatterns(formatEntries(server, log), patterns...) })
}

func TestCloudLogging_FollowsMetadataAttribute(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Metadata.DeleteInstanceAttribute("enable-guest-attributes") // their write rate limit would delay berth wait
		server := serveLogging(v)
		v.StartAgent()
		v.SetManifest("early", newScriptManifest(v, "echo not-exported", jobSpec))
		v.RunBerth("wait", "early")

		v.RequireNoError(v.Metadata.SetProjectAttribute(loggingKey, "true"))
		v.WaitUntil(func() error { return checkPatterns(v.AgentLog(), "sending logs to Cloud Logging") })
		v.SetManifest("job", newScriptManifest(v, `echo plain; echo '{"level": "warn", "n": 1}' >&2; printf unfinished`, jobSpec))
		v.RunBerth("wait", "job")
		assertMatches(v, formatEntries(server, "berth_pods"), // berth wait has flushed the logs
			`^DEFAULT container=sh pod=job run=1 stream=stdout \| plain$`, `\| unfinished$`,
			`^WARNING container=sh pod=job run=1 stream=stderr \| {"level":"warn","n":1}$`)
		assertMatches(v, formatEntries(server, "berth_events"), `^INFO pod=job .*"kind":"Succeeded"`)
		testutil.AssertEqual(v.T, "resource", vm.ToJSON(server.ListEntries("berth_pods")[0].Resource),
			`{"type":"gce_instance","labels":{"instance_id":"1000000000000000001","project_id":"local-project","zone":"local-zone1-a"}}`)

		declaration := fmt.Sprintf("spec: {containers: [{name: web, image: %q, command: [/app, -body=konlet]}]}", v.DefaultImage())
		v.SetManifest(pod.KonletPodName, declaration)
		v.WaitForReady("web", v.SetManifest("web", newScriptManifest(v, buildLongRunningScript("echo up"), "")))
		v.WaitForLog("up", "web")
		v.SetManifest("web", newScriptManifest(v, "exit 3", ""))
		waitForEntries(v, server, "cos_containers", `pod=container .*{"cos.googleapis.com/container_id":"[0-9a-f]{64}",`+
			`"cos.googleapis.com/container_name":"klt-web-[a-z]{4}","cos.googleapis.com/stream":"stdout","message":"starting konlet\\n"}`)
		waitForEntries(v, server, "berth_events",
			`^ERROR container=sh pod=web .*"exitCode":3,"kind":"Crashed"`, `^ERROR pod=web .*"kind":"RolledBack"`)
		waitForEntries(v, server, "berth", `^WARNING instance_name=local \| .*"message":"RolledBack","pod":"web"`)

		v.WaitForLog("up", "web")
		v.DeleteManifest("web")
		v.WaitForRemoval("web")
		assertMatches(v, formatEntries(server, "berth_pods"), `pod=web run=1 .*\| bye$`, `pod=web run=3 .*\| bye$`)

		v.RequireNoError(v.Metadata.SetInstanceAttribute(loggingKey, "false"))
		v.SetManifest("late", newScriptManifest(v, "echo not-exported", jobSpec))
		v.RunBerth("wait", "late")
		v.Metadata.DeleteInstanceAttribute(loggingKey)
		v.WaitUntil(func() error { return checkPatterns(v.AgentLog(), "(?s)sending logs to.*sending logs to") })
		v.SetManifest("last", newScriptManifest(v, "echo last", jobSpec))
		waitForEntries(v, server, "berth_pods", `\| last$`)
		waitForEntries(v, server, "berth", `"pod":"last"`)
		all := formatEntries(server, "berth_pods") + formatEntries(server, "berth")
		if strings.Contains(all, "not-exported") || strings.Contains(all, `"Launched","pod":"late"`) {
			v.T.Errorf("found entries that were written while the export was disabled:\n%s", all)
		}
	})
}

func TestCloudLogging_OutageLosesNoLines(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		v.Metadata.DeleteInstanceAttribute("enable-guest-attributes")
		server := serveLogging(v)
		v.RequireNoError(v.Metadata.SetInstanceAttribute(loggingKey, "TRUE"))
		v.StartAgent()
		v.SetManifest("count", newScriptManifest(v, buildLongRunningScript("trap 'seq 2501 5000' USR1; seq 1 2500"), ""))
		waitForEntries(v, server, "berth_pods", `\| 2500$`)

		server.SetFault(codes.Unavailable)
		v.ExecShell("count", "kill -USR1 1")
		v.WaitForLog("5000", "count", "--tail=1")
		v.WaitUntil(func() error { return checkPatterns(v.RunBerth("status"), `^logs .*503 Service Unavailable`) })
		v.KillAgent()
		server.SetFault(codes.OK)
		v.StartAgent()
		waitForEntries(v, server, "berth_pods", `\| 5000$`)
		entries := server.ListEntries("berth_pods")
		for i, entry := range entries {
			if entry.GetTextPayload() != fmt.Sprint(i+1) || i > 0 && entry.InsertId <= entries[i-1].InsertId {
				v.T.Fatalf("entry %d is out of order: %v", i+1, entry)
			}
		}
		testutil.AssertEqual(v.T, "duplicate entries", server.DuplicateCount(), 0)

		server.SetFault(codes.PermissionDenied)
		v.SetManifest("job", newScriptManifest(v, "echo denied; exit 7", jobSpec))
		_, code := v.TryBerth("wait", "job", "--timeout=45s")
		testutil.AssertEqual(v.T, "exit code without the permission", code, 7)
		report, _ := v.TryBerth("doctor")
		assertMatches(v, report, `warning +logs .*403`)
		assertMatches(v, v.AgentLog(), "log flush failed.*logging.logWriter")
	})
}
