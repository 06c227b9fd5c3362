package process

import (
	"crypto/rand"
	"errors"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"
)

// newPipe creates a pipe with synchronous writes and overlapped reads. Only a named pipe supports overlapped I/O.
func newPipe(size uint32) (readEnd windows.Handle, writeEnd *os.File, err error) {
	name := `\\.\pipe\berth-` + rand.Text()
	nameUTF16 := windows.StringToUTF16Ptr(name)
	const access = windows.PIPE_ACCESS_INBOUND | windows.FILE_FLAG_OVERLAPPED | windows.FILE_FLAG_FIRST_PIPE_INSTANCE
	readEnd, err = windows.CreateNamedPipe(nameUTF16, access, windows.PIPE_REJECT_REMOTE_CLIENTS, 1, size, size, 0, nil)
	if err != nil {
		return 0, nil, err
	}
	// The pipe has one instance, so if this call succeeds, no other client has connected or can connect.
	handle, err := windows.CreateFile(nameUTF16, windows.GENERIC_WRITE|windows.FILE_READ_ATTRIBUTES, 0, nil, windows.OPEN_EXISTING, 0, 0)
	if err != nil {
		return 0, nil, errors.Join(err, windows.CloseHandle(readEnd))
	}
	return readEnd, os.NewFile(uintptr(handle), name), nil
}

// Pipe is the read end of a pipe. It consumes no data while it waits, so the death of the reader loses nothing. It is not an
// os.File, because that would permanently associate the pipe with this process's I/O completion port.
type Pipe struct {
	// closeEvent is set to cancel a pending read.
	closeEvent windows.Handle
	closeOnce  sync.Once

	// mu is read-locked while the handles are in use. handle is zero after Close.
	mu     sync.RWMutex
	handle windows.Handle
}

func openPipe(handle windows.Handle) (*Pipe, error) {
	closeEvent, err := windows.CreateEvent(nil, 1, 0, nil)
	if err != nil {
		return nil, errors.Join(err, windows.CloseHandle(handle))
	}
	return &Pipe{closeEvent: closeEvent, handle: handle}, nil
}

// WaitUntilReadable blocks until data may be available. It returns an error if the pipe is closed, or is empty with no writer.
func (p *Pipe) WaitUntilReadable() error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	_, err := p.readOverlapped(nil)
	return err
}

// Peek copies the available bytes, if any, to buffer without consuming them.
func (p *Pipe) Peek(buffer []byte) (int, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	var byteCount uint32
	data := unsafe.Pointer(&buffer[0])
	err := callKernel32("PeekNamedPipe", uintptr(p.handle), uintptr(data), uintptr(len(buffer)), uintptr(unsafe.Pointer(&byteCount)), 0, 0)
	return int(byteCount), err
}

// Discard consumes the bytes that Peek returned.
func (p *Pipe) Discard(peeked []byte) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	_, _ = p.readOverlapped(peeked) // the bytes are buffered, so the read fails only after Close
}

func (p *Pipe) readOverlapped(buffer []byte) (int, error) {
	if p.handle == 0 {
		return 0, os.ErrClosed
	}
	done, err := windows.CreateEvent(nil, 1, 0, nil)
	if err != nil {
		return 0, err
	}
	defer windows.CloseHandle(done)
	// The kernel writes to both after ReadFile has returned, so they must not be on a movable goroutine stack.
	overlapped := &windows.Overlapped{HEvent: done}
	var pinned runtime.Pinner
	defer pinned.Unpin()
	pinned.Pin(overlapped)
	pinned.Pin(unsafe.SliceData(buffer))
	var byteCount uint32
	err = windows.ReadFile(p.handle, buffer, &byteCount, overlapped)
	if errors.Is(err, windows.ERROR_IO_PENDING) {
		event, _ := windows.WaitForMultipleObjects([]windows.Handle{done, p.closeEvent}, false, windows.INFINITE)
		if event != windows.WAIT_OBJECT_0 {
			_ = windows.CancelIoEx(p.handle, overlapped) // fails if the read has just completed
		}
	} else if err != nil {
		return 0, err
	}
	err = windows.GetOverlappedResult(p.handle, overlapped, &byteCount, true)
	return int(byteCount), err
}

// Close cancels any pending read and closes the handle. It is idempotent.
func (p *Pipe) Close() (err error) {
	p.closeOnce.Do(func() {
		err = windows.SetEvent(p.closeEvent)
		p.mu.Lock()
		defer p.mu.Unlock()
		err = errors.Join(err, windows.CloseHandle(p.handle), windows.CloseHandle(p.closeEvent))
		p.handle = 0
	})
	return err
}
