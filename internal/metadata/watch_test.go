package metadata_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"berth/internal/metadata"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
)

// startWatch starts Watch, and returns a function that returns the snapshots and the error count since its previous call.
func startWatch(t *testing.T, client *metadata.Client, scope metadata.Scope) func() (string, int) {
	var mu sync.Mutex
	var snapshots string
	var errorCount int
	onSnapshot := func(attrs map[string]string) {
		mu.Lock()
		defer mu.Unlock()
		snapshots += fmt.Sprint(attrs)
	}
	onError := func(error) {
		mu.Lock()
		defer mu.Unlock()
		errorCount++
	}
	go func() { _ = client.Watch(t.Context(), scope, onSnapshot, onError) }()
	advanceClock(0)
	return func() (string, int) {
		mu.Lock()
		defer mu.Unlock()
		takenSnapshots, takenErrorCount := snapshots, errorCount
		snapshots = ""
		errorCount = 0
		return takenSnapshots, takenErrorCount
	}
}

func TestWatch_ImmediateChangesAndFewIdleRequests(t *testing.T) {
	withServer(t, func(t *testing.T, server *fakemetadata.Server, client *metadata.Client) {
		takeInstanceResults := startWatch(t, client, metadata.ScopeInstance)
		takeProjectResults := startWatch(t, client, metadata.ScopeProject)
		testutil.RequireNoError(t, server.SetInstanceAttribute("a-b", "1"))
		advanceClock(0)
		testutil.RequireNoError(t, server.SetProjectAttribute("p", "2"))
		before := server.RequestCount()
		advanceClock(10 * time.Minute)
		if n := server.RequestCount() - before; n > 42 {
			t.Errorf("%d requests in 10 idle minutes", n)
		}
		server.DeleteInstanceAttribute("a-b")
		advanceClock(0)
		if got, errs := takeInstanceResults(); got != "map[]map[a-b:1]map[]" || errs != 0 {
			t.Errorf("instance: %s, %d errors", got, errs)
		}
		if got, errs := takeProjectResults(); got != "map[]map[p:2]" || errs != 0 {
			t.Errorf("project: %s, %d errors", got, errs)
		}
	})
}

func TestWatch_ServerFaults(t *testing.T) {
	for _, fault := range []fakemetadata.Fault{
		fakemetadata.FaultNotFound, fakemetadata.FaultThrottled, fakemetadata.FaultUnavailable, fakemetadata.FaultHTML,
		fakemetadata.FaultNull, fakemetadata.FaultEmpty, fakemetadata.FaultTruncated, fakemetadata.FaultHang, fakemetadata.FaultNoWait,
	} {
		t.Run(string(fault), func(t *testing.T) {
			withServer(t, func(t *testing.T, server *fakemetadata.Server, client *metadata.Client) {
				testutil.RequireNoError(t, server.SetInstanceAttribute("a", "1"))
				takeResults := startWatch(t, client, metadata.ScopeInstance)
				takeResults()
				server.SetFault(fault)
				advanceClock(2 * time.Minute)
				if got, errs := takeResults(); got != "" || (errs == 0) != (fault == fakemetadata.FaultNoWait) || server.RequestCount() > 125 {
					t.Errorf("snapshots %q, %d errors, %d requests", got, errs, server.RequestCount())
				}
				testutil.RequireNoError(t, server.SetInstanceAttribute("a", "2"))
				server.SetFault(fakemetadata.FaultNone)
				advanceClock(10 * time.Second)
				if got, _ := takeResults(); got != "map[a:2]" {
					t.Errorf("after the outage: %q", got)
				}
			})
		})
	}
}

func TestWatch_BackoffResetsAfterOutage(t *testing.T) {
	withServer(t, func(t *testing.T, server *fakemetadata.Server, client *metadata.Client) {
		takeResults := startWatch(t, client, metadata.ScopeInstance)
		server.SetFault(fakemetadata.FaultUnavailable)
		advanceClock(time.Minute)
		server.SetFault(fakemetadata.FaultNone)
		advanceClock(10 * time.Second)
		takeResults()
		server.SetFault(fakemetadata.FaultUnavailable)
		advanceClock(100 * time.Millisecond)
		server.SetFault(fakemetadata.FaultNone)
		advanceClock(300 * time.Millisecond)
		if got, _ := takeResults(); got != "map[]" {
			t.Errorf("got %q", got)
		}
	})
}
