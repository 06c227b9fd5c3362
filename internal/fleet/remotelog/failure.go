package remotelog

import (
	"context"
	"errors"
	"slices"
	"time"

	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

const (
	// IngestionTimeout is how long ReadFailedRun waits for the entries of a failure to become visible.
	IngestionTimeout  = 30 * time.Second
	ingestionInterval = 1500 * time.Millisecond
	failureLineCount  = 20
	// The event of a launch is searched among this many events, of at most this age.
	launchSearchCount = 200
	launchSearchAge   = 24 * time.Hour
	// maxLaunchDelay is how long a run's first output may precede the event of its launch.
	maxLaunchDelay = time.Minute
	// clockTolerance is how far the VM's clock may be behind this machine's without delaying the result by IngestionTimeout.
	clockTolerance = time.Second
)

// The errors of ReadFailedRun for a failure that has no output to read.
var (
	ErrNotLaunched = errors.New("the revision was not launched")
	ErrNotIngested = errors.New("no event of this failure has reached Cloud Logging")
)

// Failure describes an operation that failed on one VM.
type Failure struct {
	Instance Instance
	// Name is that of a pod or an application.
	Name pod.Name
	// Revision is the hash of the manifest that failed. It is empty if that is unknown, as for a restart.
	Revision pod.Hash
	// StartedAt is when the operation began.
	StartedAt time.Time
	// TimedOut is set if the VM has not reported a result, so that there is no event to wait for.
	TimedOut bool
}

// FailedRun is the end of the output of a run that failed.
type FailedRun struct {
	pod.RunID
	Lines []Entry
}

// ReadFailedRun returns the last lines of the run that caused failure. The agent exports output in order with its events, so it
// first waits until the event of the failure is visible, and then until the lines stop changing.
func (r *Reader) ReadFailedRun(ctx context.Context, failure Failure) (FailedRun, error) {
	deadline := time.Now().Add(IngestionTimeout)
	query, err := r.waitForFailedRun(ctx, failure, deadline)
	if err != nil {
		return FailedRun{}, err
	}
	run := FailedRun{Pod: query.Pod, RunNumber: query.RunNumber}
	for isFirstRead := true; ; isFirstRead = false {
		lines, err := r.listNewest(ctx, query, failureLineCount)
		if err != nil && len(run.Lines) > 0 {
			return run, nil //nolint:nilerr // The lines of the previous read are better than none.
		}
		isStable := !isFirstRead && slices.EqualFunc(lines, run.Lines, func(a, b Entry) bool { return a.getKey() == b.getKey() })
		run.Lines = lines
		// After a timeout the run may still be writing.
		if err != nil || isStable || failure.TimedOut || time.Now().After(deadline) || !syncutil.Sleep(ctx, ingestionInterval) {
			return run, err
		}
	}
}

// waitForFailedRun returns the query for the output of the run that caused failure.
func (r *Reader) waitForFailedRun(ctx context.Context, failure Failure, deadline time.Time) (Query, error) {
	eventQuery := Query{
		ReadsEvents: true, Instances: []Instance{failure.Instance}, Pod: failure.Name, Application: failure.Name,
		EventKinds: []pod.EventKind{pod.EventLaunched, pod.EventRejected, pod.EventRolledBack, pod.EventFailed, pod.EventRemoved},
		Since:      failure.StartedAt.Add(-launchSearchAge),
	}
	for {
		events, err := r.listNewest(ctx, eventQuery, launchSearchCount)
		if err != nil {
			return Query{}, err
		}
		slices.Reverse(events)
		index := slices.IndexFunc(events, failure.matchesResult)
		switch {
		case index >= 0 && events[index].Event.Kind == pod.EventRejected:
			return Query{}, ErrNotLaunched
		case index >= 0:
			return buildRunQuery(events[index:], events[index].Pod, events[index].Event.RevisionHash)
		case failure.TimedOut:
			return buildRunQuery(events, "", failure.Revision)
		case time.Now().After(deadline):
			if query, err := buildRunQuery(events, "", failure.Revision); err == nil && failure.Revision != "" {
				return query, nil
			}
			return Query{}, ErrNotIngested
		case !syncutil.Sleep(ctx, ingestionInterval):
			return Query{}, ctx.Err()
		}
	}
}

// matchesResult reports whether entry is the event with which the operation failed.
func (f Failure) matchesResult(entry Entry) bool {
	return entry.Event.Kind.IsWarning() && (f.Revision == "" || entry.Event.RevisionHash == f.Revision) &&
		entry.Time.After(f.StartedAt.Add(-clockTolerance))
}

// buildRunQuery returns the query for the output of the newest launch in events, which are sorted newest first. name and revision
// restrict the launch unless they are empty.
func buildRunQuery(events []Entry, name pod.Name, revision pod.Hash) (Query, error) {
	index := slices.IndexFunc(events, func(entry Entry) bool {
		return entry.Event.RunNumber != 0 && (name == "" || entry.Pod == name) && (revision == "" || entry.Event.RevisionHash == revision)
	})
	if index < 0 {
		return Query{}, ErrNotLaunched
	}
	launch := events[index]
	query := Query{
		Instances: []Instance{launch.Instance}, Pod: launch.Pod, RunNumber: launch.Event.RunNumber, Since: launch.Time.Add(-maxLaunchDelay),
	}
	// A removed pod of the same name may have had the same run number.
	for _, earlier := range events[index:] {
		if earlier.Pod == launch.Pod && earlier.Event.Kind == pod.EventRemoved && earlier.Time.After(query.Since) {
			query.Since = earlier.Time
		}
	}
	return query, nil
}
