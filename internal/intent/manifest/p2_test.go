package manifest

import (
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
)

func buildHoistManifest(fields, topLevelFields string) string {
	return "id: shop\nlaunchables:\n  web: {launchable_type: hoist, location: /web.tar.gz, " + fields + "}\n" + topLevelFields
}

func TestP2_Defaults(t *testing.T) {
	result := requireAccepted(t, podKey, buildHoistManifest(
		"launchable_id: web, restart_timeout: soon, color: red", "termination_grace_period: 0\nnode_requirements: {a: b}"))
	testutil.AssertDeepEqual(t, result.Spec.Home, &pod.Home{ID: "shop", RunAs: "shop", Config: "{}\n"})
	testutil.AssertDeepEqual(t, result.Spec.StopGracePeriod, time.Hour)
	testutil.AssertDeepEqual(t, result.Spec.Containers, []pod.Container{{
		Name: "web", Artifact: &pod.Artifact{URL: "/web.tar.gz"},
		Launchable: &pod.Launchable{RestartTimeout: time.Minute}, Security: pod.Security{HostUser: "shop"},
	}})
	testutil.AssertDeepEqual(t, len(result.Warnings), 3)
	assertWarnings(t, result, "restart_timeout", "color: ignored")
}

func TestP2_StatusCheck(t *testing.T) {
	for topLevelFields, expected := range map[string]*pod.HTTPAction{
		"status: {path: /up}":                         nil,
		"status_port: 010":                            {TLS: true, Port: 8, Path: "/_status", StatusCheck: true},
		"status_port: 0\nstatus: {port: 9, http: on}": {Port: 9, Path: "/_status", StatusCheck: true},
		"status_http: yes\nstatus: {port: 9}":         {Port: 9, Path: "/_status", StatusCheck: true},
	} {
		var got *pod.HTTPAction
		if probe := requireAccepted(t, podKey, buildHoistManifest("", topLevelFields)).Spec.Containers[0].ReadinessProbe; probe != nil {
			got = probe.Action.HTTP
		}
		testutil.AssertDeepEqual(t, got, expected)
	}
}

func TestP2_Sizes(t *testing.T) {
	for text, expected := range map[string]int64{"1024": 1024, "3b": 3, "1k": 1 << 10, "1.5gb": 3 << 29, "2 MB": 2 << 20, "1T": 1 << 40} {
		testutil.AssertDeepEqual(t, requireAccepted(t, podKey, buildHoistManifest("cgroup: {memory: "+text+"}", "")).Spec.Containers[0].Resources,
			pod.Resources{MemoryRequest: expected, MemoryLimit: 2 * expected})
	}
}

func TestP2_RestartNeverIsJob(t *testing.T) {
	result := requireAccepted(t, podKey, buildHoistManifest("restart_policy: Always", ""))
	testutil.AssertDeepEqual(t, result.Spec.RestartPolicy, pod.RestartNever)
	testutil.AssertDeepEqual(t, result.Spec.Job, true)
	assertWarnings(t, result, "means never")
}

func TestP2_ZeroStopGraceStillKills(t *testing.T) {
	spec := requireAccepted(t, podKey, buildHoistManifest("restart_timeout: 0s", "metadata: {annotations: {berth/stop-grace: 0s}}")).Spec
	testutil.AssertDeepEqual(t, spec.Containers[0].Launchable.RestartTimeout, time.Millisecond)
}

func TestP2_ConfigIsYAML11(t *testing.T) {
	spec := requireAccepted(t, podKey, buildHoistManifest("", `config:
  z: &list [yes, "yes", 010, '010', 0x10, 1.5, ~, 2024-03-09, []]
  copy: {<<: {list: *list, b: 1}, b: off}
  8080: port
  empty: {}
`)).Spec
	formatList := func(indent string) (text string) {
		for _, item := range []string{"true", `"yes"`, "8", `"010"`, "16", "1.5", "null", `"2024-03-09"`, "[]"} {
			text += indent + "- " + item + "\n"
		}
		return text
	}
	expected := "8080: port\ncopy:\n  b: false\n  list:\n" + formatList("    ") + "empty: {}\nz:\n" + formatList("  ")
	testutil.AssertDeepEqual(t, spec.Home.Config, expected)
}

func TestP2_InvalidManifests(t *testing.T) {
	for text, expected := range map[string]string{
		"id: ../x\nlaunchables: {}":                                              "id: ",
		"launchables: {}":                                                        "id: is required",
		"id: a\nlaunchable: {a: {}}":                                             "did you mean launchables?",
		"id: a\nlaunchables: {../a: {}}":                                         "is not a valid name",
		"id: a\nlaunchables: {env: {}}":                                          "reserved",
		"id: a\nlaunchables: {a: {location: /a}}":                                "launchable_type: is required",
		"id: a\nlaunchables: {a: {launchable_type: opencontainer}}":              "opencontainer is not supported",
		"id: a\nlaunchables: {a: {launchable_type: hoist}}":                      "exactly one of location and version.id",
		"id: a\nlaunchables: {a: {launchable_type: hoist, version: {id: ../v}}}": "no slash",
		"id: a\nlaunchables: {a: {launchable_type: docker, image: {name: app}}}": "sha256: is required",
		buildHoistManifest("version: {id: v1}", ""):                              "exactly one of location and version.id",
		buildHoistManifest("entry_points: [../../bin/sh]", ""):                   "relative path",
		buildHoistManifest("env: {../A: b}", ""):                                 "valid variable name",
		buildHoistManifest("cgroup: {memory: 1Gi}", ""):                          "not a size",
		buildHoistManifest("digest_signature_location: /a.sig", ""):              "digest_location: is required",
		buildHoistManifest("", "run_as: 'a b'"):                                  "valid user name",
		buildHoistManifest("", "config: [a]"):                                    "config: must be a map",
	} {
		requireRejected(t, podKey, text, expected)
	}
}
