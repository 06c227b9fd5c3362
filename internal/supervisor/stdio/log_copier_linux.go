package stdio

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// outputPipe is a FIFO or the master side of a terminal.
type outputPipe = *os.File

// copyUntilClosed returns when the pipe is closed, or when no process has the terminal open.
func (c *logCopier) copyUntilClosed() {
	conn, err := c.pipe.SyscallConn()
	for err == nil {
		var copyErr error
		err = conn.Read(func(fd uintptr) bool {
			_, copyErr = c.copyChunk(&fdReader{fd: int(fd), peekPipe: c.pool.peekPipe})
			return !errors.Is(copyErr, unix.EAGAIN)
		})
		if copyErr != nil {
			return
		}
	}
}

// flushPipe copies the buffered output. It stops after pipeSize bytes, so a continuous writer cannot block it.
func (c *logCopier) flushPipe() {
	conn, err := c.pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Control(func(fd uintptr) { // fails only for a closed pipe, which has nothing to flush
		for totalBytes := 0; totalBytes <= pipeSize; {
			byteCount, err := c.copyChunk(&fdReader{fd: int(fd), peekPipe: c.pool.peekPipe})
			if err != nil {
				return
			}
			totalBytes += byteCount
		}
	})
}

// fdReader is the peekReader for one call of copyChunk.
type fdReader struct {
	fd       int
	peekPipe *peekPipe
	// consumed is set if Peek had to use read(2), because tee(2) does not support terminals.
	consumed bool
}

func (r *fdReader) Peek(buffer []byte) (int, error) {
	byteCount, err := r.peekPipe.peekFIFO(r.fd, buffer)
	r.consumed = errors.Is(err, unix.EINVAL)
	if r.consumed {
		byteCount, err = unix.Read(r.fd, buffer)
	}
	switch {
	case errors.Is(err, unix.EINTR):
		return 0, nil
	case err != nil:
		return 0, err
	case byteCount == 0:
		return 0, io.EOF
	}
	return byteCount, nil
}

func (r *fdReader) Discard(peeked []byte) {
	if !r.consumed {
		_, _ = unix.Read(r.fd, peeked) // the bytes are buffered, so the read neither blocks nor fails
	}
}

// peekPipe reads a FIFO without consuming it: tee(2) copies the FIFO's data to this pipe, which is then read.
type peekPipe struct {
	mu      sync.Mutex
	readFD  int
	writeFD int
}

func newPeekPipe() (*peekPipe, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	return &peekPipe{readFD: fds[0], writeFD: fds[1]}, nil
}

func (p *peekPipe) peekFIFO(fifoFD int, buffer []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if byteCount, err := unix.Tee(fifoFD, p.writeFD, len(buffer), unix.SPLICE_F_NONBLOCK); byteCount <= 0 {
		return 0, err
	}
	return unix.Read(p.readFD, buffer)
}
