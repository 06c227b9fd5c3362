package volume

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"berth/internal/platform/fsutil"
	"berth/internal/pod"
	"berth/test/testutil"
)

func (f *fixture) newImageRequest(runNumber int, volumes ...string) MountRequest {
	req := f.newRequest(runNumber, pod.Volume{})
	req.Mounts = nil
	req.ImageVolumes = volumes
	req.ImageDigest = f.image
	return req
}

func (f *fixture) listPersistent() []PersistentVolume {
	f.Helper()
	all, err := f.newManager().ListPersistent()
	testutil.RequireNoError(f, err)
	return all
}

func TestImageVolume_CopiedOnceAndPersisted(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, `mkdir -p srv/db; ln -s /srv/db data; cd srv/db; echo seed >f; ln f hard; ln -s /etc/passwd soft
		chown -h 70:71 . *; chmod 750 .; chmod 4755 f`)
	testutil.RequireNoError(f, unix.Setxattr(f.image+"/srv/db/f", "user.note", []byte("x"), 0))
	first := f.newImageRequest(1, "/data/", "data")
	source := f.prepareSource(first)
	f.assertOutput(source, "stat -c %a:%u:%g . f; stat -c %h f; readlink soft", "750:70:71 4755:70:71 2 /etc/passwd")
	if _, err := unix.Getxattr(source+"/f", "user.note", nil); err != nil {
		t.Error("the extended attribute was not copied:", err)
	}
	testutil.RunShell(f, source, "rm hard; echo changed >f")
	expected := PersistentVolume{Pod: "web.v2", Container: "app", Path: "/data", InUse: true}
	if diff := cmp.Diff([]PersistentVolume{expected}, f.listPersistent()); diff != "" {
		t.Error(diff)
	}
	if f.newManager().DeletePersistent(expected) == nil {
		t.Fatal("a volume in use was deleted")
	}
	f.releaseRun(first)

	second := f.newImageRequest(2, "/data")
	f.assertOutput(f.prepareSource(second), "cat f", "changed")
	if f.rootfsCallCount != 1 {
		t.Errorf("the image was mounted %d times", f.rootfsCallCount)
	}
	f.releaseRun(second)
	if err := f.newManager().DeletePersistent(PersistentVolume{Pod: "web.v2"}); !errors.Is(err, ErrNotFound) || len(f.listPersistent()) != 1 {
		t.Fatalf("deleting by an incomplete name: %v", err)
	}
	testutil.RequireNoError(f, f.newManager().DeletePersistent(f.listPersistent()[0]))
	f.assertOutput(f.prepareSource(f.newImageRequest(3, "/data")), "cat f", "seed")
}

func TestImageVolume_InterruptedCopy(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, "mkdir data; touch data/a file")
	req := f.newImageRequest(1, "/data")
	req.WithRootfs = func(use func(string) error) error { return errors.Join(use(f.image), errors.New("interrupted")) }
	f.assertError(req, false, "interrupted")
	testutil.RunShell(f, f.image, "touch data/b")
	f.assertOutput(f.prepareSource(f.newImageRequest(1, "/data")), "ls", "a b")
	f.assertError(f.newImageRequest(1, "/file"), true, "/file is not a directory")
}

