//go:build linux

package lan

import (
	"strings"
	"testing"

	"berth/test/testutil/docker"
)

// StartDockerContainer starts dockerd with its default iptables rules, and a container that publishes port 80 on host port
// 8090. It returns the container's network namespace. Docker's rules remain after the daemon exits, so the caller needs
// its own network namespace.
func StartDockerContainer(t testing.TB) Namespace {
	t.Helper()
	docker.StartWithBridge(t)
	path := Namespace("").RunShell(t, `tar -c -C "$(dirname "$(command -v busybox)")" busybox | docker import - box >&2
		docker run --detach --name web --stop-signal KILL --publish 8090:80 box /busybox sleep 600 >&2
		docker inspect --format '{{.NetworkSettings.SandboxKey}}' web`)
	return Namespace(strings.TrimSpace(path))
}
