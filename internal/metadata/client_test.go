package metadata_test

import (
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"berth/internal/metadata"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
)

// pipeListener is an in-memory listener, so that these tests open no socket and can use the synctest clock.
type pipeListener chan net.Conn

func (p pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (p pipeListener) Close() error {
	close(p)
	return nil
}

func (p pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func (p pipeListener) dialPipe(string) (net.Conn, error) {
	client, server := net.Pipe()
	p <- server
	return client, nil
}

func withServer(t *testing.T, test func(*testing.T, *fakemetadata.Server, *metadata.Client)) {
	synctest.Test(t, func(t *testing.T) {
		listener := make(pipeListener)
		server := fakemetadata.Serve(listener)
		t.Cleanup(func() {
			synctest.Wait()
			testutil.RequireNoError(t, server.Close())
		})
		test(t, server, metadata.NewTestClient("server", metadata.Firmware{}, listener.dialPipe))
	})
}

func advanceClock(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestClient_ServerSelection(t *testing.T) {
	compute, other := metadata.Firmware{Product: "Google Compute Engine"}, metadata.Firmware{Product: "Standard PC"}
	for _, test := range []struct {
		env      string
		firmware metadata.Firmware
		expected []string
	}{
		{"", other, nil},
		{"", compute, []string{"169.254.169.254:80", "[fd20:ce::254]:80"}},
		{"mine:8080", other, []string{"mine:8080"}},
		{"http://mine/", compute, []string{"mine:80"}},
	} {
		t.Setenv("HTTP_PROXY", "http://proxy:1")
		var dialed []string
		client := metadata.NewTestClient(test.env, test.firmware, func(address string) (net.Conn, error) {
			dialed = append(dialed, address)
			return nil, errors.New("no network")
		})
		_, err := client.GetToken(t.Context())
		if test.expected == nil {
			publisher := metadata.NewPublisher(client, slog.Default(), runUntracked)
			publisher.Run(t.Context(), nil)
			testutil.RequireNoError(t, publisher.Flush(t.Context()))
			watchErr := client.Watch(t.Context(), metadata.ScopeInstance, nil, nil)
			if !errors.Is(err, metadata.ErrNoServer) || !errors.Is(watchErr, metadata.ErrNoServer) {
				t.Errorf("expected ErrNoServer, got %v and %v", err, watchErr)
			}
		}
		if !slices.Equal(dialed, test.expected) || client.IsAvailable() != (test.expected != nil) {
			t.Errorf("%+v: dialed %q", test, dialed)
		}
	}
}

func TestClient_IdentityDisksAndScopes(t *testing.T) {
	withServer(t, func(t *testing.T, server *fakemetadata.Server, client *metadata.Client) {
		for _, fault := range []fakemetadata.Fault{
			fakemetadata.FaultHTML, fakemetadata.FaultNull, fakemetadata.FaultEmpty, fakemetadata.FaultTruncated,
			fakemetadata.FaultHang, fakemetadata.FaultUnavailable, fakemetadata.FaultNotFound,
		} {
			server.SetFault(fault)
			_, idErr := client.GetIdentity(t.Context())
			_, disksErr := client.ListDisks(t.Context())
			_, tokenErr := client.GetToken(t.Context())
			for _, err := range []error{idErr, disksErr, tokenErr} {
				if err == nil || strings.Contains(err.Error(), "<") {
					t.Errorf("%s: got %v", fault, err)
				}
			}
		}
		server.SetFault(fakemetadata.FaultNone)
		machine := fakemetadata.DefaultMachine()
		machine.Disks = append(machine.Disks, metadata.Disk{DeviceName: "data", Mode: "READ_ONLY"})
		server.SetMachine(machine)
		if id, err := client.GetIdentity(t.Context()); err != nil || id != machine.Identity {
			t.Errorf("got %+v, %v", id, err)
		}
		disks, err := client.ListDisks(t.Context())
		if err != nil || !slices.Equal(disks, machine.Disks) || disks[0].IsReadOnly() || !disks[1].IsReadOnly() {
			t.Errorf("got %+v, %v", disks, err)
		}
		if scopes, err := client.ListScopes(t.Context()); err != nil || !slices.Equal(scopes, machine.Scopes) {
			t.Errorf("got %+v, %v", scopes, err)
		}
	})
}

func TestGetToken_CachesUntilNearExpiry(t *testing.T) {
	withServer(t, func(t *testing.T, server *fakemetadata.Server, client *metadata.Client) {
		for _, step := range []struct {
			after            time.Duration
			fault            fakemetadata.Fault
			served, expected string
		}{
			{0, fakemetadata.FaultNone, "a", "a"},
			{50 * time.Minute, fakemetadata.FaultNone, "b", "a"},
			{7 * time.Minute, fakemetadata.FaultUnavailable, "b", "a"},
			{0, fakemetadata.FaultNone, "b", "b"},
			{time.Hour, fakemetadata.FaultNone, "", ""},
		} {
			advanceClock(step.after)
			server.SetMachine(fakemetadata.Machine{Token: step.served})
			server.SetFault(step.fault)
			got, err := client.GetToken(t.Context())
			if got != step.expected || errors.Is(err, metadata.ErrNoServiceAccount) != (got == "") {
				t.Errorf("%+v: got %q, %v", step, got, err)
			}
		}
	})
}
