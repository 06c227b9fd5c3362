package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/hungfs"
)

func (f *fixture) newHostPathRequest(runNumber int, name string, mounts ...pod.Mount) MountRequest {
	return f.newRequest(runNumber, pod.Volume{HostPath: &pod.HostPath{Path: f.image + name}}, mounts...)
}

func TestHostPath_MissingSocket(t *testing.T) {
	f := newFixture(t)
	req := f.newHostPathRequest(1, "/docker.sock")
	testutil.AssertEqual(t, "mount count", len(f.prepareMounts(req)), 0)
	f.assertWarnings(req, "docker.sock")
	f.assertOutput(f.image, "ls; touch docker.sock", "")
	testutil.AssertEqual(t, "source", f.prepareSource(f.newHostPathRequest(2, "/docker.sock")), f.image+"/docker.sock")
}

func TestHostPath_HungMount(t *testing.T) {
	f := newFixture(t)
	hungfs.Mount(t, f.image+"/mnt/bucket")
	testutil.RunShell(f, f.image, "ln -s mnt/../mnt/bucket link")
	m := f.startWatch(f.newHostPathRequest(1, "/mnt"))
	f.prepareMounts(f.newHostPathRequest(1, "/mnt", pod.Mount{ReadOnly: true}))

	req := f.newHostPathRequest(2, "", pod.Mount{SubPath: "link/secret-tenant"})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var messages string
	req.ReportProgress = func(message string) {
		messages += message
		cancel()
	}
	if _, err := f.newManager().PrepareMounts(ctx, req); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected context.Canceled", err)
	}
	testutil.AssertContains(t, messages, f.image+"/mnt/bucket", "does not respond")
	testutil.AssertEqual(t, "subPath in the message", strings.Contains(messages, "secret-tenant"), false)
	testutil.AssertEqual(t, "resolved path", ResolveHostPath(f.image+"/link/dir"), f.image+"/mnt/bucket/dir")
	f.releaseRun(req)
	testutil.WaitUntil(f, waitTimeout, func() error {
		if warnings := m.ListWarnings(pod.RunID{Pod: "web.v2", RunNumber: 1}); !strings.Contains(fmt.Sprint(warnings), "/mnt/bucket") {
			return fmt.Errorf("unexpected warnings %q", warnings)
		}
		return nil
	})
}

func TestRelease_HungMountBelowSubPath(t *testing.T) {
	f := newFixture(t)
	hungfs.Mount(t, f.image+"/sub/bucket")
	req := f.newHostPathRequest(1, "", pod.Mount{SubPath: "sub"})
	f.prepareMounts(req)
	f.releaseRun(req)
	f.assertOutput("/", "grep -c "+f.image+"/sub/bucket /proc/self/mountinfo", "1")
}

func TestReadOnly_RecursiveOrRefused(t *testing.T) {
	f := newFixture(t)
	testutil.RunShell(f, f.image, "mkdir -p plain tree/rw tree/ro; touch file; mount -t tmpfs t tree/rw; mount -t tmpfs -o ro t tree/ro")
	t.Cleanup(func() { testutil.RunShell(f, f.image, "umount tree/rw tree/ro") })
	readOnly := pod.Mount{ReadOnly: true}
	for name, expected := range map[string]bool{"/plain": true, "/tree": true, "/file": false} {
		testutil.AssertEqual(t, name, f.prepareMounts(f.newHostPathRequest(1, name, readOnly))[0].RecursiveReadOnly, expected)
	}
	following := f.newHostPathRequest(2, "/tree", pod.Mount{ReadOnly: true, HostToContainerPropagation: true})
	f.prepareMounts(following)
	f.assertWarnings(following, "mounts below it later")

	oldRuntime := f.newHostPathRequest(3, "/tree", readOnly)
	oldRuntime.OCIRuntime = f.image + "/runc"
	testutil.RequireNoError(f, os.WriteFile(oldRuntime.OCIRuntime, []byte("#!/bin/sh\necho runc version 1.0.3\n"), 0o700))
	f.assertError(oldRuntime, true, "tree/rw")

	f.lacksMountSetattr = true
	f.assertError(f.newHostPathRequest(4, "/tree", readOnly), true, "tree/rw")
	f.assertError(f.newHostPathRequest(5, "", pod.Mount{ReadOnly: true, SubPath: "tree"}), true, "Linux 5.12")
	for _, name := range []string{"/plain", "/tree/rw"} {
		testutil.AssertEqual(t, name, f.prepareMounts(f.newHostPathRequest(6, name, readOnly))[0].RecursiveReadOnly, false)
	}
}

func TestParseRecursiveReadOnlySupport(t *testing.T) {
	for output, expected := range map[string][2]bool{
		"runc version 1.1.5+ds1\ncommit: x": {true, true}, "runc version 1.0.0-rc93": {false, true}, "runc version 2.0.0": {true, true},
		"crun version 1.14": {true, true}, "crun version 1.3": {false, true}, "crun version 0.17": {false, true},
		"crun version UNKNOWN": {}, "youki version 0.5.0": {}, "": {},
	} {
		isSupported, isKnown := parseRecursiveReadOnlySupport(output)
		testutil.AssertEqual(t, output, [2]bool{isSupported, isKnown}, expected)
	}
}

func TestEmptyDir_BoundedByPodMemory(t *testing.T) {
	f := newFixture(t)
	for sizeLimitMiB, expectedMiB := range map[int64]int64{0: 8, 4: 4, 16: 8} {
		req := f.newRequest(int(sizeLimitMiB)+1, pod.Volume{EmptyDir: &pod.EmptyDir{Memory: true, SizeLimit: sizeLimitMiB << 20}})
		req.Spec.Containers[0].Resources.MemoryLimit = 8 << 20
		var stat unix.Statfs_t
		testutil.RequireNoError(f, unix.Statfs(f.prepareSource(req), &stat))
		testutil.AssertEqual(t, "size", int64(stat.Blocks)*stat.Bsize, expectedMiB<<20)
	}
}

func TestEmptyDir_SizedSurvivesUnmount(t *testing.T) {
	f := newFixture(t)
	req := f.newRequest(1, pod.Volume{EmptyDir: &pod.EmptyDir{SizeLimit: 4 << 20}})
	testutil.RunShell(f, "/", "echo kept >$1/f; umount $(dirname $1)", f.prepareSource(req))
	f.assertOutput(f.prepareSource(req), "cat f", "kept")
}
