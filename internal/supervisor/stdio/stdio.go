// Package stdio copies the output of tasks to their logs.
//
// The supervisor is never the only holder of a pipe's read end: on Linux the task's processes hold it too, and on
// Windows the attempt's handle owner does. The supervisor's death therefore breaks no pipe and loses no buffered data.
package stdio

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"berth/internal/pod"
	"berth/internal/state/podlog"
)

// pipeSize is the number of bytes that a pipe buffers while no supervisor reads it. Unused capacity costs no memory.
const pipeSize = 1 << 20

// LogWriter stores output. *podlog.Writer implements it.
type LogWriter interface {
	Write(stream podlog.Stream, chunk []byte)
}

// Config describes the standard streams of one task.
type Config struct {
	Pod pod.Name
	// PathPrefix is the path of the task's FIFOs, without the suffix such as ".stdout".
	PathPrefix string
	// Stdin gives the task an input that stays open and never has data, instead of the null device.
	Stdin bool
	// TTY is set if the task writes to a terminal.
	TTY bool
	Log LogWriter
	// Redact removes secrets from the output of the OCI runtime.
	Redact func(text string) string
}

// Streams manages the standard streams of one task, across all of its attempts.
type Streams struct {
	config Config
	pool   *Pool
	// isRuntimeOutput is set while the OCI runtime, not the task, writes to the pipes.
	isRuntimeOutput atomic.Bool

	mu      sync.Mutex
	copiers map[string]*logCopier
}

// NewStreams returns Streams that have no open pipe yet.
func NewStreams(pool *Pool, config Config) *Streams {
	return &Streams{config: config, pool: pool, copiers: map[string]*logCopier{}}
}

// startCopier copies pipe to the log in the background. It closes any earlier pipe with the same name.
func (s *Streams) startCopier(name string, pipe outputPipe, stream podlog.Stream) {
	copier := &logCopier{
		name:     name,
		pipe:     pipe,
		pool:     s.pool,
		podLogMu: s.pool.getPodLogMutex(s.config.Pod),
		write:    func(chunk []byte) { s.config.Log.Write(stream, s.redactOutput(chunk)) },
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if previous := s.copiers[name]; previous != nil {
		previous.closePipe()
	}
	s.copiers[name] = copier
	s.pool.addCopier(copier)
	go copier.copyUntilClosed()
}

func (s *Streams) listCopiers() []*logCopier {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.copiers))
}

// Flush returns when all output that was written before the call is in the log.
func (s *Streams) Flush() {
	for _, copier := range s.listCopiers() {
		copier.flushPipe()
	}
}

// Close flushes and closes the pipes.
func (s *Streams) Close() {
	for _, copier := range s.listCopiers() {
		copier.flushPipe()
		copier.closePipe()
	}
}

// WithRedaction calls callRuntime and redacts all output that arrives meanwhile. The OCI runtime quotes the container's
// command line, which may contain secrets, when it fails.
func (s *Streams) WithRedaction(callRuntime func() error) error {
	s.isRuntimeOutput.Store(true)
	defer s.isRuntimeOutput.Store(false)
	defer s.Flush()
	return callRuntime()
}

func (s *Streams) redactOutput(chunk []byte) []byte {
	if s.isRuntimeOutput.Load() {
		return []byte(s.config.Redact(string(chunk)))
	}
	return chunk
}

// LinkFIFOs hard-links each FIFO at sourcePrefix to the same suffix at targetPrefix, so that a task can read the output
// of a process that another task started. Both are a Config.PathPrefix. Existing links are not an error.
func LinkFIFOs(sourcePrefix, targetPrefix string) error {
	sourceDir, sourceName := filepath.Split(sourcePrefix)
	entries, err := os.ReadDir(sourceDir)
	errs := []error{err}
	for _, entry := range entries {
		suffix, found := strings.CutPrefix(entry.Name(), sourceName+".")
		if !found {
			continue
		}
		if err := os.Link(sourcePrefix+"."+suffix, targetPrefix+"."+suffix); !errors.Is(err, fs.ErrExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
