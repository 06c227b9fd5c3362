//go:build linux || windows

package process

// ID returns the PID and the start time of the process.
func (p *Process) ID() ID { return p.id }

// Done returns a channel that is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// HasExited reports whether Done is closed.
func (p *Process) HasExited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait blocks until the process has exited. It can be called any number of times.
func (p *Process) Wait() ExitStatus {
	<-p.done
	return p.exitStatus
}
