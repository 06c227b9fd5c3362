package volume

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"berth/internal/pod"
	"berth/test/testutil"
)

// The tests in this file pin the paths and records that an upgraded agent finds on the host.

func TestFormat_DiskScanState(t *testing.T) {
	golden, err := os.ReadFile("testdata/blank.json")
	testutil.RequireNoError(t, err)
	var state scanState
	testutil.RequireNoError(t, json.Unmarshal(golden, &state))
	testutil.AssertDeepEqual(t, state, scanState{DeviceID: "boot-id 1792 5 9\n", SectorsWritten: "16", Formatting: true})
	testutil.AssertDeepEqual(t, New(Options{RunDir: "/run"}).scanStatePath(pod.Disk{Name: "data", Partition: 2}), "/run/volumes/blank-data.2")
}

func TestFormat_Directories(t *testing.T) {
	f := newFixture(t)
	f.attachDisk(ext4WithFileScript, false)
	spec := &pod.Spec{Volumes: []pod.Volume{
		{Name: "empty", EmptyDir: &pod.EmptyDir{}},
		{Name: "sized", EmptyDir: &pod.EmptyDir{SizeLimit: 1 << 20}},
		{Name: "memory", EmptyDir: &pod.EmptyDir{Memory: true, MountAtKonletPath: true}},
		{Name: "files", Files: &pod.Files{}},
		{Name: "disk", Disk: &pod.Disk{Name: "data", FSType: "ext4"}},
		{Name: "named", NamedVolume: ".a/b"},
	}}
	mounts := []pod.Mount{{Volume: "empty", Path: "/sub", SubPath: "dir"}}
	for _, volume := range spec.Volumes {
		mounts = append(mounts, pod.Mount{Volume: volume.Name, Path: "/" + volume.Name})
	}
	spec.Containers = []pod.Container{{Name: "app", Mounts: mounts}}
	request := f.newImageRequest(1, "/var/lib/db")
	request.Spec = spec
	request.Mounts = mounts
	f.prepareMounts(request)
	f.activateRun(request)

	golden, err := os.ReadFile("testdata/directories.txt")
	testutil.RequireNoError(t, err)
	// The release had no seed records, and they are optional.
	actual := testutil.RunShell(f, f.dir, "find . -mindepth 1 -not -path '*/seeds*' | LC_ALL=C sort")
	testutil.AssertDeepEqual(t, strings.Fields(actual), strings.Fields(string(golden)))
	f.assertOutput("/", "findmnt -no source /mnt/disks/gce-containers-mounts/tmpfss/memory", "berth")
	f.assertOutput("/mnt/disks/gce-containers-mounts/gce-persistent-disks/data", "cat f", "hello")
}
