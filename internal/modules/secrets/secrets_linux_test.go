package secrets_test

import (
	"os"
	"testing"

	"berth/internal/manager"
	"berth/internal/modules/secrets"
	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/internal/resource/secret"
	"berth/internal/state/layout"
	"berth/test/testutil"
	"berth/test/testutil/fakesecrets"
	"berth/test/testutil/resourcetest"
)

type fixture struct {
	*secrets.Module
	t        *testing.T
	paths    layout.Layout
	server   *fakesecrets.Server
	revision lifecycle.Revision
}

// newFixture returns a module whose run directory is on tmpfs, and a revision whose secret has the value "first-value".
func newFixture(t *testing.T) *fixture {
	runDir, err := os.MkdirTemp("/dev/shm", "berth-secrets-test")
	testutil.RequireNoError(t, err)
	t.Cleanup(func() { testutil.RequireNoError(t, os.RemoveAll(runDir)) })
	f := &fixture{t: t, paths: layout.Layout{RunDir: runDir}, server: new(fakesecrets.Server)}
	f.revision.Spec = pod.Spec{
		Containers:  []pod.Container{{Name: "app", Env: []pod.EnvVar{resourcetest.NewSecretVariable()}}},
		PullSecrets: []pod.SecretRef{{Name: "missing"}}, // Provisioning must not fetch pull secrets.
	}
	testutil.RequireNoError(t, f.server.AddVersion(resourcetest.SecretName, "first-value"))
	f.restartModule()
	return f
}

func (f *fixture) restartModule() {
	f.Module = secrets.New(manager.New(manager.Options{}), f.paths, resourcetest.NewSecretResolver(f.server))
}

func (f *fixture) provisionRun(runNumber int, isRecovery bool) (*launcher.Run, error) {
	run := &launcher.Run{ID: pod.RunID{Pod: "web", RunNumber: runNumber}, Revision: &f.revision, IsRecovery: isRecovery}
	testutil.RequireNoError(f.t, os.MkdirAll(launcher.GetBundleDir(f.paths, run.ID), 0o700))
	return run, f.ProvisionRun(f.t.Context(), run)
}

func getPassword(set *secret.Set) string {
	ref := resourcetest.NewSecretVariable().Secret
	return set.Lookup(*ref)[ref.Key]
}

func TestAppliesTo_IgnoresPullSecrets(t *testing.T) {
	f := newFixture(t)
	testutil.AssertEqual(t, "with a variable", f.AppliesTo(&f.revision), true)
	f.revision.Spec.Containers = nil
	testutil.AssertEqual(t, "with only pull secrets", f.AppliesTo(&f.revision), false)
}

func TestGetRunSecrets_SurvivesAgentUntilRelease(t *testing.T) {
	f := newFixture(t)
	run := testutil.MustGet(f.provisionRun(1, false))
	testutil.AssertEqual(t, "stored value", getPassword(testutil.MustGet(secret.LoadSet(run.SecretsFile))), "first-value")
	f.restartModule()
	testutil.AssertEqual(t, "value after a restart", getPassword(f.GetRunSecrets(run.ID)), "first-value")
	testutil.RequireNoError(t, f.ReleaseRun(run.ID), f.ReleaseRun(run.ID))
	testutil.AssertEqual(t, "secrets after the release", f.GetRunSecrets(run.ID), nil)
}

func TestProvisionRun_RollbackCache(t *testing.T) {
	for name, test := range map[string]struct {
		hasBeenReady, isRecovery bool
		afterCaching             func(*fixture) error
		expected                 string
	}{
		"recovery":    {hasBeenReady: true, isRecovery: true, expected: "first-value"},
		"restart":     {hasBeenReady: true, expected: "second-value"},
		"never ready": {isRecovery: true, expected: "second-value"},
		"fallback": {hasBeenReady: true, isRecovery: true, expected: "first-value", afterCaching: func(f *fixture) error {
			return f.CacheRollbackSecrets(&lifecycle.Record{Name: "web", Fallbacks: []lifecycle.Revision{f.revision}})
		}},
		"revision dropped": {hasBeenReady: true, isRecovery: true, expected: "second-value", afterCaching: func(f *fixture) error {
			return f.CacheRollbackSecrets(&lifecycle.Record{Name: "web"})
		}},
		"pod finalized": {hasBeenReady: true, isRecovery: true, expected: "second-value", afterCaching: func(f *fixture) error {
			return f.FinalizePod(f.t.Context(), "web", nil, nil)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			first := testutil.MustGet(f.provisionRun(1, false))
			current := &lifecycle.Instance{Revision: f.revision, RunNumber: 1, HasBeenReady: test.hasBeenReady}
			testutil.RequireNoError(t, f.CacheRollbackSecrets(&lifecycle.Record{Name: "web", Current: current}), f.ReleaseRun(first.ID),
				f.server.AddVersion(resourcetest.SecretName, "second-value"))
			if test.afterCaching != nil {
				testutil.RequireNoError(t, test.afterCaching(f))
			}
			testutil.AssertEqual(t, "value", getPassword(testutil.MustGet(f.provisionRun(2, test.isRecovery)).Secrets), test.expected)
		})
	}
}

func TestFetch_FailureHasReason(t *testing.T) {
	f := newFixture(t)
	f.server.SetFault(fakesecrets.FaultMissingRole)
	_, provisionErr := f.provisionRun(1, false)
	_, pullErr := f.FetchPullSecrets(t.Context(), f.revision.Spec.PullSecrets)
	for _, err := range []error{provisionErr, pullErr} {
		testutil.AssertEqual(t, "reason", pod.ReasonOf(err), pod.ReasonSecretUnavailable)
		testutil.AssertEqual(t, "permanent", errdefs.IsPermanent(err), false)
	}
}

func TestGetRunSecrets_CachesAbsence(t *testing.T) {
	f := newFixture(t)
	observer := f.Module
	id := pod.RunID{Pod: "web", RunNumber: 1}
	testutil.AssertEqual(t, "secrets of a run without a file", observer.GetRunSecrets(id), nil)
	f.restartModule()
	testutil.MustGet(f.provisionRun(1, false))
	testutil.AssertEqual(t, "secrets after another module wrote the file", observer.GetRunSecrets(id), nil)
	f.Module = observer
	testutil.MustGet(f.provisionRun(1, false))
	testutil.AssertEqual(t, "password after provisioning", getPassword(observer.GetRunSecrets(id)), "first-value")
}
