package nameserver

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"berth/internal/platform/syncutil"
	"berth/internal/resource/network/names"
	"berth/internal/resource/network/nftables"
)

// errorDelay follows a failure to receive, whose usual cause is EMFILE.
const errorDelay = 100 * time.Millisecond

// listener serves one endpoint, on ports that the kernel has chosen. Port 53 stays free for a server on the host.
type listener struct {
	endpoint
	zones   *zoneFile
	limiter *limiter
	udp     *net.UDPConn
	tcp     net.Listener
	cancel  context.CancelFunc
}

func startListener(ctx context.Context, e endpoint, zones *zoneFile, requests *limiter) (*listener, error) {
	// The gateway's address exists only while a pod has a link.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(controlErr, err)
	}}
	config.SetMultipathTCP(false)
	address := netip.AddrPortFrom(e.local, 0).String()
	udp, err := config.ListenPacket(ctx, "udp4", address)
	if err != nil {
		return nil, err
	}
	tcp, err := config.Listen(ctx, "tcp4", address)
	if err != nil {
		return nil, errors.Join(err, udp.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	l := &listener{endpoint: e, zones: zones, limiter: requests, udp: udp.(*net.UDPConn), tcp: tcp, cancel: cancel}
	go l.serveDatagrams(ctx)
	go l.acceptConnections(ctx)
	return l, nil
}

// closeSockets ends the listener's goroutines.
func (l *listener) closeSockets() {
	l.cancel()
	_ = errors.Join(l.udp.Close(), l.tcp.Close()) // Neither has unsent data.
}

func (l *listener) getUDPAddress() netip.AddrPort { return toAddrPort(l.udp.LocalAddr()) }

func toAddrPort(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String()) // Every socket of this package has an IP address.
	return parsed
}

func (l *listener) listRedirects() []nftables.Redirect {
	return []nftables.Redirect{
		{Server: l.server, FromHost: l.isForHost(), Protocol: unix.IPPROTO_UDP, Listener: l.getUDPAddress()},
		{Server: l.server, FromHost: l.isForHost(), Protocol: unix.IPPROTO_TCP, Listener: toAddrPort(l.tcp.Addr())},
	}
}

// findClient returns false for a source that is neither a pod nor, on the host's listener, the host.
func (l *listener) findClient(source netip.Addr) (*names.Zone, names.Client, bool) {
	zone := l.zones.getZone()
	if zone == nil {
		return nil, names.Client{}, false
	}
	if l.isForHost() && zone.Host != nil {
		return zone, *zone.Host, true
	}
	client, found := zone.Clients[source]
	return zone, client, found
}

// listUpstreams returns the server that client has addressed or, if that is the name server itself, all of its servers.
func (l *listener) listUpstreams(zone *names.Zone, client names.Client) []netip.AddrPort {
	servers := client.Servers
	if l.server != names.GetServerAddress() {
		servers = []netip.Addr{l.server}
	}
	var upstreams []netip.AddrPort
	for _, address := range servers {
		if address == zone.Gateway && zone.LoopbackResolver.IsValid() {
			address = zone.LoopbackResolver
		}
		upstreams = append(upstreams, netip.AddrPortFrom(address, dnsPort))
	}
	return upstreams
}

func (l *listener) serveDatagrams(ctx context.Context) {
	buffer := make([]byte, maxDatagramBytes)
	for ctx.Err() == nil {
		byteCount, source, err := l.udp.ReadFromUDPAddrPort(buffer)
		if err != nil {
			syncutil.Sleep(ctx, errorDelay)
			continue
		}
		zone, client, found := l.findClient(source.Addr())
		if !found {
			continue
		}
		sendResponse := func(response []byte) {
			if response != nil {
				_, _ = l.udp.WriteToUDPAddrPort(response, source) // The client retransmits its query.
			}
		}
		request := slices.Clone(buffer[:byteCount])
		if response := answerLocally(zone, client, request); response != nil {
			sendResponse(response)
		} else if l.limiter.tryAcquire(source.Addr()) {
			go func() {
				defer l.limiter.releaseRequest(source.Addr())
				sendResponse(forwardDatagram(ctx, request, l.listUpstreams(zone, client)))
			}()
		}
	}
}

func (l *listener) acceptConnections(ctx context.Context) {
	for ctx.Err() == nil {
		conn, err := l.tcp.Accept()
		if err != nil {
			syncutil.Sleep(ctx, errorDelay)
			continue
		}
		source := toAddrPort(conn.RemoteAddr()).Addr()
		zone, client, found := l.findClient(source)
		if !found || !l.limiter.tryAcquire(source) {
			_ = conn.Close()
			continue
		}
		go func() {
			defer l.limiter.releaseRequest(source)
			serveStream(ctx, conn, l.listUpstreams(zone, client), func(request []byte) []byte {
				return answerLocally(cmp.Or(l.zones.getZone(), zone), client, request)
			})
		}()
	}
}
