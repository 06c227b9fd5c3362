package download

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"berth/test/testutil"
)

// link is an http.RoundTripper that serves content over a simulated network, on the fake clock of synctest.
type link struct {
	content []byte
	latency time.Duration
	// connectionRate and totalRate are in bytes per second. Zero means no limit.
	connectionRate, totalRate int
	// cutAfter, if set, returns the number of bytes after which a response is cut.
	cutAfter func() int
	// droppedRequest is the number of a request whose connection is closed before the response.
	droppedRequest int
	// intercept, if set, can change a request, or respond to it and return true.
	intercept func(w http.ResponseWriter, r *http.Request) bool

	mu                                             sync.Mutex
	busyUntil                                      time.Time
	requestCount, sentBytes, openCount, peakOpened int
}

func (l *link) RoundTrip(request *http.Request) (*http.Response, error) {
	time.Sleep(l.latency)
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requestCount++
	if l.requestCount == l.droppedRequest {
		return nil, io.EOF
	}
	l.openCount++
	l.peakOpened = max(l.peakOpened, l.openCount)
	recorder := httptest.NewRecorder()
	if served := request.Clone(request.Context()); l.intercept == nil || !l.intercept(recorder, served) {
		http.ServeContent(recorder, served, "", time.Time{}, bytes.NewReader(l.content))
	}
	response := recorder.Result()
	response.Request = request
	body := &linkBody{link: l, ctx: request.Context(), data: recorder.Body.Bytes()}
	if l.cutAfter != nil {
		body.data = body.data[:min(l.cutAfter(), len(body.data))]
	}
	response.Body = body
	return response, nil
}

type linkBody struct {
	link     *link
	ctx      context.Context
	data     []byte
	isClosed bool
}

func (b *linkBody) Read(p []byte) (int, error) {
	if len(b.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p, b.data)
	b.data = b.data[n:]
	transferTime := func(rate int) time.Duration {
		if rate == 0 {
			return 0
		}
		return time.Duration(n) * time.Second / time.Duration(rate)
	}
	b.link.mu.Lock()
	b.link.sentBytes += n
	b.link.busyUntil = time.Now().Add(max(time.Until(b.link.busyUntil), 0) + transferTime(b.link.totalRate))
	delay := max(time.Until(b.link.busyUntil), transferTime(b.link.connectionRate))
	b.link.mu.Unlock()
	time.Sleep(delay)
	return n, b.ctx.Err()
}

func (b *linkBody) Close() error {
	b.link.mu.Lock()
	defer b.link.mu.Unlock()
	if !b.isClosed {
		b.isClosed = true
		b.link.openCount--
	}
	return nil
}

func newContent(size int) []byte {
	content := make([]byte, size)
	for offset := 0; offset+8 <= size; offset += 4096 { // A misplaced range changes these markers.
		binary.BigEndian.PutUint64(content[offset:], ^uint64(offset))
	}
	return content
}

// downloadAll returns the simulated duration of a download, and fails t unless the content is right or there is an error.
func downloadAll(ctx context.Context, t *testing.T, l *link, verified bool) (time.Duration, error) {
	t.Helper()
	client := &http.Client{Transport: l}
	start := time.Now()
	reader, err := Open(ctx, Source{
		RedirectClient: client, Verified: verified,
		Get: func(ctx context.Context, header http.Header) (*http.Response, error) {
			request := testutil.MustGet(http.NewRequestWithContext(ctx, http.MethodGet, "http://origin.example/blob", nil))
			maps.Copy(request.Header, header)
			response, err := client.Do(request)
			if err == nil && response.StatusCode >= http.StatusBadRequest {
				response.Body.Close()
				return nil, errors.New(response.Status)
			}
			return response, err
		},
	})
	testutil.RequireNoError(t, err)
	actual := bytes.NewBuffer(make([]byte, 0, len(l.content)))
	_, err = io.CopyBuffer(struct{ io.Writer }{actual}, reader, make([]byte, 64<<10))
	elapsed := time.Since(start)
	reader.Close()
	synctest.Wait()
	if !bytes.HasPrefix(l.content, actual.Bytes()) || err == nil && actual.Len() != len(l.content) {
		t.Errorf("the %d bytes differ from the %d of the content", actual.Len(), len(l.content))
	}
	if !bufferBudget.TryAcquire(maxBuffers) || l.openCount != 0 {
		t.Fatalf("leaked buffers, or %d connections", l.openCount)
	}
	bufferBudget.Release(maxBuffers)
	return elapsed, err
}

