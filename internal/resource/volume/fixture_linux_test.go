package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/loopdev"
)

func TestMain(m *testing.M) {
	testutil.EnterSandbox()
	// Use a private /dev and /mnt, with shared mount propagation as under systemd.
	const private = "mount -t tmpfs mnt /mnt; " + loopdev.PrivateDevScript + `
		mount --make-rshared /`
	if out, err := exec.Command("sh", "-ec", private).CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "%v: %s", err, out)
		os.Exit(1)
	}
	unix.Umask(0o077)
	os.Exit(m.Run())
}

// fixture simulates one VM. Each call uses a new Manager, which simulates an agent restart between calls.
type fixture struct {
	*testing.T
	dir      string
	attached []AttachedDisk
	// externalVolumes maps volume names to the directories that FindExternalVolume returns.
	externalVolumes map[string]string
	// image is the root filesystem of every container. rootfsCallCount counts the calls of WithRootfs.
	image           string
	rootfsCallCount int
	// aliveRuns has the run numbers for which IsRunAlive returns true.
	aliveRuns         map[int]bool
	lacksMountSetattr bool
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, dir: t.TempDir(), image: t.TempDir(), aliveRuns: map[int]bool{}}
	t.Cleanup(func() {
		clear(f.aliveRuns)
		runs, err := f.newManager().ListRuns()
		for _, run := range runs {
			err = errors.Join(err, f.newManager().Release(run))
		}
		runs, _ = f.newManager().ListRuns()
		left, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(f.dir))
		if err != nil || len(runs)+len(left) > 0 {
			t.Errorf("runs %v and %d mounts remain after Release: %v", runs, len(left), err)
		}
	})
	return f
}

func (f *fixture) newManager() *Manager {
	return New(Options{
		StateDir:           filepath.Join(f.dir, "state"),
		RunDir:             filepath.Join(f.dir, "run"),
		ListDisks:          func(context.Context) ([]AttachedDisk, error) { return f.attached, nil },
		FindExternalVolume: func(name string) (string, error) { return f.externalVolumes[name], nil },
		IsRunAlive:         func(run pod.RunID) bool { return f.aliveRuns[run.RunNumber] },
		IsPodDeclared:      func(name pod.Name) bool { return name == "declared" },
		lacksMountSetattr:  f.lacksMountSetattr,
	})
}

// newRequest returns a request for a pod with one container and one volume. The default for mounts is one mount at /v.
func (f *fixture) newRequest(runNumber int, volume pod.Volume, mounts ...pod.Mount) MountRequest {
	volume.Name = "v"
	if mounts == nil {
		mounts = []pod.Mount{{}}
	}
	for i := range mounts {
		mounts[i].Volume = "v"
		if mounts[i].Path == "" {
			mounts[i].Path = "/v"
		}
	}
	return MountRequest{
		Run:              pod.RunID{Pod: "web.v2", RunNumber: runNumber},
		Spec:             &pod.Spec{Volumes: []pod.Volume{volume}, Containers: []pod.Container{{Name: "app", Mounts: mounts}}},
		Container:        "app",
		Mounts:           mounts,
		OCIRuntime:       testutil.MustGet(exec.LookPath("runc")),
		ListImageVolumes: func(*pod.Container) []string { return nil },
		WithRootfs: func(use func(string) error) error {
			f.rootfsCallCount++
			return use(f.image)
		},
	}
}

func (f *fixture) prepareMounts(req MountRequest) []BindMount {
	f.Helper()
	binds, err := f.newManager().PrepareMounts(f.Context(), req)
	testutil.RequireNoError(f, err)
	return binds
}

func (f *fixture) prepareSource(req MountRequest) string {
	f.Helper()
	return f.prepareMounts(req)[0].Source
}

func (f *fixture) assertError(req MountRequest, permanent bool, expected string) {
	f.Helper()
	_, err := f.newManager().PrepareMounts(f.Context(), req)
	if err == nil || !strings.Contains(err.Error(), expected) || errdefs.IsPermanent(err) != permanent {
		f.Errorf("got %v (permanent: %v), expected %q (permanent: %v)", err, errdefs.IsPermanent(err), expected, permanent)
	}
}

func (f *fixture) activateRun(req MountRequest) {
	f.Helper()
	testutil.RequireNoError(f, f.newManager().Activate(f.Context(), req.Run, req.Spec))
}

func (f *fixture) releaseRun(req MountRequest) {
	f.Helper()
	testutil.RequireNoError(f, f.newManager().Release(req.Run))
	testutil.RequireNoError(f, f.newManager().Release(req.Run))
}

func (f *fixture) assertOutput(dir, script, expected string) {
	f.Helper()
	if got := testutil.RunShell(f, dir, script); got != expected {
		f.Errorf("%s: got %q, expected %q", script, got, expected)
	}
}

// assertWarnings asserts that the run of req has one warning for each of expected, which contains that text.
func (f *fixture) assertWarnings(req MountRequest, expected ...string) {
	f.Helper()
	if got := f.newManager().ListWarnings(req.Run); !slices.EqualFunc(got, expected, strings.Contains) {
		f.Errorf("got the warnings %q, expected %q", got, expected)
	}
}
