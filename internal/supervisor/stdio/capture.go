package stdio

import (
	"io"
	"os"
	"sync"
	"time"
)

const (
	maxCapturedBytes = 4096
	// captureEOFTimeout limits the wait for EOF, which a background child of the command can delay indefinitely.
	captureEOFTimeout = 100 * time.Millisecond
)

// Capture collects the first 4 KiB of the output of a command, and discards the rest.
type Capture struct {
	// File is the write end of the pipe. Pass it to the command as stdout or stderr.
	File *os.File
	eof  chan struct{}

	mu     sync.Mutex
	output []byte
}

// NewCapture creates a pipe and starts reading it. The caller must call Close or ReadOutput.
func NewCapture() (*Capture, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	capture := &Capture{File: writer, eof: make(chan struct{})}
	go func() {
		defer close(capture.eof)
		defer reader.Close()
		// Reading continues until EOF, so that a background child of the command never gets SIGPIPE.
		_, _ = io.Copy(capture, reader)
	}()
	return capture, nil
}

// Write implements io.Writer.
func (c *Capture) Write(chunk []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output = append(c.output, chunk[:min(len(chunk), maxCapturedBytes-len(c.output))]...)
	return len(chunk), nil
}

// Close closes File. Processes that have inherited it can still write. Close is idempotent.
func (c *Capture) Close() { _ = c.File.Close() }

// ReadOutput closes File and returns the collected output. Call it after the command has exited.
func (c *Capture) ReadOutput() []byte {
	c.Close()
	select {
	case <-c.eof:
	case <-time.After(captureEOFTimeout):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output
}
