package launcher

import (
	"context"
	"errors"
	"iter"
	"slices"

	"berth/internal/platform/errdefs"
	"berth/internal/pod"
	"berth/internal/pod/lifecycle"
	"berth/internal/resource/secret"
)

// Step is a module that owns one part of a pod's intent. It takes part in a phase by implementing one of the interfaces
// below, which are listed in the order of a run's life. Within a phase, steps are called in registration order unless the
// interface says otherwise, and the first error ends the phase. Every method must be idempotent.
type Step interface {
	// AppliesTo reports whether revision has work for the step. If not, the step is only called to clean up.
	AppliesTo(revision *lifecycle.Revision) bool
	// Track calls work and counts it in the step's metrics.
	Track(work func() error) error
}

// PrepareObserver is called around the fetch of a new revision.
type PrepareObserver interface {
	// BeforeFetch can fail the preparation before anything is downloaded.
	BeforeFetch(ctx context.Context, request *Request) error
	// OnFetchError is called with the error of a failed fetch, which it cannot change.
	OnFetchError(ctx context.Context, request *Request, err error)
}

// Fetcher makes a revision's images or artifacts available, and stores them in request.Contents. Fetchers run concurrently.
// They are called again for each run, when the revision has digests and the content is usually stored.
type Fetcher interface {
	FetchContents(ctx context.Context, request *Request) error
}

// RevisionPreparer completes a new revision after its contents have been fetched.
type RevisionPreparer interface {
	PrepareRevision(ctx context.Context, request *Request) error
}

// Provisioner creates one kind of resource for a run, and stores in run what later steps need.
type Provisioner interface {
	ProvisionRun(ctx context.Context, run *Run) error
}

// TaskBuilder sets the Tasks of the containers that it can run, or adjusts a container for another builder. Builders are
// called in reverse order, so a later, more specific step takes precedence.
type TaskBuilder interface {
	BuildTasks(ctx context.Context, run *Run) error
}

// RunValidator makes the last check before the supervisor creates a run, when nothing else is known to block it.
type RunValidator interface {
	ValidateRun(ctx context.Context, run *Run) error
}

// RunActivator does the work that must wait until the previous run has stopped. It delays the start, so it must be quick.
type RunActivator interface {
	ActivateRun(ctx context.Context, id pod.RunID, revision *lifecycle.Revision) error
}

// PostLauncher is called once after a run has started.
type PostLauncher interface {
	AfterLaunch(ctx context.Context, name pod.Name, revision *lifecycle.Revision) error
}

// RunInspector adds warnings about a run to the pod's status. It must not block.
type RunInspector interface {
	InspectRun(state *lifecycle.RunState) (warnings []string)
}

// RunReleaser frees the resources of a run whose processes have exited, also after a failed or interrupted ProvisionRun.
// Releasers are called in registration order, so ports are freed before an unmount that may hang.
type RunReleaser interface {
	ReleaseRun(id pod.RunID) error
}

// RunLister lists the runs that hold one of the step's resources, so that those of an earlier agent are found.
type RunLister interface {
	ListRuns() ([]pod.RunID, error)
}

// PodFinalizer deletes what a removed pod leaves behind, except persistent data. Finalizers are called in reverse order.
// lastRevision is nil if the pod never had one.
type PodFinalizer interface {
	FinalizePod(ctx context.Context, name pod.Name, lastRevision *lifecycle.Revision, progress Progress) error
}

// selectSteps yields the steps that implement T, each as a Step and as a T.
func selectSteps[T any](steps iter.Seq2[int, Step]) iter.Seq2[Step, T] {
	return func(yield func(Step, T) bool) {
		for _, step := range steps {
			if implementation, ok := step.(T); ok && !yield(step, implementation) {
				return
			}
		}
	}
}

// runPhase calls work for each of steps that implements T and applies to revision.
func runPhase[T any](ctx context.Context, steps iter.Seq2[int, Step], revision *lifecycle.Revision, work func(T) error) error {
	for step, implementation := range selectSteps[T](steps) {
		if !step.AppliesTo(revision) {
			continue
		}
		if err := trackStep(ctx, step, func() error { return work(implementation) }); err != nil {
			return err
		}
	}
	return nil
}

// runCleanupPhase calls work for each of steps that implements T, because an earlier revision may have used it. A call
// is counted only if the step applies to revision, or revision is nil.
func runCleanupPhase[T any](ctx context.Context, steps iter.Seq2[int, Step], revision *lifecycle.Revision, work func(T) error) error {
	for step, implementation := range selectSteps[T](steps) {
		var err error
		if revision == nil || step.AppliesTo(revision) {
			err = trackStep(ctx, step, func() error { return work(implementation) })
		} else if cleanupErr := work(implementation); cleanupErr != nil {
			err = trackStep(ctx, step, func() error { return cleanupErr })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// trackStep counts work in the metrics of step. An error after ctx is canceled is not a failure of the step.
func trackStep(ctx context.Context, step Step, work func() error) error {
	return step.Track(func() error {
		err := work()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	})
}

func (l *Launcher) iterateSteps() iter.Seq2[int, Step]         { return slices.All(l.steps) }
func (l *Launcher) iterateStepsBackward() iter.Seq2[int, Step] { return slices.Backward(l.steps) }

// RedactError returns err with every value of secrets removed from its text. If the text changes, the result does not
// wrap err, and keeps only its reason and whether it is permanent.
func RedactError(err error, secrets *secret.Set) error {
	if err == nil {
		return nil
	}
	text := secrets.Redact(err.Error())
	if text == err.Error() {
		return err
	}
	redacted := errors.New(text)
	if errdefs.IsPermanent(err) {
		redacted = errdefs.Permanent(redacted)
	}
	if reason := pod.ReasonOf(err); reason != "" {
		redacted = pod.WithReason(redacted, reason)
	}
	return redacted
}
