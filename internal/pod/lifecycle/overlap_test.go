package lifecycle

import (
	"fmt"
	"strings"
	"testing"

	"berth/internal/pod"
)

const overlapFreeBytes = 100

// newOverlapRevision returns a revision that overlaps and rolls back unless one of modifiers prevents it.
func newOverlapRevision(modifiers ...func(*Revision)) *Revision {
	revision := &Revision{
		Digests: map[string]string{"app": "sha256:1"},
		Spec: pod.Spec{Containers: []pod.Container{
			{Name: "app", Image: "app", Ports: []pod.Port{{ContainerPort: 80, HostPort: 80}}, ReadinessProbe: &pod.Probe{}},
		}},
	}
	for _, modify := range modifiers {
		modify(revision)
	}
	return revision
}

func withMountedVolume(volume pod.Volume, readOnly bool) func(*Revision) {
	return func(r *Revision) {
		r.Spec.Volumes = append(r.Spec.Volumes, volume)
		r.Spec.Containers[0].Mounts = append(r.Spec.Containers[0].Mounts, pod.Mount{Volume: volume.Name, ReadOnly: readOnly})
	}
}

func withWritableHostPath(name string) func(*Revision) {
	return withMountedVolume(pod.Volume{Name: name, HostPath: &pod.HostPath{Path: "/srv/" + name}}, false)
}

func withImageVolumePaths(paths ...string) func(*Revision) {
	return func(r *Revision) {
		r.HasImageVolumes = true
		r.ImageVolumes = paths
	}
}

func withSharedVolumeList(entries ...string) func(*Revision) {
	return func(r *Revision) { r.Spec.Policy.SharedVolumes = entries }
}

func withComposeNames(hostnames ...string) func(*Revision) {
	return func(r *Revision) {
		r.Spec.Compat.Compose = true
		r.Spec.Membership.Networks = []pod.NetworkAttachment{{Name: "default", Hostnames: hostnames}}
	}
}

func TestDescribeStrategy(t *testing.T) {
	type modifiers = []func(*Revision)
	disk := pod.Volume{Name: "data", Disk: &pod.Disk{Name: "data"}}
	device := withMountedVolume(pod.Volume{Name: "fuse", HostPath: &pod.HostPath{Path: "/dev/fuse"}}, true)
	unmounted := func(hostPath pod.HostPath) modifiers {
		return modifiers{func(r *Revision) { r.Spec.Volumes = []pod.Volume{{Name: "host", HostPath: &hostPath}} }}
	}
	unpublished := func(r *Revision) { r.Spec.Containers[0].Ports[0].HostPort = 0 }
	const uploadsBlocker = "volumes[uploads].hostPath is writable; list it in berth/shared-volumes"
	// A blocker is a substring of the expected one, or "" if none is expected.
	for name, test := range map[string]struct {
		modifiers                       modifiers
		overlapBlocker, rollbackBlocker string
	}{
		"stateless":          {nil, "", ""},
		"job":                {modifiers{func(r *Revision) { r.Spec.Job = true }}, "job", "job"},
		"host network":       {modifiers{func(r *Revision) { r.Spec.HostNetwork = true }}, "hostNetwork is true", ""},
		"no published port":  {modifiers{unpublished}, "hostPort", ""},
		"no readiness probe": {modifiers{func(r *Revision) { r.Spec.Containers[0].ReadinessProbe = nil }}, "readinessProbe", ""},
		"privileged":         {modifiers{func(r *Revision) { r.Spec.Containers[0].Security.Privileged = true }}, "containers[app].sec", ""},
		"GPU":                {modifiers{func(r *Revision) { r.Spec.Containers[0].Devices = []string{"nvidia.com/gpu=0"} }}, "gpu=0", ""},
		"recreate":           {modifiers{func(r *Revision) { r.Spec.Policy.UpdateMode = pod.UpdateRecreate }}, "berth/update", ""},
		"rollback disabled":  {modifiers{func(r *Revision) { r.Spec.Policy.Rollback = new(false) }}, "", "berth/rollback"},

		"Service":         {modifiers{unpublished, func(r *Revision) { r.Spec.Policy.Services = []pod.Service{{Name: "web"}} }}, "", ""},
		"Compose name":    {modifiers{unpublished, withComposeNames("web")}, "", ""},
		"no Compose name": {modifiers{unpublished, withComposeNames()}, "x-berth.update: overlap", ""},
		"Compose volume":  {modifiers{withComposeNames("web"), withWritableHostPath("data")}, "x-berth.shared_volumes", "x-berth.rollback"},

		"device":              {modifiers{device}, "volumes[fuse].hostPath", ""},
		"host path /dev":      {unmounted(pod.HostPath{Path: "/dev"}), "volumes[host]", ""},
		"block device":        {unmounted(pod.HostPath{Path: "/mnt/disk", Type: pod.HostPathBlockDevice}), "volumes[host]", ""},
		"unmounted host path": {unmounted(pod.HostPath{Path: "/development"}), "", ""},
		"shared device":       {modifiers{device, withSharedVolumeList("fuse")}, "", ""},
		"host path":           {modifiers{withWritableHostPath("uploads")}, uploadsBlocker, uploadsBlocker},
		"shared host path":    {modifiers{withWritableHostPath("uploads"), withSharedVolumeList("uploads")}, "", ""},
		"disk":                {modifiers{withMountedVolume(disk, false)}, "[data].gcePersistentDisk", "[data].gcePersistentDisk"},
		"read-only disk":      {modifiers{withMountedVolume(disk, true)}, "", ""},
		"named volume":        {modifiers{withMountedVolume(pod.Volume{Name: "db", NamedVolume: "db"}, false)}, "[db]", "[db]"},
		"image volume":        {modifiers{withImageVolumePaths("/data/")}, "VOLUME /data is", "VOLUME /data is"},
		"shared image volume": {modifiers{withImageVolumePaths("/data/"), withSharedVolumeList("/data")}, "", ""},
		"unknown path":        {modifiers{withImageVolumePaths(), withSharedVolumeList("/data")}, "VOLUME", "VOLUME"},

		"one of two shared": {
			modifiers{withWritableHostPath("cache"), withWritableHostPath("uploads"), withSharedVolumeList("cache")},
			uploadsBlocker, uploadsBlocker,
		},
		"forced": {modifiers{withWritableHostPath("uploads"), func(r *Revision) {
			r.Spec.HostNetwork = true
			r.Spec.Policy = pod.Policy{UpdateMode: pod.UpdateOverlap, Rollback: new(true)}
		}}, "", ""},
	} {
		revision := newOverlapRevision(test.modifiers...)
		strategy := DescribeStrategy(revision, false)
		if strategy.Overlap != (test.overlapBlocker == "") || !strings.Contains(strategy.OverlapBlocker, test.overlapBlocker) ||
			strategy.Rollback != (test.rollbackBlocker == "") || !strings.Contains(strategy.RollbackBlocker, test.rollbackBlocker) {
			t.Errorf("%s: expected blockers %q and %q, got %+v", name, test.overlapBlocker, test.rollbackBlocker, strategy)
		}
		if actual := canOverlapUpdate(revision, revision, false, 0, overlapFreeBytes); actual != strategy.Overlap {
			t.Errorf("%s: canOverlapUpdate is %v, but the strategy is %+v", name, actual, strategy)
		}
	}
}

