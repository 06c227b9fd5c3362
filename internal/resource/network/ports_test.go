package network

import (
	"testing"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
)

func TestNewRunRecord_InvalidPorts(t *testing.T) {
	for name, ports := range map[string][]pod.Port{
		"invalid hostIP": {{HostPort: 80, ContainerPort: 80, HostIP: "eth0"}},
		"link-local":     {{HostPort: 80, ContainerPort: 80, HostIP: "fe80::1"}},
		"duplicate":      {{HostPort: 80, ContainerPort: 80}, {HostPort: 80, ContainerPort: 81, HostIP: "127.0.0.1"}},
	} {
		if _, err := newRunRecord(&pod.Spec{Containers: []pod.Container{{Ports: ports}}}); !errdefs.IsPermanent(err) {
			t.Errorf("%s: got %v, expected a permanent error", name, err)
		}
	}
}
