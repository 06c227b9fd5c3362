package registry

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
)

// Fault is a failure mode that a Proxy injects.
type Fault int

// The faults that modify a response body do not affect manifests and image configs, so that a pull reaches the layers.
const (
	Healthy        Fault = iota
	Down                 // every connection is dropped
	Hang                 // every request blocks until the fault changes
	HangLayers           // a layer download stalls halfway until the fault changes, also if it is resumed
	TruncateLayers       // a layer download is disconnected halfway, and again at once if it is resumed
	CorruptLayers        // a layer has one bit flipped
	CutLayersOnce        // a layer download is disconnected halfway, and can be resumed
)

// Proxy is a reverse proxy for a Registry that injects faults.
type Proxy struct {
	// Host is the proxy's address. Repositories have the same names as on the registry.
	Host string

	server   *httptest.Server
	mu       sync.Mutex
	fault    Fault
	changed  chan struct{}
	requests []string
}

// StartProxy starts a proxy with no fault. The caller must close it.
func (r *Registry) StartProxy() *Proxy {
	p := &Proxy{changed: make(chan struct{})}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.Host})
	forward.ErrorLog = log.New(io.Discard, "", 0)
	forward.FlushInterval = -1
	forward.ModifyResponse = p.corruptResponse
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		p.mu.Lock()
		p.requests = append(p.requests, req.Method+" "+req.URL.Path)
		p.mu.Unlock()
		switch fault, waitForChange := p.getFault(req); fault {
		case Down:
			panic(http.ErrAbortHandler)
		case Hang:
			waitForChange()
		default:
		}
		forward.ServeHTTP(w, req)
	}))
	p.Host = p.server.Listener.Addr().String()
	return p
}

// Ref returns the full reference for a name such as "app:1".
func (p *Proxy) Ref(nameAndTag string) string { return p.Host + "/" + nameAndTag }

// SetFault changes the fault and unblocks stalled requests.
func (p *Proxy) SetFault(fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.fault = fault
	p.changed = make(chan struct{})
}

// TakeRequests returns the requests received since the previous call, each in the form "GET /v2/".
func (p *Proxy) TakeRequests() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	requests := p.requests
	p.requests = nil
	return requests
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.SetFault(Down)
	p.server.Close()
}

// getFault returns the current fault, and a function that blocks until the fault changes or req is canceled.
func (p *Proxy) getFault(req *http.Request) (Fault, func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed := p.changed
	return p.fault, func() {
		select {
		case <-changed:
		case <-req.Context().Done():
		}
	}
}

func (p *Proxy) corruptResponse(resp *http.Response) error {
	fault, waitForChange := p.getFault(resp.Request)
	if fault < HangLayers || !strings.Contains(resp.Request.URL.Path, "/blobs/") {
		return nil
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	half := len(body) / 2
	isResumed := resp.StatusCode == http.StatusPartialContent
	if isResumed {
		half = 0
	}
	rest := io.Reader(bytes.NewReader(body[half:]))
	switch {
	case len(body) == 0 || body[0] == '{' && !isResumed:
	case fault == CorruptLayers:
		body[half] ^= 1
	case fault == CutLayersOnce && isResumed:
	case fault == TruncateLayers || fault == CutLayersOnce:
		rest = blockingReader(func() error { return io.ErrUnexpectedEOF })
	default:
		rest = io.MultiReader(blockingReader(func() error { waitForChange(); return io.EOF }), rest)
	}
	resp.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body[:half]), rest))
	return nil
}

// blockingReader is a reader without data. Read calls the function and returns its error.
type blockingReader func() error

func (r blockingReader) Read([]byte) (int, error) { return 0, r() }
