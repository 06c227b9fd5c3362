package nameserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"berth/internal/pod"
	"berth/internal/resource/network"
	"berth/internal/resource/network/names"
	"berth/test/testutil"
	"berth/test/testutil/lan"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	agentID     = "0000000a"
	testTimeout = time.Minute
)

func buildQuery(name string, kind dnsmessage.Type) []byte {
	message := dnsmessage.Message{
		ID: 7, RecursionDesired: true,
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}},
	}
	packed, _ := message.Pack() // The names in these tests are valid.
	return packed
}

// formatResponse returns the response code followed by the addresses.
func formatResponse(response []byte) string {
	var message dnsmessage.Message
	if err := message.Unpack(response); err != nil {
		return err.Error()
	}
	text := message.RCode.String()
	for _, answer := range message.Answers {
		text += fmt.Sprint(" ", netip.AddrFrom4(answer.Body.(*dnsmessage.AResource).A))
	}
	return text
}

// startUpstream answers every query for address with answer.
func startUpstream(t *testing.T, namespace lan.Namespace, address, answer string) {
	t.Helper()
	buildAnswer := func(message []byte) []byte {
		request, _ := parseQuery(message)
		return request.buildResponse(dnsmessage.RCodeSuccess, []netip.Addr{netip.MustParseAddr(answer)})
	}
	udp, udpErr := namespace.Do(func() (net.PacketConn, error) { return net.ListenPacket("udp", address+":53") })
	tcp, tcpErr := namespace.Do(func() (net.Listener, error) { return net.Listen("tcp", address+":53") })
	testutil.RequireNoError(t, udpErr, tcpErr)
	t.Cleanup(func() { testutil.RequireNoError(t, udp.Close(), tcp.Close()) })
	go func() {
		for buffer := make([]byte, maxDatagramBytes); ; {
			byteCount, source, err := udp.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = udp.WriteTo(buildAnswer(buffer[:byteCount]), source)
		}
	}()
	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			go serveStream(t.Context(), conn, nil, buildAnswer)
		}
	}()
}

// waitForAnswer sends A queries for name on conn, until the result of formatResponse is expected.
func waitForAnswer(t *testing.T, conn net.Conn, name, expected string) {
	t.Helper()
	testutil.WaitUntil(t, testTimeout, func() (err error) {
		request, response := buildQuery(name, dnsmessage.TypeA), make([]byte, maxDatagramBytes)
		if _, isTCP := conn.(*net.TCPConn); isTCP {
			writeErr := writeMessage(conn, request)
			response, err = readMessage(conn)
			err = errors.Join(writeErr, err)
		} else {
			_, writeErr := conn.Write(request)
			deadlineErr := conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
			_, err = conn.Read(response)
			err = errors.Join(writeErr, deadlineErr, err)
		}
		if actual := formatResponse(response); err != nil || actual != expected {
			return fmt.Errorf("%s at %s: got %q, error %w; expected %q", name, conn.RemoteAddr(), actual, err, expected)
		}
		return nil
	})
}

