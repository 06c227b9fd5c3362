package volume

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"berth/internal/pod"
	"berth/test/testutil"
)

func TestPrepareMounts_NoVolumes(t *testing.T) {
	f := newFixture(t)
	req := MountRequest{Run: pod.RunID{Pod: "a", RunNumber: 1}, Spec: &pod.Spec{}}
	if binds := f.prepareMounts(req); binds != nil {
		t.Errorf("got %v", binds)
	}
	f.activateRun(req)
	f.releaseRun(req)
	f.assertOutput(f.dir, "ls", "")
}

func TestHostPath_Types(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, "mkdir Directory; touch File; mknod CharDevice c 1 3; mknod BlockDevice b 7 0; ln -s File link")
	socket, err := net.Listen("unix", filepath.Join(f.image, "Socket"))
	testutil.RequireNoError(f, err)
	defer socket.Close()
	request := func(name string, kind pod.HostPathType) MountRequest {
		return f.newRequest(1, pod.Volume{HostPath: &pod.HostPath{Path: filepath.Join(f.image, name), Type: kind}})
	}
	kinds := []pod.HostPathType{pod.HostPathDirectory, pod.HostPathFile, pod.HostPathSocket, pod.HostPathCharDevice, pod.HostPathBlockDevice}
	for _, found := range kinds {
		f.assertError(request("missing", found), false, "does not exist")
		for _, declared := range append(kinds, pod.HostPathAny, pod.HostPathDirectoryOrCreate, pod.HostPathFileOrCreate) {
			if req := request(string(found), declared); declared == "" || strings.HasPrefix(string(declared), string(found)) {
				f.prepareMounts(req)
			} else {
				f.assertError(req, true, "has type "+string(found))
			}
		}
	}
	f.prepareMounts(request("link", pod.HostPathFile))
	f.prepareMounts(request("a/b", pod.HostPathAny))
	f.prepareMounts(request("c", pod.HostPathDirectoryOrCreate))
	f.prepareMounts(request("d", pod.HostPathFileOrCreate))
	f.assertOutput(f.image, "stat -c %A a/b c d", "drwxr-xr-x drwxr-xr-x -rw-r--r--")
}

func TestEmptyDir_ScopedToRun(t *testing.T) {
	for _, dir := range []pod.EmptyDir{{}, {SizeLimit: 4 << 20}, {Memory: true}, {Memory: true, SizeLimit: 4 << 20}} {
		t.Run(fmt.Sprint(dir), func(t *testing.T) {
			f := newFixture(t)
			first, second := f.newRequest(1, pod.Volume{EmptyDir: &dir}), f.newRequest(2, pod.Volume{EmptyDir: &dir})
			first.Spec.FSGroup = new(uint32(77))
			f.assertOutput(f.prepareSource(first),
				"ls -A; echo kept >a; stat -c %g a; find . -maxdepth 0 -perm -2777; head -c 3900K /dev/zero >b", "77 .")
			f.assertOutput(f.prepareSource(second), "ls -A; find . -maxdepth 0 -perm -777", ".")
			f.assertOutput(f.prepareSource(first), "cat a", "kept")
			err := os.WriteFile(f.prepareSource(first)+"/c", make([]byte, 1<<20), 0o600)
			if errors.Is(err, unix.ENOSPC) != (dir.SizeLimit > 0) {
				t.Errorf("writing past 4 MiB: %v", err)
			}
			if kind := testutil.RunShell(f, f.prepareSource(first), "findmnt -no source -T ."); (kind == tmpfsSource) != dir.Memory {
				t.Errorf("unexpected mount source %s", kind)
			}
			f.releaseRun(first)
			if runs, err := f.newManager().ListRuns(); !cmp.Equal(runs, []pod.RunID{second.Run}) {
				t.Errorf("runs are %v, %v", runs, err)
			}
		})
	}
}

func TestEmptyDir_HostBindFollowsActiveRun(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, "/", "mkdir -p "+TmpfsMountRoot+"/v; cd "+TmpfsMountRoot+"; mount -t tmpfs tmpfs v; touch v/konlet")
	volume := pod.Volume{EmptyDir: &pod.EmptyDir{Memory: true, MountAtKonletPath: true}}
	old, next := f.newRequest(1, volume), f.newRequest(2, volume)
	testutil.RunShell(f, f.prepareSource(old), "touch old")
	f.activateRun(old)
	testutil.RunShell(f, f.prepareSource(next), "touch next")
	f.assertOutput(TmpfsMountRoot, "ls v", "old")
	f.activateRun(next)
	f.activateRun(next)
	f.releaseRun(old)
	f.assertOutput(TmpfsMountRoot, "ls v", "next")
	f.releaseRun(next)
	f.assertOutput(TmpfsMountRoot, "ls v; umount v", "konlet")
}

