package agentlog

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/GoogleCloudPlatform/guest-logging-go/logger"

	"berth/test/testutil"
)

// newTestSink returns a Sink without processQueue, so that its lines stay in the queue and reach neither syslog nor the network.
func newTestSink(queueCapacity int) *Sink {
	sink := &Sink{lines: make(chan line, queueCapacity)}
	sink.Logger = slog.New(handler{sink: sink, applyAttrs: func(h slog.Handler) slog.Handler { return h }})
	sink.SetCloudProject("")
	return sink
}

func TestHandler_EscapesAndTruncates(t *testing.T) {
	sink := newTestSink(1)
	sink.With("pod", "web").Warn("pull failed", "error", "a\nb", "body", strings.Repeat("x", maxValueBytes+1))
	actual := <-sink.lines
	testutil.AssertDeepEqual(t, actual.text, `"pull failed" pod=web error="a\nb" body=`+strings.Repeat("x", maxValueBytes)+"...")
	testutil.AssertDeepEqual(t, actual.severity, logger.Warning)
	if actual.fields != nil {
		t.Errorf("expected no Cloud Logging payload without a project, got %s", actual.fields)
	}
}

func TestHandler_CloudLoggingPayload(t *testing.T) {
	sink := newTestSink(1)
	sink.SetCloudProject("shop")
	sink.Info("started", "pod", "web")
	actual := <-sink.lines
	testutil.AssertDeepEqual(t, actual.project, "shop")
	testutil.AssertDeepEqual(t, string(actual.fields), `{"message":"started","pod":"web"}`+"\n")
}

func TestHandler_FullQueueDropsLines(t *testing.T) {
	sink := newTestSink(2)
	for range 5 {
		sink.Info("line")
	}
	testutil.AssertDeepEqual(t, sink.droppedCount.Load(), 3)
}
