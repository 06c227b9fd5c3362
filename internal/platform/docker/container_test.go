package docker

import (
	"strings"
	"testing"
)

func TestContainer_WillRestart(t *testing.T) {
	for _, test := range []struct {
		policy   string
		running  bool
		exitCode int
		expected bool
	}{
		{policy: "always", expected: true},
		{policy: "unless-stopped", running: true, expected: true},
		{policy: "unless-stopped", exitCode: 1},
		{policy: "on-failure", running: true, expected: true},
		{policy: "on-failure", exitCode: 1, expected: true},
		{policy: "on-failure"},
		{policy: "no", running: true},
	} {
		var container Container
		container.HostConfig.RestartPolicy.Name = test.policy
		container.State.Running = test.running
		container.State.ExitCode = test.exitCode
		if actual := container.WillRestart(); actual != test.expected {
			t.Errorf("%+v: got %v", test, actual)
		}
	}
}

func TestMount_IsAnonymousVolume(t *testing.T) {
	generatedName := strings.Repeat("0f", 32)
	for mount, expected := range map[Mount]bool{
		{Type: "volume", Name: generatedName}:           true,
		{Type: "volume", Name: "cafe"}:                  false,
		{Type: "volume", Name: strings.Repeat("z", 64)}: false,
		{Type: "bind", Name: generatedName}:             false,
	} {
		if actual := mount.IsAnonymousVolume(); actual != expected {
			t.Errorf("%+v: expected %v, got %v", mount, expected, actual)
		}
	}
}
