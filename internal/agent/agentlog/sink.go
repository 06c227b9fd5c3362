// Package agentlog writes the agent's own log to syslog or the Event Log, and optionally to Cloud Logging, through Google's
// guest logging library.
//
// Logging never blocks and never fails. The library's state is global and unsynchronized, so only one goroutine calls it,
// and a process must have only one Sink. No Cloud Logging client is created until SetCloudProject sets a project.
package agentlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/GoogleCloudPlatform/guest-logging-go/logger"
	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/time/rate"

	"berth/internal/platform/version"
)

const (
	// logName is the syslog tag, the Event Log source and the log name in Cloud Logging.
	logName   = "berth"
	queueSize = 512
	// During an outage the library buffers up to 1 GiB, and drops 1,000 entries every ten minutes. A lower rate than that
	// keeps its buffer small.
	cloudRate  = 1
	cloudBurst = 200
	// reopenInterval is the minimum time between attempts to connect to syslog. An attempt is made only when a line is logged.
	reopenInterval = 10 * time.Second
	closeTimeout   = time.Second
)

// line is one record, as text and as a JSON object.
type line struct {
	severity logger.Severity
	text     string
	// fields is nil and project is empty if the line is not exported to Cloud Logging.
	fields  json.RawMessage
	project string
}

// Sink is a logger together with the queue and the destinations of its lines. It is safe for concurrent use.
type Sink struct {
	*slog.Logger
	lines         chan line
	closing, done chan struct{}
	project       atomic.Pointer[string]
	droppedCount  atomic.Int64

	// Only processQueue accesses the remaining fields. fallback receives the lines while syslog is unavailable.
	fallback                           io.Writer
	localInitialized, cloudInitialized bool
	lastLocalInitAt                    time.Time
	cloudLimiter                       *rate.Limiter
}

// Open starts a Sink. Lines are also written to standard error, unless that is the journal, which would duplicate them.
func Open() *Sink {
	s := &Sink{
		lines: make(chan line, queueSize), closing: make(chan struct{}), done: make(chan struct{}),
		fallback: io.Discard, cloudLimiter: rate.NewLimiter(cloudRate, cloudBurst),
	}
	var h slog.Handler = handler{s, func(h slog.Handler) slog.Handler { return h }}
	if journaled, _ := journal.StderrIsJournalStream(); journaled { // false on error
		s.fallback = os.Stderr
	} else {
		h = slog.NewMultiHandler(slog.NewTextHandler(os.Stderr, nil), h)
	}
	s.Logger = slog.New(h)
	s.SetCloudProject("")
	go s.processQueue()
	return s
}

// SetCloudProject exports subsequent lines to the Cloud Logging of project, or stops the export if project is empty. Set a
// project only on a machine with a metadata server, because the library probes for one.
func (s *Sink) SetCloudProject(project string) { s.project.Store(&project) }

// Close writes the queued lines. It waits for at most closeTimeout.
func (s *Sink) Close() {
	close(s.closing)
	select {
	case <-s.done:
	case <-time.After(closeTimeout):
	}
}

func (s *Sink) enqueueLine(l line) {
	select {
	case s.lines <- l:
	default:
		s.droppedCount.Add(1)
	}
}

func (s *Sink) processQueue() {
	defer close(s.done)
	for {
		select {
		case l := <-s.lines:
			s.writeLine(l)
		case <-s.closing:
			for len(s.lines) > 0 {
				s.writeLine(<-s.lines)
			}
			logger.Close()
			return
		}
		if count := s.droppedCount.Swap(0); count > 0 {
			s.writeLine(line{severity: logger.Warning, text: fmt.Sprintf("%d lines were dropped because syslog was too slow", count)})
		}
	}
}

func (s *Sink) writeLine(l line) {
	opts := logger.LogOpts{LoggerName: logName, FormatFunction: func(e logger.LogEntry) string { return e.Message }}
	if !s.localInitialized && time.Since(s.lastLocalInitAt) > reopenInterval {
		s.localInitialized = logger.Init(context.Background(), opts) == nil
		s.lastLocalInitAt = time.Now()
	}
	if !s.localInitialized {
		fmt.Fprintf(s.fallback, "%s %s\n", l.severity, l.text)
	}
	if !s.cloudInitialized && l.project != "" {
		opts.DisableLocalLogging = true
		opts.ProjectName = l.project
		opts.UserAgent = logName + "/" + version.String()
		s.cloudInitialized = logger.Init(context.Background(), opts) == nil
	}
	entry := logger.LogEntry{Severity: l.severity, Message: l.text, StructuredPayload: localOnlyPayload{}}
	if l.fields != nil && s.cloudLimiter.Allow() {
		entry.StructuredPayload = l.fields
	}
	logger.Log(entry)
}

// localOnlyPayload excludes an entry from Cloud Logging. The library has no option for that once it has a client, but it
// drops an entry whose payload cannot be encoded.
type localOnlyPayload struct{}

func (localOnlyPayload) MarshalJSON() ([]byte, error) { return nil, errors.ErrUnsupported }
