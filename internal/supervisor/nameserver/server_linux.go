package nameserver

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/platform/dirwatch"
	"berth/internal/platform/retry"
	"berth/internal/resource/network/conntrack"
	"berth/internal/resource/network/names"
	"berth/internal/resource/network/nftables"
)

const (
	dnsPort           = 53
	initialRetryDelay = 100 * time.Millisecond
	maxRetryDelay     = 30 * time.Second
)

// endpoint identifies a listener.
type endpoint struct {
	// server is the address that the clients query, and local the one to which that is redirected.
	server, local netip.Addr
}

func (e endpoint) isForHost() bool { return e.local.IsLoopback() }

// server has no socket and no table while there is no zone. Only limiter and zones are safe for concurrent use.
type server struct {
	agentID   string
	zones     *zoneFile
	limiter   *limiter
	conntrack conntrack.Client
	table     *nftables.RedirectTable
	listeners map[endpoint]*listener
	// endpoints and podRange are those that the table was last written for.
	endpoints []endpoint
	podRange  netip.Prefix
}

// Run serves the zone in runDir until ctx is done. agentID distinguishes the table from those of other agents.
func Run(ctx context.Context, logger *slog.Logger, agentID, runDir string) {
	s := &server{
		agentID: agentID, zones: &zoneFile{path: names.GetZoneFile(runDir)}, limiter: newLimiter(), listeners: map[endpoint]*listener{},
	}
	for backoff := retry.NewBackoff(initialRetryDelay, maxRetryDelay); ; {
		err := errors.Join(s.followZone(ctx, runDir), s.stopServing())
		if ctx.Err() != nil {
			return
		}
		logger.Warn("name server failed; pods resolve the names of pods from their hosts files", "error", err)
		if !backoff.Sleep(ctx) {
			return
		}
	}
}

func (s *server) followZone(ctx context.Context, runDir string) error {
	watcher, err := dirwatch.New(runDir)
	if err != nil {
		return err
	}
	defer watcher.Close()
	for err == nil {
		if zone := s.zones.getZone(); zone == nil {
			err = s.stopServing()
		} else {
			err = s.serveZone(ctx, zone)
		}
		if err == nil {
			_, err = watcher.Wait(ctx)
		}
	}
	return err
}

// listEndpoints omits the pods' own servers unless the table is owned. Otherwise they would be unreachable after a crash.
func (s *server) listEndpoints(zone *names.Zone) []endpoint {
	ownAddress := names.GetServerAddress()
	endpoints := []endpoint{{server: ownAddress, local: zone.Gateway}}
	if zone.Host != nil {
		endpoints = append(endpoints, endpoint{server: ownAddress, local: ownAddress})
	}
	if s.table.IsOwned() {
		for _, address := range zone.ListServers() {
			endpoints = append(endpoints, endpoint{server: address, local: zone.Gateway})
		}
	}
	return endpoints
}

// serveZone makes the listeners and the table match zone.
func (s *server) serveZone(ctx context.Context, zone *names.Zone) (err error) {
	if s.table == nil {
		s.table, err = nftables.OpenRedirectTable(s.agentID)
		if err != nil {
			return err
		}
	}
	endpoints := s.listEndpoints(zone)
	if slices.Equal(endpoints, s.endpoints) {
		return nil
	}
	var redirects []nftables.Redirect
	for _, e := range endpoints {
		if s.listeners[e] == nil {
			started, err := startListener(ctx, e, s.zones, s.limiter)
			if err != nil {
				return err
			}
			s.listeners[e] = started
		}
		redirects = append(redirects, s.listeners[e].listRedirects()...)
	}
	if err := s.table.Replace(zone.LinkPrefix, redirects); err != nil {
		return err
	}
	s.podRange = zone.Range
	return s.setEndpoints(endpoints)
}

func (s *server) stopServing() error {
	if s.table == nil {
		return nil
	}
	err := s.table.Close()
	s.table = nil
	return errors.Join(err, s.setEndpoints(nil))
}

// setEndpoints records the endpoints that the table redirects, and closes the listeners of the others.
func (s *server) setEndpoints(endpoints []endpoint) error {
	s.endpoints = endpoints
	for e, unused := range s.listeners {
		if !slices.Contains(endpoints, e) {
			unused.closeSockets()
			delete(s.listeners, e)
		}
	}
	return s.conntrack.DeleteFlows(s.selectStaleFlow)
}

// selectStaleFlow deletes the UDP flows that bypass a listener, or lead to one that no longer exists. nginx sends all of its
// queries from one port, so its flow would never expire.
func (s *server) selectStaleFlow(flow conntrack.Flow) conntrack.Action {
	original := flow.Original
	if original.Protocol != unix.IPPROTO_UDP || original.DestinationPort != dnsPort {
		return conntrack.Keep
	}
	e := endpoint{server: original.Destination, local: s.podRange.Addr().Next()}
	if original.Source.IsLoopback() {
		e.local = names.GetServerAddress()
	} else if !s.podRange.Contains(original.Source) {
		return conntrack.Keep
	}
	actual := netip.AddrPortFrom(flow.Reply.Source, flow.Reply.SourcePort)
	current := s.listeners[e]
	if current != nil && actual != current.getUDPAddress() || current == nil && actual.Addr() == e.local && actual.Port() != dnsPort {
		return conntrack.DeleteByOriginal
	}
	return conntrack.Keep
}