func TestFiles_InMemoryAndConfined(t *testing.T) {
	f := newFixture(t)
	request := func(runNumber int, items ...pod.File) MountRequest {
		req := f.newRequest(runNumber, pod.Volume{Files: &pod.Files{Items: items}})
		req.DownwardAPIValues = map[pod.FieldRef]string{pod.FieldPodName: "web "}
		req.GetSecret = func(ref pod.SecretRef) map[string]string {
			return map[string]map[string]string{"one": {"k": "hunter2 "}, "all": {"x": "1 ", "y": "2"}, "bad": {"../z": ""}}[ref.Name]
		}
		return req
	}
	req := request(1,
		pod.File{Path: "etc/app/conf", Mode: 0o644, Data: []byte("conf ")},
		pod.File{Path: "name", Mode: 0o755, FieldRef: pod.FieldPodName},
		pod.File{Path: "password", Mode: 0o400, Secret: &pod.SecretRef{Name: "one", Key: "k"}},
		pod.File{Mode: 0o600, Secret: &pod.SecretRef{Name: "all"}},
		pod.File{Path: "absent", Secret: &pod.SecretRef{Name: "none", Key: "k", Optional: true}})
	req.Spec.FSGroup = new(uint32(77))
	bind := f.prepareMounts(req)[0]
	f.assertOutput(bind.Source, "ls; cat etc/app/conf name password x y", "etc name password x y conf web hunter2 1 2")
	f.assertOutput(bind.Source, "stat -c %a:%g . etc etc/app name password; stat -fc %T .",
		"2755:77 2755:77 2755:77 755:77 440:77 tmpfs")
	f.assertOutput(f.dir, "find . -xdev -type f", "")
	if again := f.prepareMounts(req)[0]; !bind.ReadOnly || again != bind {
		t.Errorf("got %+v, then %+v", bind, again)
	}
	f.assertError(request(2, pod.File{Path: "../up"}), true, "inside the volume")
	f.assertError(request(3, pod.File{Path: "/etc/up"}), true, "inside the volume")
	f.assertError(request(4, pod.File{Secret: &pod.SecretRef{Name: "bad"}}), true, "inside the volume")
	f.assertError(request(5, pod.File{Path: "a"}, pod.File{Path: "a/b"}), true, "both a file and a directory")
}

func TestSubPath_ConfinedAndResolvedOnce(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, `chmod 775 .; mkdir real; echo in >real/f
		ln -s real inside; ln -s /etc absolute; ln -s .. up; ln -s nowhere dangling`)
	request := func(runNumber int, subPath string) MountRequest {
		return f.newRequest(runNumber, pod.Volume{HostPath: &pod.HostPath{Path: f.image}}, pod.Mount{SubPath: subPath})
	}
	f.assertError(request(1, "../x"), true, "inside the volume")
	f.assertError(request(1, "/etc"), true, "inside the volume")
	f.assertError(request(1, "absolute"), true, "resolves outside")
	f.assertError(request(1, "up/made"), true, "resolves outside")
	f.assertError(request(1, "dangling/x"), false, "no such file")
	f.assertOutput(f.image, "test ! -e ../made; cat "+f.prepareSource(request(2, "inside/f")), "in")
	f.assertOutput(f.prepareSource(request(3, "new/deep/")), "stat -c %a .", "775")

	pinned := request(4, "real")
	f.prepareMounts(pinned)
	testutil.RunShell(f, f.image, "mv real moved; ln -s /etc real")
	f.assertOutput(f.prepareSource(pinned), "ls", "f")
	f.assertError(request(5, "real"), true, "resolves outside")
	f.releaseRun(pinned)
	f.assertOutput(f.image, "cat moved/f", "in")
}

func TestSubPath_ReleasePreservesHostMounts(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, "mkdir -p sub/early sub/late; mount -t tmpfs t sub/early; touch sub/early/a")
	req := f.newRequest(1, pod.Volume{HostPath: &pod.HostPath{Path: f.image}}, pod.Mount{SubPath: "sub", HostToContainerPropagation: true})
	source := f.prepareSource(req)
	testutil.RunShell(f, f.image, "mount -t tmpfs t sub/late; touch sub/late/b")
	f.assertOutput(source, "echo */*", "early/a late/b")
	f.releaseRun(req)
	f.assertOutput(f.image, "cd sub; echo */*; umount early late", "early/a late/b")
}

func TestSubPath_DeferredAfterInitContainer(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest(1, pod.Volume{EmptyDir: &pod.EmptyDir{}}, pod.Mount{SubPath: "app.conf"})
	setup := req
	setup.Container = "setup"
	setup.Mounts = []pod.Mount{{Volume: "v", Path: "/out"}}
	req.Spec.Containers = append([]pod.Container{{Name: "setup", Role: pod.RoleInit, Mounts: setup.Mounts}}, req.Spec.Containers...)
	bind := f.prepareMounts(req)[0]
	testutil.RunShell(f, f.prepareSource(setup), "echo made >app.conf")
	testutil.RequireNoError(f, MountSubPath(*bind.DeferredSubPath))
	testutil.RequireNoError(f, MountSubPath(*bind.DeferredSubPath))
	f.assertOutput("/", "cat "+bind.Source, "made")
}