func TestRun_AnswersAndForwards(t *testing.T) {
	outside := lan.New(t)
	lan.InstallDefaultDropFirewall(t, "nft")
	runDir, err := os.MkdirTemp("/run", "berth")
	testutil.RequireNoError(t, err)
	lan.Namespace("").RunShell(t, "cd "+runDir+"; echo nameserver 127.0.0.2 >resolv.conf; mount --bind resolv.conf /etc/resolv.conf")
	defer lan.Namespace("").RunShell(t, "umount /etc/resolv.conf")
	startUpstream(t, "", "127.0.0.2", "192.0.2.1")
	startUpstream(t, outside, lan.RemoteIP, "192.0.2.2")

	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	manager := network.New(network.Options{ID: agentID, RunDir: runDir, Log: logger})
	specs := map[pod.Name]*pod.Spec{
		"plain": {}, "host": {HostNetwork: true}, "custom": {DNS: pod.DNS{Replace: true, Nameservers: []string{lan.RemoteIP}}},
		"shop-db": {Membership: pod.Membership{
			Application: "shop", Networks: []pod.NetworkAttachment{{Name: "back", Hostnames: []string{"db"}, Internal: true}},
		}},
	}
	declarations := map[pod.Name]network.Declaration{}
	for name, spec := range specs {
		declarations[name] = network.Declaration{Others: []*pod.Spec{spec}}
	}
	testutil.RequireNoError(t, manager.SetDeclarations(declarations))
	attachments := map[pod.Name]network.Attachment{}
	for name, spec := range specs {
		run := pod.RunID{Pod: name, RunNumber: 1}
		attachments[name], err = manager.Attach(t.Context(), run, spec)
		testutil.RequireNoError(t, err)
		defer func() { testutil.RequireNoError(t, manager.Detach(run)) }()
	}
	startUpstream(t, lan.Namespace(attachments["plain"].Namespace), "", "192.0.2.3") // A pod can have its own server on port 53.
	zone := (&zoneFile{path: names.GetZoneFile(runDir)}).getZone()
	hostAnswer := "RCodeSuccess " + lan.HostIP
	dial := func(client pod.Name, protocol, server string) net.Conn {
		conn, err := lan.Namespace(attachments[client].Namespace).DialContext(t.Context(), protocol, server+":53")
		testutil.RequireNoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	startServer := func() (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		var server sync.WaitGroup
		server.Go(func() { Run(ctx, logger, agentID, runDir) })
		return func() {
			cancel()
			server.Wait()
		}
	}

	// This flow begins without a server, and must move at each start and stop.
	flow := dial("custom", "udp", lan.RemoteIP)
	waitForAnswer(t, flow, "host.berth.internal", "RCodeSuccess 192.0.2.2")
	stopServer := startServer()
	waitForAnswer(t, flow, "host.berth.internal", hostAnswer)
	for _, protocol := range []string{"udp", "tcp"} {
		for _, c := range []struct {
			client                  pod.Name
			server, forwardedAnswer string
		}{
			{"plain", "127.0.0.11", "RCodeSuccess 192.0.2.1"}, {"plain", zone.Gateway.String(), "RCodeSuccess 192.0.2.1"},
			{"custom", "127.0.0.11", "RCodeSuccess 192.0.2.2"}, {"custom", lan.RemoteIP, "RCodeSuccess 192.0.2.2"},
			{"host", "127.0.0.11", "RCodeSuccess 192.0.2.1"}, {"shop-db", "127.0.0.11", "RCodeServerFailure"},
		} {
			conn := dial(c.client, protocol, c.server)
			waitForAnswer(t, conn, "example.com", c.forwardedAnswer)
			waitForAnswer(t, conn, "Host.Berth.Internal", hostAnswer)
			waitForAnswer(t, conn, "missing.berth.internal", "RCodeNameError")
			waitForAnswer(t, conn, "plain", c.forwardedAnswer)
		}
	}
	waitForAnswer(t, dial("shop-db", "udp", "127.0.0.11"), "db", "RCodeSuccess "+attachments["shop-db"].Address.String())
	testutil.AssertEqual(t, "resolv.conf on an internal network", string(attachments["shop-db"].ResolvConf), "nameserver 127.0.0.11\n")

	stopServer()
	waitForAnswer(t, flow, "example.com", "RCodeSuccess 192.0.2.2")
	waitForAnswer(t, dial("plain", "udp", zone.Gateway.String()), "example.com", "RCodeSuccess 192.0.2.1")
	defer startServer()()
	waitForAnswer(t, flow, "host.berth.internal", hostAnswer)
}

func TestAnswerLocally_OtherTypesHaveNoRecords(t *testing.T) {
	zone := &names.Zone{Records: []names.Record{{Name: "api", Address: netip.MustParseAddr("198.18.8.1")}}}
	for name, kind := range map[string]dnsmessage.Type{"api": dnsmessage.TypeAAAA, "berth.internal": dnsmessage.TypeA} {
		testutil.AssertEqual(t, name, formatResponse(answerLocally(zone, names.Client{}, buildQuery(name, kind))), "RCodeSuccess")
	}
}

func TestLimiter_LimitsEachClient(t *testing.T) {
	requests, client := newLimiter(), netip.MustParseAddr("198.18.0.2")
	for range maxRequestsPerClient {
		requests.tryAcquire(client)
	}
	testutil.AssertEqual(t, "at the limit", requests.tryAcquire(client), false)
	testutil.AssertEqual(t, "another client", requests.tryAcquire(client.Next()), true)
	requests.releaseRequest(client)
	testutil.AssertEqual(t, "after a release", requests.tryAcquire(client), true)
}

func FuzzAnswerLocally(f *testing.F) {
	f.Add(buildQuery("api", dnsmessage.TypeA))
	f.Add(buildQuery("missing.berth.internal", dnsmessage.TypeMX))
	f.Add([]byte{0})
	zone := &names.Zone{Records: []names.Record{{Name: "api", Address: netip.MustParseAddr("198.18.8.1")}}}
	f.Fuzz(func(t *testing.T, request []byte) {
		response := answerLocally(zone, names.Client{}, request)
		if response == nil {
			return
		}
		var message dnsmessage.Message
		testutil.RequireNoError(t, message.Unpack(response))
		testutil.AssertDeepEqual(t, response[:idBytes], request[:idBytes])
		if answerLocally(zone, names.Client{}, response) != nil {
			t.Error("a response was answered")
		}
	})
}
