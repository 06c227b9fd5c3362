package launcher_test

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"berth/internal/platform/account"
	"berth/internal/platform/errdefs"
	"berth/internal/platform/process"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

func newRunWithSecret(t *testing.T) *launcher.Run {
	return &launcher.Run{Revision: &lifecycle.Revision{}, Secrets: resourcetest.NewSecretSet(t, secretValue)}
}

func TestResolveContainer_Expansion(t *testing.T) {
	run := newRunWithSecret(t)
	run.Network.Address = netip.MustParseAddr("10.0.0.2")
	run.DefaultEnv = []pod.EnvVar{{Name: "ZONE", Value: "from-hook"}, {Name: "MODE", Value: "from-hook"}}
	container := &pod.Container{
		ExpandVariables: true, Args: []string{"$(ZONE)", "$(IP)"},
		Env: []pod.EnvVar{{Name: "MODE", Value: "from-manifest"}, {Name: "IP", FieldRef: pod.FieldPodIP}, resourcetest.NewSecretVariable()},
	}
	resolved, err := run.ResolveContainer(container)
	testutil.RequireNoError(t, err)
	testutil.AssertDeepEqual(t, resolved.Env, []string{"ZONE=from-hook", "MODE=from-manifest", "IP=10.0.0.2", "PASSWORD=" + secretValue})
	testutil.AssertDeepEqual(t, resolved.Args, []string{"from-hook", "10.0.0.2"})
	testutil.AssertEqual(t, "variable count of the spec", len(container.Env), 3)
}

func TestResolveContainer_Errors(t *testing.T) {
	run := newRunWithSecret(t)
	_, err := run.ResolveContainer(&pod.Container{Env: []pod.EnvVar{{Name: "TOKEN", Value: "binary\x00value"}}})
	testutil.AssertContains(t, fmt.Sprint(err), "TOKEN", "NUL")
	testutil.AssertEqual(t, "a NUL byte is permanent", errdefs.IsPermanent(err), false)

	_, err = run.ResolveContainer(&pod.Container{
		ExpandVariables: true, Env: []pod.EnvVar{{Name: "A", Value: strings.Repeat("x", pod.MaxExpansionBytes)}}, Args: []string{"$(A)$(A)"},
	})
	testutil.AssertEqual(t, "exceeding the expansion limit is permanent", errdefs.IsPermanent(err), true)
}

func TestArgumentContainsSecret(t *testing.T) {
	run := newRunWithSecret(t)
	container := &pod.Container{
		ExpandVariables: true, Env: []pod.EnvVar{resourcetest.NewSecretVariable()},
		Command: []string{"/expanded/$(PASSWORD)", "/literal/" + secretValue}, Args: []string{"plain"},
	}
	for argument, expected := range map[string]bool{"/expanded/" + secretValue: true, "/literal/" + secretValue: false, "plain": false} {
		testutil.AssertEqual(t, argument, run.ArgumentContainsSecret(container, argument), expected)
	}
}

func TestGetDownwardAPIValues_UIDIdentifiesRun(t *testing.T) {
	run := &launcher.Run{ID: pod.RunID{Pod: "web", RunNumber: 1}, Revision: &lifecycle.Revision{IntentHash: "intent"}, NodeName: "node"}
	uid := run.GetDownwardAPIValues()[pod.FieldPodUID]
	testutil.AssertEqual(t, "length", len(uid), 36)
	testutil.AssertEqual(t, "UID of the same run", run.GetDownwardAPIValues()[pod.FieldPodUID], uid)
	run.ID.RunNumber++
	testutil.AssertEqual(t, "the next run has the same UID", run.GetDownwardAPIValues()[pod.FieldPodUID] == uid, false)
}

func TestForEachContainer_SkipsBuiltAndUnselected(t *testing.T) {
	run := &launcher.Run{Containers: []*launcher.Container{
		{Spec: &pod.Container{Name: "built"}, HasTasks: true}, {Spec: &pod.Container{Name: "artifact", Artifact: &pod.Artifact{}}},
		{Spec: &pod.Container{Name: "app"}},
	}}
	err := run.ForEachContainer(launcher.HasImage, func(*launcher.Container) error { return errors.New("failed") })
	testutil.AssertEqual(t, "error", fmt.Sprint(err), "container app: failed")
}

// Only root can switch users. Any other user gets no account for all of these settings.
func TestResolveHostAccount(t *testing.T) {
	for name, test := range map[string]struct {
		security pod.Security
		// expected is nil if the settings are rejected.
		expected *account.Account
	}{
		"default": {pod.Security{}, &account.Account{Groups: []uint32{0}, HomeDir: "/root"}},
		"GID follows UID": {
			pod.Security{UID: new(uint32(7)), RunAsNonRoot: true},
			&account.Account{UID: 7, GID: 7, Groups: []uint32{7}, HomeDir: "/"},
		},
		"non-root as root": {pod.Security{RunAsNonRoot: true}, nil},
		"groups": {
			pod.Security{UID: new(uint32(7)), GID: new(uint32(8)), Groups: []uint32{9, 8, 2}},
			&account.Account{UID: 7, GID: 8, Groups: []uint32{2, 8, 9}, HomeDir: "/"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			user, err := launcher.ResolveHostAccount(t.Context(), test.security)
			switch {
			case !account.CanSwitchUser():
				testutil.RequireNoError(t, err)
				testutil.AssertEqual(t, "credentials", launcher.ConvertAccount(user), nil)
			case test.expected == nil:
				testutil.AssertEqual(t, "permanent error", errdefs.IsPermanent(err), true)
			default:
				testutil.RequireNoError(t, err)
				testutil.AssertDeepEqual(t, user, test.expected)
				testutil.AssertDeepEqual(t, launcher.ConvertAccount(user), &process.User{UID: user.UID, GID: user.GID, Groups: user.Groups})
			}
		})
	}
}
