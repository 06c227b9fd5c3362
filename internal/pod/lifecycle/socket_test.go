package lifecycle

import (
	"testing"

	"berth/internal/pod"
)

func TestDescribeStrategy_SocketsAndCharacterDevicesAllowRollback(t *testing.T) {
	for hostPath, expected := range map[pod.HostPath]bool{
		{Path: "/var/run/docker.sock"}: true, {Path: "/dev/sensor", Type: pod.HostPathCharDevice}: true,
		{Path: "/dev/sdb", Type: pod.HostPathBlockDevice}: false, {Path: "/srv"}: false,
	} {
		revision := &Revision{Spec: pod.Spec{
			Volumes:    []pod.Volume{{Name: "v", HostPath: &hostPath}},
			Containers: []pod.Container{{Mounts: []pod.Mount{{Volume: "v", Path: "/v"}}}},
		}}
		if got := DescribeStrategy(revision, false).Rollback; got != expected || revision.HasPersistentData() == expected {
			t.Errorf("%s: got rollback %v and persistent data %v, expected rollback %v", hostPath.Path, got, revision.HasPersistentData(), expected)
		}
	}
}
