package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"berth/internal/platform/process"
	"berth/internal/supervisor/driver"
)

// fakeHost is a processHost whose processes exist only in memory. It records the operations on them as events.
type fakeHost struct {
	mu     sync.Mutex
	events []string
	// attempts has the process of each attempt that exists, by attempt ID.
	attempts map[string]*fakeProcess
	lastPID  int
	// failures maps an event to the error of its next occurrence.
	failures map[string]error
}

func newFakeHost() *fakeHost {
	return &fakeHost{attempts: map[string]*fakeProcess{}, failures: map[string]error{}}
}

// recordEvent appends an event, and returns the error that failOnce set for it.
func (h *fakeHost) recordEvent(operation, subject string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	event := operation + " " + subject
	h.events = append(h.events, event)
	err := h.failures[event]
	delete(h.failures, event)
	return err
}

func (h *fakeHost) failOnce(event string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failures[event] = err
}

func (h *fakeHost) takeEvents() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	events := h.events
	h.events = nil
	return events
}

func (h *fakeHost) addProcess(attemptID string) *fakeProcess {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastPID++
	added := &fakeProcess{host: h, attemptID: attemptID, id: process.ID{PID: h.lastPID}, done: make(chan struct{})}
	h.attempts[attemptID] = added
	return added
}

func (h *fakeHost) findProcess(attemptID string) *fakeProcess {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.attempts[attemptID]
}

func (h *fakeHost) NewDriver(driver.Config) driver.Driver { return fakeDriver{host: h} }

func (h *fakeHost) AdoptProcess(id process.ID) driver.Process {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, candidate := range h.attempts {
		if candidate.id == id {
			return candidate
		}
	}
	lost := &fakeProcess{host: h, id: id, done: make(chan struct{})}
	lost.exitWith(process.ExitStatus{Lost: true})
	return lost
}

func (h *fakeHost) ListAttempts() ([]string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.attempts)), nil
}

func (h *fakeHost) RemoveAttempt(attemptID string) error {
	if err := h.recordEvent("remove", attemptID); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.attempts, attemptID)
	return nil
}

func (h *fakeHost) StartHelper(command process.Command, _ *os.File) (driver.HelperProcess, error) {
	return nil, errors.Join(h.recordEvent("helper", strings.Join(command.Argv, " ")), errors.ErrUnsupported)
}

func (h *fakeHost) AdoptHelper(process.ID) driver.HelperProcess { return nil }

// fakeDriver behaves like the container driver: Create returns a waiting process.
type fakeDriver struct {
	host *fakeHost
}

func (d fakeDriver) Create(attempt driver.Attempt) (driver.Process, error) {
	if err := d.host.recordEvent("create", attempt.ID); err != nil {
		return nil, err
	}
	return d.host.addProcess(attempt.ID), nil
}

func (d fakeDriver) Start(attemptID string, created driver.Process) (driver.Process, error) {
	return created, d.host.recordEvent("start", attemptID)
}

func (d fakeDriver) RecoverStart(_ string, created driver.Process) driver.Process {
	if created.HasExited() && created.Wait().Lost {
		return nil
	}
	return created
}

// Exec implements the commands "true", "false" and "sleep DURATION".
func (d fakeDriver) Exec(ctx context.Context, attemptID string, argv []string) (driver.ExecResult, error) {
	_ = d.host.recordEvent("exec", attemptID)
	switch argv[0] {
	case "false":
		return driver.ExecResult{ExitCode: 1, Output: []byte("private output")}, nil
	case "sleep":
		duration, _ := time.ParseDuration(argv[1])
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
	return driver.ExecResult{}, ctx.Err()
}

func (d fakeDriver) BuildExecCommand(_ string, argv []string, _ bool) (process.Command, error) {
	return process.Command{Argv: argv}, nil
}

func (d fakeDriver) KillRemaining(string, driver.Process) int64 { return 0 }

func (d fakeDriver) Remove(attempt driver.Attempt) error { return d.host.RemoveAttempt(attempt.ID) }

func (d fakeDriver) ReattachOutput(attemptID string, _ driver.Process) error {
	return d.host.recordEvent("reattach", attemptID)
}

func (d fakeDriver) FlushOutput() {}

func (d fakeDriver) CloseOutput() {}

// fakeProcess ignores every signal. It runs until it is killed or the test calls exitWith.
type fakeProcess struct {
	host      *fakeHost
	attemptID string
	id        process.ID
	exitOnce  sync.Once
	done      chan struct{}
	status    process.ExitStatus
}

func (p *fakeProcess) exitWith(status process.ExitStatus) {
	p.exitOnce.Do(func() {
		p.status = status
		close(p.done)
	})
}

func (p *fakeProcess) ID() process.ID { return p.id }

func (p *fakeProcess) Done() <-chan struct{} { return p.done }

func (p *fakeProcess) HasExited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *fakeProcess) Wait() process.ExitStatus {
	<-p.done
	return p.status
}

func (p *fakeProcess) Signal(name string) error {
	return p.host.recordEvent("signal", fmt.Sprintf("%s %s", p.attemptID, name))
}

func (p *fakeProcess) Kill() {
	if !p.HasExited() {
		_ = p.host.recordEvent("kill", p.attemptID)
		p.exitWith(process.ExitStatus{Code: 137, Signal: 9})
	}
}

func (p *fakeProcess) Release() {}
