package download

import (
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// chunkBytes is the size of one range. At 20 MB/s it takes about three round trips of 30 ms.
	chunkBytes = 2 << 20
	// maxBuffers limits the chunk buffers of all downloads in the process, and so the connections of one.
	maxBuffers         = 10
	initialConnections = 4
	maxConnections     = 8
	// minSpeedup is the gain in throughput that justifies more connections.
	minSpeedup = 1.3
)

// bufferBudget is never waited for: a download that gets no buffers continues as one stream.
var bufferBudget = semaphore.NewWeighted(maxBuffers)

// chunk is one range. data and err are valid after done is closed.
type chunk struct {
	data []byte
	err  error
	done chan struct{}
}

// parallelReader fetches consecutive chunks concurrently, and returns them in order.
type parallelReader struct {
	// offset is that of the next byte to return.
	offset  int64
	current *chunk
	unread  []byte

	chunks chan *chunk
	// endErr is io.EOF or the cause of a cancellation. It is valid after chunks is closed.
	endErr      error
	freeBuffers chan []byte
	bufferCount int64
	cancel      context.CancelFunc
	goroutines  sync.WaitGroup
}

// startParallelReader takes over first, and initialConnections buffers of bufferBudget that the caller has acquired.
// streamRate is the throughput of first, in bytes per second.
func startParallelReader(ctx context.Context, first *stream, streamRate float64) *parallelReader {
	ctx, cancel := context.WithCancel(ctx)
	r := &parallelReader{
		offset: first.offset, chunks: make(chan *chunk, maxBuffers), freeBuffers: make(chan []byte, maxBuffers), cancel: cancel,
	}
	for range initialConnections {
		r.addBuffer()
	}
	r.goroutines.Go(func() { r.dispatchChunks(ctx, first, streamRate) })
	return r
}

func (r *parallelReader) addBuffer() {
	r.bufferCount++
	r.freeBuffers <- make([]byte, chunkBytes)
}

// dispatchChunks starts the fetch of each chunk when a buffer and a connection are free. The first one uses the open
// connection of first.
func (r *parallelReader) dispatchChunks(ctx context.Context, first *stream, streamRate float64) {
	defer close(r.chunks)
	content := first.resource
	limiter := newConnectionLimiter(streamRate, time.Now())
	finished := make(chan struct{}, maxConnections)
	activeCount := 0
	for part, offset := first, first.offset; offset < content.size; {
		freeBuffers := r.freeBuffers
		if activeCount >= limiter.limit {
			freeBuffers = nil
		} else if len(freeBuffers) == 0 && r.bufferCount < int64(limiter.limit)+2 && bufferBudget.TryAcquire(1) {
			r.addBuffer()
		}
		select {
		case <-ctx.Done():
			part.closeBody()
			r.endErr = context.Cause(ctx)
			return
		case <-finished:
			activeCount--
			limiter.recordChunk(time.Now())
		case buffer := <-freeBuffers:
			part.end = min(offset+chunkBytes, content.size)
			offset = part.end
			activeCount++
			r.startFetch(ctx, part, buffer, finished)
			part = &stream{resource: content, offset: offset}
		}
	}
	r.endErr = io.EOF
}

func (r *parallelReader) startFetch(ctx context.Context, part *stream, buffer []byte, finished chan<- struct{}) {
	result := &chunk{data: buffer[:part.end-part.offset], done: make(chan struct{})}
	r.chunks <- result
	r.goroutines.Go(func() {
		if body := part.body; body != nil { // The first request was sent with an outer context.
			defer context.AfterFunc(ctx, func() { body.Close() })()
		}
		for rest := result.data; len(rest) > 0 && result.err == nil; {
			n, err := part.readResuming(ctx, rest)
			rest = rest[n:]
			if len(rest) > 0 {
				result.err = err
			}
		}
		part.closeBody()
		close(result.done)
		finished <- struct{}{}
	})
}

func (r *parallelReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.current != nil {
			r.freeBuffers <- r.current.data[:chunkBytes]
		}
		r.current = <-r.chunks
		if r.current == nil {
			return 0, r.endErr
		}
		<-r.current.done
		if r.current.err != nil {
			return 0, r.current.err
		}
		r.unread = r.current.data
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	r.offset += int64(n)
	return n, nil
}

func (r *parallelReader) stopFetches() {
	r.cancel()
	r.goroutines.Wait()
	bufferBudget.Release(r.bufferCount)
}

// connectionLimiter doubles the number of connections for as long as that raises the throughput.
type connectionLimiter struct {
	limit     int
	isSettled bool
	// previousRate is the throughput before the last increase, in bytes per second.
	previousRate float64
	roundStart   time.Time
	chunkCount   int
}

func newConnectionLimiter(streamRate float64, now time.Time) *connectionLimiter {
	return &connectionLimiter{limit: initialConnections, previousRate: streamRate, roundStart: now}
}

// recordChunk counts a finished chunk. A round ends after one chunk per connection.
func (l *connectionLimiter) recordChunk(now time.Time) {
	l.chunkCount++
	if l.isSettled || l.chunkCount < l.limit {
		return
	}
	rate := float64(l.chunkCount*chunkBytes) / now.Sub(l.roundStart).Seconds()
	l.isSettled = rate < l.previousRate*minSpeedup
	if !l.isSettled {
		l.limit = min(2*l.limit, maxConnections)
	}
	l.previousRate = rate
	l.roundStart = now
	l.chunkCount = 0
}
