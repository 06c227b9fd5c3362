package client

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/api/supervisorapi"
	"berth/internal/pod"
	"berth/internal/state/layout"
	"berth/test/testutil"
)

var testRunID = pod.RunID{Pod: "web", RunNumber: 1}

// fixture is a Client with one run, and a supervisor that answers every request except an exec.
type fixture struct {
	*testing.T
	client *Client
	// resumed holds the channel that the supervisor waits for before it handles a request.
	resumed      atomic.Pointer[chan struct{}]
	diskFault    atomic.Value
	changeCount  atomic.Int32
	requestCount atomic.Int32
	killCount    atomic.Int32
}

func runWithFixture(t *testing.T, test func(f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		f.stallSupervisor()()
		f.diskFault.Store("")
		f.client = New(layout.Layout{}, "boot", func(pod.Name) { f.changeCount.Add(1) })
		f.client.disk.describeFault = func() string { return f.diskFault.Load().(string) }
		f.client.killSupervisor = func() bool { return f.killCount.Add(1) > 0 }
		clientSocket, serverSocket := net.Pipe()
		firstMessage := supervisorapi.Message{Runs: []supervisorapi.RunStatus{{RunID: testRunID}}}
		f.client.setConnected(newConnection(clientSocket, f.client.notifyAllPods, f.client.replaceSupervisor), firstMessage)
		f.changeCount.Store(0)
		go f.serveRequests(serverSocket)
		go f.client.MaintainConnection(t.Context()) //nolint:errcheck // returns nil when the test ends
		test(f)
	})
}

func (f *fixture) serveRequests(socket net.Conn) {
	decoder := json.NewDecoder(socket)
	for {
		var request supervisorapi.Request
		if decoder.Decode(&request) != nil {
			return
		}
		f.requestCount.Add(1)
		<-*f.resumed.Load()
		if request.Method != supervisorapi.MethodExec {
			_ = json.NewEncoder(socket).Encode(supervisorapi.Message{Responses: []supervisorapi.Response{{RequestID: request.ID}}})
		}
	}
}

func (f *fixture) stallSupervisor() (resume func()) {
	resumed := make(chan struct{})
	f.resumed.Store(&resumed)
	return func() { close(resumed) }
}

func (f *fixture) execWithTimeout(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(f.Context(), timeout)
	defer cancel()
	return f.client.Exec(ctx, testRunID, "id", []string{"check"})
}

func (f *fixture) assertChangeCount(expected int32) {
	f.Helper()
	synctest.Wait()
	testutil.AssertEqual(f, "change count", f.changeCount.Load(), expected)
}

func TestGetHostFault_Stall(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		testutil.AssertEqual(f, "fault", f.client.GetHostFault(), "")
		testutil.AssertEqual(f, "fault", f.client.GetHostFault(), "")
		resume := f.stallSupervisor()
		time.Sleep(time.Hour)
		testutil.AssertEqual(f, "ping count of an idle client", f.requestCount.Load(), 1)

		start := time.Now()
		for range 3 {
			testutil.AssertEqual(f, "fault", f.client.GetHostFault(), "the supervisor does not respond")
		}
		testutil.AssertEqual(f, "total wait", time.Since(start), stallTimeout)
		f.assertChangeCount(1)
		resume()
		f.assertChangeCount(2)
		testutil.AssertEqual(f, "fault after the stall", f.client.GetHostFault(), "")
	})
}

func TestGetHostFault_OutstandingRequestReportsStall(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		resume := f.stallSupervisor()
		result := make(chan error)
		go func() { result <- f.client.StopRun(f.Context(), testRunID) }()
		time.Sleep(pingInterval + stallTimeout)
		f.assertChangeCount(1)
		resume()
		testutil.RequireNoError(f, <-result)
		f.assertChangeCount(2)
	})
}

func TestGetHostFault_Disk(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		f.diskFault.Store("full")
		testutil.AssertEqual(f, "fault", f.client.GetHostFault(), "full")
		time.Sleep(time.Minute)
		f.assertChangeCount(1)
		f.diskFault.Store("")
		time.Sleep(diskPollInterval)
		f.assertChangeCount(2)
		f.diskFault.Store("full")
		time.Sleep(time.Hour)
		f.assertChangeCount(2) // there is no timer without a known fault
	})
}

func TestExec_SlowCommandIsNoStall(t *testing.T) {
	runWithFixture(t, func(f *fixture) {
		testutil.AssertEqual(f, "error", f.execWithTimeout(time.Minute), context.DeadlineExceeded)
		f.assertChangeCount(0)
	})
}

func TestExec_TimeoutDuringStall(t *testing.T) {
	for _, stallDuration := range []time.Duration{900 * time.Millisecond, 1500 * time.Millisecond, time.Minute} {
		runWithFixture(t, func(f *fixture) {
			time.AfterFunc(stallDuration, f.stallSupervisor())
			// The second command cannot be written in the longest stall, because the supervisor does not read its socket.
			for elapsed := time.Duration(0); elapsed < min(stallDuration/2, 2*time.Second); elapsed += time.Second {
				if err := f.execWithTimeout(time.Second); !errors.Is(err, ErrNotResponding) {
					f.Errorf("stall of %v: expected ErrNotResponding, got %v", stallDuration, err)
				}
			}
			time.Sleep(stallDuration)
			testutil.AssertEqual(f, "error after the stall", f.execWithTimeout(time.Second), context.DeadlineExceeded)
		})
	}
}
