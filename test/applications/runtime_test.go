//go:build linux

package applications

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/registry"
	"berth/test/testutil/vm"
)

// runtimeOptionsFile has a service whose image lacks the shared directory, and which launches before the one that seeds it.
const runtimeOptionsFile = `
x-common: &common {image: IMAGE, restart: always, command: [sleep, "9999"], init: true, x-berth: {min_ready: 0s}}
services:
  first:
    <<: *common
    volumes: ["site:/missing", "./data:/data"]
  options:
    <<: *common
    depends_on: [first]
    user: nobody
    group_add: [video, "77"]
    shm_size: 1m
    ulimits: {nofile: {soft: 100, hard: 200}, core: 0}
    pids_limit: 50
    oom_score_adj: 321
    cpuset: "0"
    platform: linux
    devices: ["/dev/zero:/dev/card:r"]
    tmpfs: ["/cache:size=1m,mode=700,uid=65534", "/tools:exec"]
    extra_hosts: ["vm:host-gateway"]
    volumes: ["site:/site", "./data/uploads:/uploads"]
    healthcheck: {test: "touch /uploads/checked"}
volumes: {site: {}}
`

func TestCompose_RuntimeOptions(t *testing.T) {
	vm.RunWithEachRuntime(t, func(v *vm.VM) {
		v.Registry().PushBusybox(v.T, "options:1", registry.Busybox{
			Config: v1.Config{Volumes: map[string]struct{}{"/cache": {}}},
			Files:  map[string]string{"/site/index.html": "seed", "/etc/group": "nogroup:x:65534:\nvideo:x:44:\n"},
		})
		v.StartAgent()
		file := strings.Replace(runtimeOptionsFile, "IMAGE", v.Registry().Ref("options:1"), 1)
		v.RequireNoError(v.Metadata.SetInstanceAttribute(pod.KeyApplicationPrefix+"shop", file))
		v.WaitForUpdate("shop-options", pod.ComputeHash(file), pod.UpdateCurrent)

		for script, expected := range map[string]string{
			"id -u; id -G | tr ' ' '\\n' | sort -n":                                          "65534 44 77 65534",
			"awk '/open files/ {print $4, $5}' /proc/$(pidof sleep)/limits; ulimit -Hc":      "100 200 0",
			"cd /sys/fs/cgroup; cat pids.max 2>/dev/null || cat pids/pids.max":               "50",
			"cat /proc/$(pidof sleep)/oom_score_adj; test $(pidof sleep) != 1":               "321",
			"grep Cpus_allowed_list /proc/$(pidof sleep)/status":                             "Cpus_allowed_list: 0",
			"grep ' /dev/shm ' /proc/mounts | grep -o 'size=[0-9]*k'":                        "size=1024k",
			"head -c 3 /dev/card | wc -c; ls /.dockerenv":                                    "3 /.dockerenv",
			"stat -c %a:%u /cache; grep -E ' /(cache|tools) ' /proc/mounts | grep -c noexec": "700:65534 1",
			"grep -cE '^[0-9.]+[[:space:]]+vm$' /etc/hosts":                                  "1",
			"stat -c %u /uploads": "65534",
		} {
			testutil.AssertEqual(v.T, script, testutil.NormalizeSpace(v.ExecShell("shop-options", script)), expected)
		}
		testutil.AssertEqual(v.T, "shared files", v.ExecShell("shop-first", "ls /data/uploads; cat /missing/index.html"), "checked\nseed")
	})
}
