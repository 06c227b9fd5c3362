package podcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"berth/internal/api/control"
	"berth/internal/cli/cmdutil"
	"berth/internal/pod"
)

// The errors that end a watch or a group of waits early.
var (
	errFound          = errors.New("the pod or application exists")
	errPodFailed      = errors.New("a pod has a non-zero exit code")
	errMembersChanged = errors.New("the application's pods have changed")
)

// waitForCompletion blocks until the pod name has completed, or until every pod of the application name has succeeded or one has
// failed. It returns the exit code, and the pods whose logs and status must be delivered.
func waitForCompletion(ctx context.Context, client control.Client, name pod.Name) (exitCode int, names []pod.Name, err error) {
	hasSucceeded := false
	for {
		subject, err := waitForSubject(ctx, client, name)
		if err != nil {
			return 0, nil, err
		}
		// The pods of a new application appear one by one, so the list is checked again after they have succeeded.
		if hasSucceeded && slices.Equal(names, listCompletingPods(subject)) {
			return 0, names, nil
		}
		names = listCompletingPods(subject)
		if len(names) == 0 {
			return 0, nil, fmt.Errorf("application %s has only CronJobs, so it never completes", subject.Name)
		}
		exitCode, err = waitWhileUnchanged(ctx, client, name, names)
		hasSucceeded = err == nil && exitCode == 0
		if !errors.Is(err, errMembersChanged) && (!hasSucceeded || !subject.IsApplication) {
			return exitCode, names, err
		}
	}
}

// waitForSubject blocks until a pod or an application has the given name.
func waitForSubject(ctx context.Context, client control.Client, name pod.Name) (found cmdutil.Subject, err error) {
	err = watchSubject(ctx, client, name, func(subject cmdutil.Subject) error {
		found = subject
		return errFound
	})
	if errors.Is(err, errFound) {
		return found, nil
	}
	return found, err
}

// watchSubject calls onSubject for each status document that has name, until it returns an error.
func watchSubject(ctx context.Context, client control.Client, name pod.Name, onSubject func(cmdutil.Subject) error) error {
	return control.RetryWhileUnavailable(ctx, func() error {
		return client.Watch(ctx, func(report pod.Report) error {
			if subject := cmdutil.ResolveSubject(report.Pods, name); len(subject.Pods) > 0 {
				return onSubject(subject)
			}
			return nil
		})
	})
}

// listCompletingPods omits the CronJobs of an application, whose schedule has no end.
func listCompletingPods(subject cmdutil.Subject) []pod.Name {
	var names []pod.Name
	for _, status := range subject.Pods {
		if !subject.IsApplication || status.Schedule == nil {
			names = append(names, status.Name)
		}
	}
	slices.Sort(names)
	return names
}

// waitWhileUnchanged calls waitForPods. It returns errMembersChanged as soon as names are no longer the pods of subjectName.
func waitWhileUnchanged(ctx context.Context, client control.Client, subjectName pod.Name, names []pod.Name) (int, error) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watcher.Go(func() {
		err := watchSubject(ctx, client, subjectName, func(subject cmdutil.Subject) error {
			if !slices.Equal(names, listCompletingPods(subject)) {
				return errMembersChanged
			}
			return nil
		})
		if errors.Is(err, errMembersChanged) {
			cancel(err)
		}
	})
	exitCode, err := waitForPods(ctx, client, names)
	if err != nil && errors.Is(context.Cause(ctx), errMembersChanged) {
		return 0, errMembersChanged
	}
	return exitCode, err
}

// waitForPods returns 0 when all of names have succeeded, and otherwise the exit code of the first one that fails.
func waitForPods(ctx context.Context, client control.Client, names []pod.Name) (int, error) {
	exitCodes := make(chan int, len(names))
	waits, ctx := errgroup.WithContext(ctx)
	for _, name := range names {
		waits.Go(func() error {
			return control.RetryWhileUnavailable(ctx, func() error {
				exitCode, err := client.Wait(ctx, name)
				if err != nil || exitCode == 0 {
					return err
				}
				exitCodes <- exitCode
				return errPodFailed
			})
		})
	}
	if err := waits.Wait(); !errors.Is(err, errPodFailed) {
		return 0, err
	}
	return <-exitCodes, nil
}

func flushPods(ctx context.Context, client control.Client, names []pod.Name) error {
	var flushes errgroup.Group
	for _, name := range names {
		flushes.Go(func() error {
			return control.RetryWhileUnavailable(ctx, func() error { return client.Flush(ctx, name) })
		})
	}
	return flushes.Wait()
}
