package stdio

import "berth/internal/platform/process"

// outputPipe is the read end of a named pipe.
type outputPipe = *process.Pipe

// copyUntilClosed returns when the pipe is closed or has no writer left.
func (c *logCopier) copyUntilClosed() {
	for c.pipe.WaitUntilReadable() == nil {
		c.flushPipe()
	}
}

// flushPipe copies the buffered output. It stops after pipeSize bytes, so a continuous writer cannot block it.
func (c *logCopier) flushPipe() {
	for totalBytes := 0; totalBytes <= pipeSize; {
		byteCount, _ := c.copyChunk(c.pipe) // a broken pipe has nothing to flush
		if byteCount == 0 {
			return
		}
		totalBytes += byteCount
	}
}
