package stdio

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

type platformPool struct {
	peekPipe *peekPipe
	// inheritedFDs has the descriptors from before an upgrade that no Streams has claimed, by name. Pool.mu guards it.
	inheritedFDs map[string]int
}

// NewPool returns a Pool. inheritedFDs is the result of DuplicateFDs before this process called exec, or nil.
func NewPool(inheritedFDs map[string]int) (*Pool, error) {
	pipe, err := newPeekPipe()
	if err != nil {
		return nil, fmt.Errorf("create pipe for tee: %w", err)
	}
	return newPool(platformPool{peekPipe: pipe, inheritedFDs: inheritedFDs}), nil
}

// DuplicateFDs returns a duplicate of each open pipe and terminal, by name. The duplicates stay open across exec(2).
// The caller must close them if it does not exec.
func (p *Pool) DuplicateFDs() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	fds := map[string]int{}
	for copier := range p.copiers {
		conn, err := copier.pipe.SyscallConn()
		if err != nil {
			continue
		}
		_ = conn.Control(func(fd uintptr) { // fails only for a pipe that was just closed, which is not needed
			if duplicate, err := unix.Dup(int(fd)); err == nil {
				fds[copier.name] = duplicate
			}
		})
	}
	return fds
}

// claimInheritedFile returns the file with the given name from before an upgrade, or nil.
func (p *Pool) claimInheritedFile(name string) *os.File {
	p.mu.Lock()
	defer p.mu.Unlock()
	fd, found := p.inheritedFDs[name]
	if !found {
		return nil
	}
	delete(p.inheritedFDs, name)
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), name)
}

// CloseUnclaimedFDs closes the inherited descriptors that no Streams has reattached to.
func (p *Pool) CloseUnclaimedFDs() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fd := range p.inheritedFDs {
		_ = unix.Close(fd)
	}
	p.inheritedFDs = nil
}
