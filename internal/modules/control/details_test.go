package control

import (
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"

	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/test/testutil"
	"berth/test/testutil/reconcilertest"
)

func TestAddDetails_DoesNotWaitForNetworkLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		completed := &lifecycle.Instance{Phase: lifecycle.PhaseCompleted, RunNumber: 1, Result: &lifecycle.RunResult{}}
		fixture := reconcilertest.New(t, lifecycle.Record{Name: "job", Current: completed})
		var attach sync.WaitGroup
		reader := &detailsReader{pods: fixture.Snapshots, getAddress: func(pod.RunID) netip.Addr {
			attach.Wait()
			return netip.MustParseAddr("10.0.0.2")
		}}
		report := pod.Report{Pods: []pod.Status{{Name: "job"}}}
		testutil.AssertEqual(t, "address", reader.addDetails(report).Pods[0].Address, "10.0.0.2")
		attach.Add(1)
		testutil.AssertEqual(t, "address while the lock is held", reader.addDetails(report).Pods[0].Address, "10.0.0.2")
		attach.Done()
		testutil.AssertEqual(t, "address in the original report", report.Pods[0].Address, "")
	})
}

func TestBuildDetails_Mounts(t *testing.T) {
	revision := &lifecycle.Revision{ImageVolumes: []string{"/cache"}, Spec: pod.Spec{Containers: []pod.Container{{Name: "app"}}}}
	var expected []pod.MountStatus
	addVolume := func(volume pod.Volume, status pod.MountStatus) {
		revision.Spec.Volumes = append(revision.Spec.Volumes, volume)
		revision.Spec.Containers[0].Mounts = append(revision.Spec.Containers[0].Mounts, pod.Mount{Volume: volume.Name, Path: "/" + volume.Name})
		status.Volume = volume.Name
		status.Container = "app"
		status.Path = "/" + volume.Name
		expected = append(expected, status)
	}
	addVolume(pod.Volume{Name: "a", HostPath: &pod.HostPath{Path: "/srv"}}, pod.MountStatus{Kind: pod.VolumeKindHostPath, Source: "/srv"})
	addVolume(pod.Volume{Name: "b", Disk: &pod.Disk{Name: "data"}}, pod.MountStatus{Kind: pod.VolumeKindDisk, Source: "data"})
	addVolume(pod.Volume{Name: "c", Files: &pod.Files{}}, pod.MountStatus{Kind: pod.VolumeKindFiles, ReadOnly: true})
	addVolume(pod.Volume{Name: "d", EmptyDir: &pod.EmptyDir{Memory: true}}, pod.MountStatus{Kind: pod.VolumeKindMemory})
	addVolume(pod.Volume{Name: "e", EmptyDir: &pod.EmptyDir{}}, pod.MountStatus{Kind: pod.VolumeKindEmptyDir})
	addVolume(pod.NewBindVolume("f", "shop", "./up", nil), pod.MountStatus{Kind: pod.VolumeKindNamed, Source: "shop@project", SubPath: "up"})
	expected = append(expected, pod.MountStatus{Path: "/cache", Kind: pod.VolumeKindImage})
	testutil.AssertDeepEqual(t, buildDetails("web", revision).Mounts, expected)
}
