package launcher_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/reconciler/launcher"
	"berth/test/testutil"
	"berth/test/testutil/resourcetest"
)

func TestPhases_Order(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	ctx, revision := t.Context(), &lifecycle.Revision{}
	first := f.addStep("first")
	inapplicable := f.addStep("inapplicable")
	inapplicable.inapplicable = true
	f.addStep("last")

	_, err := f.prepareRevision(pod.Spec{})
	testutil.RequireNoError(t, err)
	f.expectCalls("first.BeforeFetch", "last.BeforeFetch", "first.FetchContents", "last.FetchContents",
		"first.PrepareRevision", "last.PrepareRevision")

	volumes := []pod.Volume{{HostPath: &pod.HostPath{Path: "/mnt/data"}}, {NamedVolume: "cache"}}
	testutil.RequireNoError(t, f.provisionRun(pod.Spec{Compat: pod.CompatOptions{WaitForBoot: true}, Volumes: volumes}))
	f.expectCalls("first.FetchContents", "last.FetchContents", "boot.Wait /mnt/data", "first.ProvisionRun", "last.ProvisionRun",
		"last.BuildTasks", "first.BuildTasks", "supervisor.WaitUntilConnected", "first.ValidateRun", "last.ValidateRun", "supervisor.CreateRun")

	testutil.RequireNoError(t, f.launcher.StartRun(ctx, f.runID, revision), f.launcher.RunPostLaunchSteps(ctx, "web", revision))
	f.expectCalls("first.ActivateRun", "last.ActivateRun", "supervisor.StartRun", "first.AfterLaunch", "last.AfterLaunch")
	testutil.AssertDeepEqual(t, f.launcher.InspectRun(revision, &lifecycle.RunState{}), []string{"first", "last"})

	// Cleanup includes the steps that do not apply, but does not count their successful calls.
	testutil.RequireNoError(t, f.launcher.ReleaseRun(ctx, f.runID), f.launcher.FinalizePod(ctx, "web", revision, f))
	f.expectCalls("supervisor.WaitUntilConnected", "supervisor.RemoveRun", "first.ReleaseRun", "inapplicable.ReleaseRun", "last.ReleaseRun",
		"last.FinalizePod", "inapplicable.FinalizePod", "first.FinalizePod")
	testutil.AssertEqual(t, "tracked calls of an applicable step", len(first.trackedResults), 11)
	testutil.AssertEqual(t, "tracked calls of an inapplicable step", len(inapplicable.trackedResults), 0)
}

func TestStartRun_FailedActivation(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	f.addStep("first")
	f.addStep("last")
	failure := errors.New("mount failed")
	f.failCall("first.ActivateRun", failure)
	expectErrorIs(t, f.launcher.StartRun(t.Context(), f.runID, &lifecycle.Revision{}), failure)
	f.expectCalls("first.ActivateRun")
}

func TestFinalizePod_TracksInapplicableStep(t *testing.T) {
	f := newFixture(t, launcher.HostCommands{})
	step := f.addStep("step")
	step.inapplicable = true
	testutil.RequireNoError(t, f.launcher.FinalizePod(t.Context(), "web", nil, f))
	testutil.AssertEqual(t, "tracked calls without a revision", len(step.trackedResults), 1)

	failure := errors.New("device busy")
	f.failCall("step.FinalizePod", failure)
	expectErrorIs(t, f.launcher.FinalizePod(t.Context(), "web", &lifecycle.Revision{}, f), failure)
	expectErrorIs(t, step.trackedResults[1], failure)
	f.expectCalls("step.FinalizePod", "step.FinalizePod")
}

func TestFinalizePod_StopsWhenCanceled(t *testing.T) {
	for name, stepErr := range map[string]error{"step succeeds": nil, "step fails": errors.New("signal: killed")} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, launcher.HostCommands{})
			f.addStep("first")
			last := f.addStep("last")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			f.callbacks["last.FinalizePod"] = func() error {
				cancel()
				return stepErr
			}
			expectErrorIs(t, f.launcher.FinalizePod(ctx, "web", &lifecycle.Revision{}, f), context.Canceled)
			f.expectCalls("last.FinalizePod")
			if stepErr != nil {
				expectErrorIs(t, last.trackedResults[0], context.Canceled)
			}
		})
	}
}

func TestProvisionRun_RedactsBeforeTracking(t *testing.T) {
	for _, call := range []string{"step.ProvisionRun", "step.BuildTasks", "step.ValidateRun", "supervisor.CreateRun"} {
		t.Run(call, func(t *testing.T) {
			f := newFixture(t, launcher.HostCommands{})
			step := f.addStep("step")
			step.onProvision = func(run *launcher.Run) { run.Secrets = resourcetest.NewSecretSet(t, secretValue) }
			f.failCall(call, errors.New("invalid value "+secretValue))
			expected := "invalid value " + resourcetest.Redacted
			testutil.AssertEqual(t, "error", fmt.Sprint(f.provisionRun(pod.Spec{})), expected)
			if tracked := errors.Join(step.trackedResults...); call != "supervisor.CreateRun" {
				testutil.AssertEqual(t, "tracked error", fmt.Sprint(tracked), expected)
			}
		})
	}
}

func TestRedactError(t *testing.T) {
	secrets := resourcetest.NewSecretSet(t, secretValue)
	testutil.RequireNoError(t, launcher.RedactError(nil, secrets))
	withoutSecret := errors.New("timeout")
	expectErrorIs(t, launcher.RedactError(withoutSecret, secrets), withoutSecret)

	leaking := errors.New("invalid value " + secretValue)
	expectErrorIs(t, launcher.RedactError(leaking, nil), leaking)
	testutil.AssertEqual(t, "transient error is permanent", errdefs.IsPermanent(launcher.RedactError(leaking, secrets)), false)
	redacted := launcher.RedactError(pod.WithReason(errdefs.Permanent(leaking), pod.ReasonVolumeFailed), secrets)
	testutil.AssertEqual(t, "wraps the original", errors.Is(redacted, leaking), false)
	testutil.AssertEqual(t, "permanent", errdefs.IsPermanent(redacted), true)
	testutil.AssertEqual(t, "reason", pod.ReasonOf(redacted), pod.ReasonVolumeFailed)
}
