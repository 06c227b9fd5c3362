package unpack

import "io"

// readaheadReader reads its source in a separate goroutine and buffers a fixed number of chunks.
type readaheadReader struct {
	// onChunk, if set, is called on the consumer's goroutine with the size of each chunk before the chunk is consumed.
	onChunk func(int) error

	filledChunks chan []byte
	stop         chan struct{}
	err          error // the read error, valid after filledChunks is closed
	current      []byte
	unread       []byte
}

func startReadahead(r io.Reader, chunksAhead int) *readaheadReader {
	ahead := &readaheadReader{filledChunks: make(chan []byte, chunksAhead), stop: make(chan struct{})}
	go func() {
		defer close(ahead.filledChunks)
		for ahead.err == nil {
			chunk := chunkPool.Get().(*[chunkSize]byte)
			n := 0
			for n < chunkSize && ahead.err == nil {
				select {
				case <-ahead.stop:
					ahead.err = io.ErrClosedPipe
				default:
					var read int
					read, ahead.err = r.Read(chunk[n:])
					n += read
				}
			}
			ahead.filledChunks <- chunk[:n]
		}
	}()
	return ahead
}

func (r *readaheadReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if !r.receiveChunk() {
			return 0, r.err
		}
		if r.onChunk != nil {
			if err := r.onChunk(len(r.current)); err != nil {
				return 0, err
			}
		}
		r.unread = r.current
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *readaheadReader) receiveChunk() (ok bool) {
	if r.current != nil {
		chunkPool.Put((*[chunkSize]byte)(r.current[:chunkSize]))
	}
	r.current, ok = <-r.filledChunks
	return ok
}

// Close stops the goroutine and waits for it to exit.
func (r *readaheadReader) Close() {
	close(r.stop)
	for r.receiveChunk() {
	}
}
