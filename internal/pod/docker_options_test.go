package pod

import (
	"testing"
)

func TestVolume_StoresData(t *testing.T) {
	for hostPath, expected := range map[HostPath]bool{
		{Path: "/srv"}: true, {Path: "/dev"}: true, {Path: "/dev/sdb"}: true, {Path: "/dev/vg0/data"}: true, {Path: "/dev/shm/cache"}: true,
		{Path: "/srv/a.sock", Type: HostPathDirectory}: true, {Path: "/var/run/app"}: true,
		{Path: "/var/run/docker.sock"}: false, {Path: "/run/docker.sock", Type: HostPathExisting}: false,
		{Path: "/run/api", Type: HostPathSocket}: false, {Path: "/dev/x", Type: HostPathCharDevice}: false,
		{Path: "/dev/net/tun"}: false, {Path: "/dev/ttyUSB0"}: false, {Path: "/dev/dri"}: false,
	} {
		if got := (Volume{HostPath: &hostPath}).StoresData(); got != expected {
			t.Errorf("%+v: got %v, expected %v", hostPath, got, expected)
		}
	}
}

func TestFindDataConflict_BindDirectories(t *testing.T) {
	newSpec := func(application Name, source string) *Spec {
		return &Spec{
			Volumes:    []Volume{NewBindVolume("v", application, source, nil)},
			Containers: []Container{{Mounts: []Mount{{Volume: "v", Path: "/v"}}}},
		}
	}
	for other, expected := range map[*Spec]bool{
		newSpec("a", "."): true, newSpec("a", "data/db/"): true,
		newSpec("a", "./logs"): false, newSpec("a", "../data"): false, newSpec("b", "./data"): false,
	} {
		if _, got := newSpec("a", "./data").FindDataConflict(other, nil); got != expected {
			t.Errorf("%s in %s: got conflict %v, expected %v", other.Volumes[0].Bind.Path, other.Volumes[0].NamedVolume, got, expected)
		}
	}
}
