package image

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// sharedBufferBytes limits the buffers of all streams outside a reservedSlot. It fits 9 gzip layers or 1 zstd layer.
	sharedBufferBytes = 14 << 20
	gzipBufferBytes   = 1536 << 10
	zstdWindowBytes   = 9 << 20

	// pullGCPercent is the GC target while layers are streaming. The default of 100 would let garbage grow to the size of
	// the stream buffers. They contain no pointers, so more frequent collections are cheap.
	pullGCPercent = 25
)

// memoryLimiter allocates sharedBufferBytes to layer streams in FIFO order.
type memoryLimiter struct {
	shared *semaphore.Weighted
	// setGCPercent is Options.SetGCPercent. It may be nil.
	setGCPercent func(percent int) (previous int)

	mu             sync.Mutex
	streamCount    int
	savedGCPercent int
}

// reservedSlot is a semaphore of size 1 that belongs to one pull. It lets the pull stream one layer without shared
// memory, so slow pulls cannot starve it.
type reservedSlot chan struct{}

// reserveLayer blocks until there is memory to stream layer. The caller must call release after the stream has ended.
func (m *memoryLimiter) reserveLayer(ctx context.Context, slot reservedSlot, layer layerDescriptor) (release func(), err error) {
	size := int64(gzipBufferBytes)
	if layer.isZstd {
		size += zstdWindowBytes
	}
	releaseCapacity, err := m.acquireCapacity(ctx, slot, size)
	if err != nil {
		return nil, err
	}
	m.beginStream()
	return func() {
		releaseCapacity()
		m.endStream()
	}, nil
}

// acquireCapacity acquires slot or size bytes of shared memory, whichever is available first.
func (m *memoryLimiter) acquireCapacity(ctx context.Context, slot reservedSlot, size int64) (release func(), err error) {
	releaseSlot := func() { <-slot }
	select {
	case slot <- struct{}{}:
		return releaseSlot, nil
	default:
	}
	waitCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	sharedResult := make(chan error, 1)
	go func() { sharedResult <- m.shared.Acquire(waitCtx, size) }()
	select {
	case err := <-sharedResult:
		return func() { m.shared.Release(size) }, err
	case slot <- struct{}{}:
		cancel()
		if err := <-sharedResult; err == nil {
			m.shared.Release(size)
		}
		return releaseSlot, nil
	}
}

// beginStream counts a stream. The first one lowers the GC target to pullGCPercent.
func (m *memoryLimiter) beginStream() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.streamCount++
	if m.streamCount == 1 && m.setGCPercent != nil {
		m.savedGCPercent = m.setGCPercent(pullGCPercent)
	}
}

// endStream reverses beginStream. The last stream restores the GC target.
func (m *memoryLimiter) endStream() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.streamCount--
	if m.streamCount == 0 && m.setGCPercent != nil {
		m.setGCPercent(m.savedGCPercent)
	}
}