func TestReader_AddsConnectionsWhileTheyHelp(t *testing.T) {
	const megabyte, latency = 1e6, 30 * time.Millisecond
	content := newContent(80 * megabyte)
	for name, testCase := range map[string]struct {
		link                     *link
		maxDuration              time.Duration
		minConnections, maxCount int
	}{
		"no limit":             {&link{}, 0, 1, 1},
		"limit per connection": {&link{latency: latency, connectionRate: 20 * megabyte}, 900 * time.Millisecond, 8, maxConnections},
		"limit on the link":    {&link{latency: latency, totalRate: 25 * megabyte}, 3300 * time.Millisecond, 1, initialConnections},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := testCase.link
			l.content = content
			elapsed, err := downloadAll(t.Context(), t, l, true)
			if err != nil || elapsed > testCase.maxDuration || l.peakOpened < testCase.minConnections || l.peakOpened > testCase.maxCount {
				t.Errorf("%s: %v in %v of simulated time, over %d connections", name, err, elapsed, l.peakOpened)
			}
		})
	}
}

func TestReader_ResumesAfterCuts(t *testing.T) {
	content := newContent(12 << 20)
	for seed := range uint64(6) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := &link{content: content[:random.IntN(len(content))], latency: time.Millisecond, connectionRate: int(seed%2) * 20e6}
			l.droppedRequest = 2
			l.cutAfter = func() int { return random.IntN(3 << 20) }
			if _, err := downloadAll(t.Context(), t, l, true); err != nil || l.sentBytes != len(l.content) {
				t.Errorf("seed %d: %v, after %d bytes for a size of %d", seed, err, l.sentBytes, len(l.content))
			}
		})
	}
}

func TestReader_ServerFaults(t *testing.T) {
	content := newContent(14 << 20)
	cutOnce := func(l *link) int { return map[bool]int{true: 1 << 20, false: len(content)}[l.requestCount == 1] }
	for name, testCase := range map[string]struct {
		intercept            func(l *link, w http.ResponseWriter, r *http.Request) bool
		cutAfter             func(l *link) int
		unverified, mustFail bool
	}{
		"ignores Range": {cutAfter: cutOnce, intercept: func(_ *link, _ http.ResponseWriter, r *http.Request) bool {
			r.Header.Del("Range")
			return false
		}},
		"allows one connection": {intercept: func(l *link, w http.ResponseWriter, _ *http.Request) bool {
			if l.openCount > 1 {
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return l.openCount > 1
		}},
		"redirects expire": {intercept: func(l *link, w http.ResponseWriter, r *http.Request) bool {
			switch expiry, _ := strconv.Atoi(r.FormValue("expiry")); {
			case r.URL.Host == "origin.example":
				http.Redirect(w, r, fmt.Sprint("http://cdn.example/blob?expiry=", l.requestCount+3), http.StatusTemporaryRedirect)
			case l.requestCount > expiry:
				w.WriteHeader(http.StatusForbidden)
			default:
				return false
			}
			return true
		}},
		"same validator": {unverified: true, cutAfter: cutOnce, intercept: func(_ *link, w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("ETag", `"1"`)
			return false
		}},
		"new validator": {unverified: true, mustFail: true, intercept: func(l *link, w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("ETag", fmt.Sprintf(`"%d"`, l.requestCount))
			return false
		}},
		"no validator":    {unverified: true, mustFail: true, cutAfter: cutOnce},
		"no byte arrives": {mustFail: true, cutAfter: func(*link) int { return 0 }},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := &link{content: content, latency: time.Millisecond, connectionRate: 20e6}
			if testCase.intercept != nil {
				l.intercept = func(w http.ResponseWriter, r *http.Request) bool { return testCase.intercept(l, w, r) }
			}
			if testCase.cutAfter != nil {
				l.cutAfter = func() int { return testCase.cutAfter(l) }
			}
			if _, err := downloadAll(t.Context(), t, l, !testCase.unverified); (err != nil) != testCase.mustFail {
				t.Errorf("%s: got %v, expected a failure: %v", name, err, testCase.mustFail)
			}
		})
	}
}

func TestReader_Cancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		l := &link{content: newContent(20 << 20), latency: time.Millisecond, connectionRate: 20e6}
		if _, err := downloadAll(ctx, t, l, true); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, expected %v", err, context.DeadlineExceeded)
		}
	})
}