func TestImageVolume_CoveredByMount(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest(1, pod.Volume{EmptyDir: &pod.EmptyDir{}}, pod.Mount{Path: "/a/b/c"}, pod.Mount{Path: "/x/"})
	req.ImageVolumes = []string{"/x", "/x/y", "/xy", "/a", "/"}
	var got []string
	for _, bind := range f.prepareMounts(req) {
		got = append(got, bind.Destination)
	}
	if diff := cmp.Diff([]string{"/x", "/a", "/xy", "/a/b/c"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestNamedVolume_SharedAndExternal(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, "mkdir v; touch v/seed")
	for _, name := range []string{"data", "..", "../../x"} {
		konlet := f.newRequest(1, pod.Volume{NamedVolume: name})
		konlet.Spec.Compat.BlockOnKonlet = true
		f.assertOutput(f.prepareSource(konlet), "ls; touch mine", "seed")
		other := f.newRequest(1, pod.Volume{NamedVolume: name})
		other.Run.Pod = "other"
		f.assertOutput(f.prepareSource(other), "ls", "mine seed")
	}
	expected := []PersistentVolume{{Name: "..", InUse: true}, {Name: "../../x", InUse: true}, {Name: "data", InUse: true}}
	if diff := cmp.Diff(expected, f.listPersistent()); diff != "" {
		t.Error(diff)
	}
	f.externalVolumes = map[string]string{"old": t.TempDir(), "data": t.TempDir()}
	testutil.RunShell(f, f.externalVolumes["old"], "touch external")
	f.assertOutput(f.prepareSource(f.newRequest(1, pod.Volume{NamedVolume: "old", SeedFromImage: true})), "ls", "external")
	// An existing volume of Berth takes precedence over an external one.
	f.assertOutput(f.prepareSource(f.newRequest(1, pod.Volume{NamedVolume: "data", SeedFromImage: true})), "ls", "mine seed")
}

func TestImportPersistent_RetainsPreviousContents(t *testing.T) {
	f := newFixture(t)
	volume := PersistentVolume{Pod: "web.v2", Container: "app", Path: "/data"}
	if err := f.newManager().ImportPersistent(t.Context(), volume, f.image); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
	source := f.prepareSource(f.newImageRequest(1, "/data"))
	testutil.RunShell(f, source, "touch before")
	testutil.RunShell(f, f.image, "touch after")
	testutil.RequireNoError(f, f.newManager().ImportPersistent(t.Context(), volume, f.image))
	f.assertOutput(source, "ls", "after")
	f.assertOutput(f.newManager().persistentDir(f.listPersistent()[1]), "ls", "before")
}

func TestNamedVolume_Claim(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, "mkdir v; touch v/seed")
	claim := pod.Volume{NamedVolume: "orders"}
	source := f.prepareSource(f.newRequest(1, claim))
	f.assertOutput(source, "ls -A; stat -c %a:%u:%g .; touch f", "777:0:0")

	f.assertOutput(f.prepareSource(f.newRequest(4, pod.Volume{NamedVolume: "seeded", SeedFromImage: true})), "ls", "seed")

	reader := f.newRequest(2, claim, pod.Mount{ReadOnly: true})
	writer := f.newRequest(3, claim, pod.Mount{SubPath: "tenant"})
	for req, expected := range map[*MountRequest]string{&reader: "0", &writer: "77"} {
		req.Spec.FSGroup = new(uint32(77))
		testutil.RunShell(f, source, "chgrp -R 0 .")
		f.prepareMounts(*req)
		f.activateRun(*req)
		f.assertOutput(source, "stat -c %g . * | uniq", expected)
	}
}

func TestDeletePersistent_RefusesMountPoint(t *testing.T) {
	f := newFixture(t)
	req := f.newImageRequest(1, "/a", "/b")
	source := f.prepareSource(req)
	testutil.RunShell(f, source, "mkdir disk; mount -t tmpfs t disk; touch own disk/foreign")
	f.releaseRun(req)
	volumes := f.listPersistent()
	if err := f.newManager().DeletePersistent(volumes[0]); !errors.Is(err, fsutil.ErrMountPoint) {
		t.Errorf("got %v, expected fsutil.ErrMountPoint", err)
	}
	testutil.RequireNoError(f, f.newManager().DeletePersistent(volumes[1]))
	f.assertOutput(source, "ls own disk/foreign; umount disk", "disk/foreign own")
}

func TestNamedVolume_ClaimAndDockerVolumeOfOneNameStaySeparate(t *testing.T) {
	f := newFixture(t)
	dockerDir := t.TempDir()
	f.externalVolumes = map[string]string{"data": dockerDir}
	claim := f.newRequest(1, pod.Volume{NamedVolume: "data"})
	claim.Spec.FSGroup = new(uint32(1234))
	testutil.AssertEqual(t, "source of the claim", f.prepareSource(claim), f.newManager().persistentDir(PersistentVolume{Name: "data"}))
	f.activateRun(claim)
	f.assertOutput(dockerDir, "stat -c %g .", "0")
	seeded := f.newRequest(2, pod.Volume{NamedVolume: "data", SeedFromImage: true})
	testutil.AssertEqual(t, "source of the seeded volume", f.prepareSource(seeded), dockerDir)
}
