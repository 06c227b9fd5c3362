package reconciler_test

import (
	"errors"
	"testing"
	"time"
)

func TestRemoval_SucceedsWhileRoutingFails(t *testing.T) {
	runTest(t, func(_ *testing.T, f *fixture) {
		f.deployPod("web", newSpec("v0"))
		f.calls.setInterceptor("RouteTraffic", failWith(errors.New("netlink failure")))
		f.deleteIntent("web")
		f.advanceTime(time.Minute)
		f.expectCallCount("StopRun web/1", 1)
	})
}
