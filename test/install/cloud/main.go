//go:build install && linux

// Command cloud fakes Google's services inside a test machine.
//
//	cloud serve             runs the metadata server and a registry proxy
//	cloud guest-agent       runs the guest agent's plugin manager
//	cloud startup-script    runs the startup script in the metadata
package main

import (
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"berth/internal/metadata/emulator"
)

const metadataAddress = "127.0.0.1:8169"

func main() {
	switch os.Args[1] {
	case "guest-agent":
		runGuestAgent()
	case "startup-script":
		runStartupScript()
	default:
		serveCloud()
	}
}

// serveCloud runs a metadata server or, if /cloud/forwards exists, forwards the address at the start of each of its lines to
// the address that follows.
func serveCloud() {
	if forwards, err := os.ReadFile("/cloud/forwards"); err == nil {
		for line := range strings.Lines(string(forwards)) {
			addresses := strings.Fields(line)
			go forwardConnections(listenTCP(addresses[0]), addresses[1])
		}
	} else {
		startMetadataServer()
	}
	listener := listenTCP("127.0.0.1:5001")
	_, err := daemon.SdNotify(false, daemon.SdNotifyReady)
	exitOnError(err)
	log.Fatal(http.Serve(listener, newStallingProxy()))
}

func listenTCP(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	exitOnError(err)
	return listener
}

func forwardConnections(listener net.Listener, target string) {
	copyAndClose := func(destination, source net.Conn) {
		_, _ = io.Copy(destination, source) // Either peer may reset its connection.
		destination.Close()
	}
	for {
		client, err := listener.Accept()
		exitOnError(err)
		server, err := net.Dial("tcp", target)
		if err != nil {
			client.Close()
			continue
		}
		go copyAndClose(client, server)
		go copyAndClose(server, client)
	}
}

// startMetadataServer serves one key per file in /cloud/keys. While /run/outage exists, it responds with status 503.
func startMetadataServer() {
	server := emulator.Serve(listenTCP(metadataAddress), func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if pathExists("/run/outage") {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	var lastKeys map[string]string
	loadKeys := func() {
		keys := map[string]string{}
		for _, path := range findFiles("/cloud/keys/*") {
			if value, err := os.ReadFile(path); err == nil {
				keys[filepath.Base(path)] = string(value)
			}
		}
		if !maps.Equal(keys, lastKeys) {
			exitOnError(server.ReplaceInstanceAttributes(keys))
		}
		lastKeys = keys
	}
	loadKeys()
	go func() {
		for range time.Tick(300 * time.Millisecond) {
			loadKeys()
		}
	}()
}

// newStallingProxy returns a registry proxy. While /run/stall exists, it blocks halfway through each layer and creates /run/stalled.
func newStallingProxy() http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:5000"})
	proxy.FlushInterval = -1
	proxy.ModifyResponse = func(r *http.Response) error {
		if pathExists("/run/stall") && r.ContentLength > 100_000 {
			r.Body = io.NopCloser(io.MultiReader(io.LimitReader(r.Body, r.ContentLength/2), blockingReader{}))
		}
		return nil
	}
	return proxy
}

type blockingReader struct{}

func (blockingReader) Read([]byte) (int, error) {
	exitOnError(os.WriteFile("/run/stalled", nil, 0o644))
	select {}
}

func findFiles(pattern string) []string {
	paths, err := filepath.Glob(pattern)
	exitOnError(err)
	return paths
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
