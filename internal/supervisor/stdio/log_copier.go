package stdio

import "sync"

// logCopier copies one pipe to a log. It holds a buffer only while it copies a chunk.
type logCopier struct {
	// name identifies the pipe across an upgrade.
	name     string
	pipe     outputPipe
	pool     *Pool
	podLogMu *sync.Mutex
	write    func(chunk []byte)
}

// peekReader reads a pipe without blocking.
type peekReader interface {
	// Peek copies the available bytes to buffer. It leaves them in the pipe if the kind of pipe allows that.
	Peek(buffer []byte) (int, error)
	// Discard consumes the bytes that Peek left in the pipe.
	Discard(peeked []byte)
}

// copyChunk writes the available bytes to the log, and only then consumes them. If the supervisor is killed in between,
// the next one writes the chunk again.
func (c *logCopier) copyChunk(reader peekReader) (byteCount int, err error) {
	c.podLogMu.Lock()
	defer c.podLogMu.Unlock()
	c.pool.upgradeMu.RLock()
	defer c.pool.upgradeMu.RUnlock()
	buffer, _ := c.pool.buffers.Get().(*copyBuffer)
	defer c.pool.buffers.Put(buffer)
	byteCount, err = reader.Peek(buffer[:])
	if byteCount > 0 {
		c.write(buffer[:byteCount])
		reader.Discard(buffer[:byteCount])
	}
	return byteCount, err
}

func (c *logCopier) closePipe() {
	// Close waits for a running copyChunk, so it must not be called with Pool.mu locked.
	_ = c.pipe.Close()
	c.pool.removeCopier(c)
}
