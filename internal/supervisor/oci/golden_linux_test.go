package oci

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"berth/internal/pod"
	"berth/test/testutil"
)

// newTestHost returns a cgroup v2 host, so that no result depends on the machine that runs the test.
func newTestHost() hostFeatures {
	return hostFeatures{
		unifiedCgroups: true,
		swapAccounting: true,
		pidLimit:       12288,
		capabilities:   strings.Fields(defaultCapabilities + " CAP_NET_ADMIN CAP_SYS_ADMIN"),
		rlimits:        []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 4096, Hard: 4096}},
		listDevices: func([]specs.Mount) []specs.LinuxDevice {
			return []specs.LinuxDevice{{Path: "/dev/fuse", Type: "c", Major: 10, Minor: 229}}
		},
	}
}

func newTestContainer() *Container {
	podSpec := &pod.Spec{Containers: []pod.Container{{Name: "app"}}}
	return &Container{
		Pod: podSpec, Spec: &podSpec.Containers[0], Hostname: "web", NetworkNamespace: "/run/netns/web.1", IPCNamespace: "/run/ipc/web.1",
		Image: v1.Config{Entrypoint: []string{"/bin/app"}, Cmd: []string{"serve"}, Env: []string{"MODE=image"}, WorkingDir: "/srv"},
		Binds: []Bind{{Source: "/nonexistent/hosts", Destination: "/etc/hosts"}},
	}
}

func TestBuildConfig_Golden(t *testing.T) {
	for name, configure := range map[string]func(*Container, *hostFeatures){
		"default": func(*Container, *hostFeatures) {},
		"privileged": func(container *Container, _ *hostFeatures) {
			container.Spec.Security.Privileged = true
			container.Spec.TTY = true
		},
		"non_root": func(container *Container, _ *hostFeatures) {
			container.User = User{UID: 1000, GID: 2000, AdditionalGids: []uint32{2000, 3000}, Home: "/home/app"}
			container.Spec.WorkingDir = "work"
			container.Spec.Security = pod.Security{
				DropCaps: []string{"ALL"}, AddCaps: []string{"CAP_NET_ADMIN"}, ReadOnlyRoot: true, NoNewPrivileges: true,
			}
			container.Resolved = pod.ResolvedContainer{Command: []string{"/bin/other"}, Env: []string{"MODE=manifest"}}
			container.Binds = append(container.Binds, Bind{Source: "/dev/null", Destination: "/dev/sink", ReadOnly: true})
		},
		"host_namespaces": func(container *Container, host *hostFeatures) {
			container.Pod.HostPID = true
			container.Pod.HostIPC = true
			container.NetworkNamespace = ""
			container.Binds = []Bind{{Source: "/nonexistent/mnt", Destination: "/mnt", ReadOnly: true, HostToContainerPropagation: true}}
			container.Binds[0].RecursiveReadOnly = true
			host.unifiedCgroups = false
		},
		"limits": func(container *Container, _ *hostFeatures) {
			container.Spec.Resources = pod.Resources{CPURequest: 250, CPULimit: 1500, MemoryRequest: 64 << 20, MemoryLimit: 128 << 20}
			container.HostMemoryBytes = 640 << 20
			container.AppArmorProfile = "berth-default"
			container.Pod.Sysctls = map[string]string{"net.core.somaxconn": "1024"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			container := newTestContainer()
			host := newTestHost()
			configure(container, &host)
			config, err := container.buildConfigForHost(host)
			testutil.RequireNoError(t, err)
			if config.Linux.Seccomp != nil {
				// The default profile depends on the kernel and the architecture, so the file has only its default action.
				expected, err := seccomp.GetDefaultProfile(config)
				testutil.RequireNoError(t, err)
				if !reflect.DeepEqual(config.Linux.Seccomp, expected) {
					t.Error("the seccomp profile differs from the default profile")
				}
				config.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: expected.DefaultAction}
			}
			actual, err := json.MarshalIndent(config, "", "  ")
			testutil.RequireNoError(t, err)
			golden, err := os.ReadFile(filepath.Join("testdata", name+".json"))
			testutil.RequireNoError(t, err)
			testutil.AssertEqual(t, "config", string(actual)+"\n", string(golden))
		})
	}
}
