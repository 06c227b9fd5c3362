//go:build linux

package applications

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/lan"
	"berth/test/testutil/load"
	"berth/test/testutil/notesapp"
	"berth/test/testutil/vm"
)

const note = "buy milk"

type example struct{ *notesapp.Application }

func TestExample(t *testing.T) {
	vm.Run(t, func(v *vm.VM) {
		e := example{notesapp.New(v, lan.New(t), "@every 5s")}
		e.countOutboundPackets()
		v.StartAgent()
		e.Apply(1, pod.UpdateCurrent)
		e.WaitForPage(notesapp.FormatPage(1))
		e.assertLaunchOrder()
		e.assertOnlyCaddyIsReachable()
		e.assertPasswordIsSecret()
		e.AddNote(note)

		e.releaseUnderLoad()
		e.rebootAndAssertOrder()
		e.restoreScheduledBackup()
		testutil.AssertContains(t, e.Peer.RunShell(t, "nft list counter inet outbound attempts"), "packets 0 ")
	})
}

// countOutboundPackets counts each connection attempt and datagram that leaves the VM. The peer is its default gateway.
func (e example) countOutboundPackets() {
	e.Peer.RunShell(e.T, `nft -f - <<-END
		table inet outbound {
			counter attempts {}
			chain prerouting {
				type filter hook prerouting priority 0
				tcp flags & (syn | ack) == syn counter name attempts
				meta l4proto udp counter name attempts
			}
		}
	END`)
}

// getLastEventTime returns the time of the pod's latest event of kind.
func (e example) getLastEventTime(name pod.Name, kind pod.EventKind) (last time.Time) {
	e.T.Helper()
	e.WaitForCondition("an event "+string(kind)+" of pod "+string(name), func() bool {
		events := e.ListEvents(name, kind)
		if len(events) > 0 {
			last = events[len(events)-1].Time
		}
		return len(events) > 0
	})
	return last
}

// assertLaunchOrder asserts that the latest launch of each service follows the latest readiness or success of its dependencies.
func (e example) assertLaunchOrder() {
	e.T.Helper()
	for _, edge := range []struct {
		dependency pod.Name
		kind       pod.EventKind
		dependent  pod.Name
	}{
		{notesapp.Database, pod.EventReady, notesapp.Web}, {notesapp.Redis, pod.EventReady, notesapp.Web},
		{notesapp.Migrate, pod.EventSucceeded, notesapp.Web}, {notesapp.Web, pod.EventReady, notesapp.Caddy},
	} {
		availableAt, launchedAt := e.getLastEventTime(edge.dependency, edge.kind), e.getLastEventTime(edge.dependent, pod.EventLaunched)
		if launchedAt.Before(availableAt) {
			e.T.Errorf("%s launched at %v, before the event %s of %s at %v", edge.dependent, launchedAt, edge.kind, edge.dependency, availableAt)
		}
	}
}

// assertOnlyCaddyIsReachable connects from the peer to each service's port, on the VM and, through a route, on the service's pod.
func (e example) assertOnlyCaddyIsReachable() {
	var addresses []string
	for name, port := range map[pod.Name]string{notesapp.Web: "8080", notesapp.Database: "5432", notesapp.Redis: "6379"} {
		podIP := testutil.MustGet(e.GetStatus(name)).Address
		e.Peer.RunShell(e.T, "ip route add "+podIP+" via "+lan.HostIP)
		addresses = append(addresses, net.JoinHostPort(podIP, port), net.JoinHostPort(lan.HostIP, port), net.JoinHostPort(lan.HostIPv6, port))
	}
	// A dropped packet has no reply, so only a timeout ends the attempt.
	ctx, cancel := context.WithTimeout(e.T.Context(), time.Second)
	defer cancel()
	var attempts sync.WaitGroup
	for _, address := range addresses {
		attempts.Go(func() {
			if connection, err := e.Peer.DialContext(ctx, "tcp", address); err == nil {
				e.T.Errorf("the peer connected to %s", address)
				_ = connection.Close()
			}
		})
	}
	attempts.Wait()
}

func (e example) assertPasswordIsSecret() {
	value := e.GetKeyValue()
	testutil.AssertContains(e.T, value, "reverse_proxy web:8080", "pg_dump")
	testutil.AssertEqual(e.T, "the key has the password", strings.Contains(value, notesapp.Password), false)
	testutil.AssertEqual(e.T, "the database's password", e.ExecShell(notesapp.Database, "echo $POSTGRES_PASSWORD"), notesapp.Password)
}

// releaseUnderLoad deploys a good and a bad release while two clients send requests through Caddy.
func (e example) releaseUnderLoad() {
	const readStartTime = "SELECT pg_postmaster_start_time()"
	databaseStartTime := e.RunSQL(readStartTime)
	pages := []string{notesapp.FormatPage(1, note), notesapp.FormatPage(2, note)}
	traffic := load.Start(e.NewClient(false), e.NewClient(true))
	defer traffic.Stop()
	e.WaitUntil(func() error { return traffic.CheckAllReceived(pages[0]) })

	e.Apply(2, pod.UpdateCurrent)
	e.WaitUntil(func() error { return traffic.CheckAllReceived(pages[1]) })
	e.Apply(notesapp.BadRelease, pod.UpdateRolledBack)
	e.WaitForPage(pages[1])

	stats := traffic.Stop()
	e.T.Logf("%d requests, %d failed; the slowest took %v", stats.Requests, len(stats.Failures), stats.MaxLatency)
	e.RequireNoError(stats.Err())
	testutil.AssertDeepEqual(e.T, stats.Bodies(), pages)
	testutil.AssertEqual(e.T, "start time of the database", e.RunSQL(readStartTime), databaseStartTime)
	for _, name := range []pod.Name{notesapp.Database, notesapp.Redis, notesapp.Caddy} {
		testutil.AssertEqual(e.T, "launches of "+string(name), len(e.ListEvents(name, pod.EventLaunched)), 1)
	}
	e.assertMigrations()
}

// assertMigrations asserts that the migration has run once for each release.
func (e example) assertMigrations() {
	e.T.Helper()
	testutil.AssertDeepEqual(e.T, strings.Fields(e.RunSQL("SELECT release FROM migrations ORDER BY applied_at")), []string{"1", "2", "3"})
}

func (e example) rebootAndAssertOrder() {
	e.Reboot()
	e.StartAgent()
	e.WaitForServices()
	// The client still trusts only the root certificate from before the reboot.
	e.WaitForPage(notesapp.FormatPage(2, note))
	e.assertLaunchOrder()
	e.assertMigrations()
}

// restoreScheduledBackup restores a dump that the schedule has made since the note was added.
func (e example) restoreScheduledBackup() {
	var backup string
	e.WaitForCondition("a scheduled backup that has the note", func() bool {
		backups := e.ListBackups()
		index := slices.IndexFunc(backups, func(path string) bool {
			return strings.Contains(e.ExecShell(notesapp.Database, "pg_restore --data-only --table=notes --file=- "+path), note)
		})
		if index >= 0 {
			backup = backups[index]
		}
		return index >= 0
	})
	// A concurrent dump could deadlock with the restore.
	e.RunBerth("stop", string(notesapp.Backup))
	e.RunSQL("DELETE FROM notes")
	e.WaitForPage(notesapp.FormatPage(2))
	e.RestoreBackup(backup)
	e.WaitForPage(notesapp.FormatPage(2, note))
}
