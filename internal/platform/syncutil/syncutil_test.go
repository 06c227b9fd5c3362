package syncutil_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/platform/syncutil"
	"berth/test/testutil"
)

func TestNotifier_CoalescesNotifications(t *testing.T) {
	notifier := syncutil.NewNotifier()
	testutil.AssertEqual(t, "initial notifications", len(notifier), 0)
	notifier.Notify()
	notifier.Notify()
	testutil.AssertEqual(t, "pending notifications", len(notifier), 1)
}

func TestWithGracePeriod_EndsAfterParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancelParent := context.WithTimeout(t.Context(), time.Second)
		defer cancelParent()
		ctx, cancel := syncutil.WithGracePeriod(parent, 5*time.Second)
		defer cancel()
		start := time.Now()
		testutil.AssertEqual(t, "Sleep result", syncutil.Sleep(ctx, time.Hour), false)
		testutil.AssertEqual(t, "elapsed time", time.Since(start), 6*time.Second)
	})
}