func TestDescribeStrategy_ListsEveryKindOfBlocker(t *testing.T) {
	revision := newOverlapRevision(func(r *Revision) { r.Spec.Containers[0].ReadinessProbe = nil })
	for i := range 50 {
		withWritableHostPath(fmt.Sprint("v", i))(revision)
	}
	blocker := DescribeStrategy(revision, false).OverlapBlocker
	if !strings.Contains(blocker, "volumes[v2].hostPath and 47 more are writable") || !strings.Contains(blocker, "readinessProbe") {
		t.Errorf("got %q", blocker)
	}
}

func TestDescribeStrategy_GatingHealthCheckIsReadinessProbe(t *testing.T) {
	revision := newOverlapRevision(func(r *Revision) { r.Spec.Containers[0].ReadinessProbe = nil })
	if DescribeStrategy(revision, true).Overlap {
		t.Error("overlaps without a readiness probe or a HEALTHCHECK")
	}
	revision.HealthChecks = map[string]pod.Probe{"app": {}}
	for _, gates := range []bool{false, true} {
		if DescribeStrategy(revision, gates).Overlap != gates || canOverlapUpdate(revision, revision, gates, 0, overlapFreeBytes) != gates {
			t.Errorf("healthCheckGates is %v, but the overlap is not", gates)
		}
	}
}

func TestCanOverlapUpdate_DependsOnPreviousRevision(t *testing.T) {
	uploads, sharedUploads := withWritableHostPath("uploads"), withSharedVolumeList("uploads")
	sharedImageVolume := newOverlapRevision(withImageVolumePaths("/data"), withSharedVolumeList("/data"))
	otherImage := func(r *Revision) { r.Digests["app"] = "sha256:2" }
	memoryLimit := func(r *Revision) { r.Spec.Containers[0].Resources.MemoryLimit = overlapFreeBytes + 1 }
	for name, test := range map[string]struct {
		previous, next *Revision
		expected       bool
	}{
		"only next shares":               {newOverlapRevision(uploads), newOverlapRevision(uploads, sharedUploads), true},
		"only previous shares":           {newOverlapRevision(uploads, sharedUploads), newOverlapRevision(), false},
		"previous has host network":      {newOverlapRevision(func(r *Revision) { r.Spec.HostNetwork = true }), newOverlapRevision(), false},
		"previous is a job":              {newOverlapRevision(func(r *Revision) { r.Spec.Job = true }), newOverlapRevision(), false},
		"unknown paths of same image":    {newOverlapRevision(withImageVolumePaths()), sharedImageVolume, true},
		"unknown paths of another image": {newOverlapRevision(withImageVolumePaths(), otherImage), sharedImageVolume, false},
		"next needs too much memory":     {newOverlapRevision(), newOverlapRevision(memoryLimit), false},
	} {
		if actual := canOverlapUpdate(test.previous, test.next, false, 0, overlapFreeBytes); actual != test.expected {
			t.Errorf("%s: expected %v, got %v", name, test.expected, actual)
		}
		if canOverlapUpdate(test.previous, test.next, false, overlapFreeBytes+1, overlapFreeBytes) {
			t.Errorf("%s: overlaps although the previous run uses more than the free memory", name)
		}
	}
}
