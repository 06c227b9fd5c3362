package metadata_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"berth/internal/metadata"
	"berth/internal/pod"
	"berth/test/testutil"
	"berth/test/testutil/fakemetadata"
)

type publisherFixture struct {
	*metadata.Publisher
	t            *testing.T
	server       *fakemetadata.Server
	client       *metadata.Client
	pods         atomic.Pointer[[]pod.Status]
	logLineCount atomic.Int32
}

// Write counts the publisher's log lines.
func (p *publisherFixture) Write(line []byte) (int, error) {
	p.logLineCount.Add(1)
	return len(line), nil
}

func withPublisher(t *testing.T, enabled string, test func(*testing.T, *publisherFixture)) {
	withServer(t, func(t *testing.T, server *fakemetadata.Server, client *metadata.Client) {
		testutil.RequireNoError(t, server.SetProjectAttribute("enable-guest-attributes", enabled))
		p := &publisherFixture{t: t, server: server, client: client}
		p.Publisher = metadata.NewPublisher(client, slog.New(slog.NewTextHandler(p, nil)), runUntracked)
		p.setMessage("first")
		var count uint64
		go p.Run(t.Context(), func() pod.Report {
			count++
			module := pod.ModuleStatus{ID: "pods", ReconcileCount: count, LastDurationMs: float64(count)}
			return pod.Report{Time: time.Now(), Pods: *p.pods.Load(), Modules: []pod.ModuleStatus{module}}
		})
		advanceClock(time.Second)
		test(t, p)
	})
}

func (p *publisherFixture) setPods(pods ...pod.Status) {
	p.pods.Store(&pods)
	p.Notify()
}

func (p *publisherFixture) setMessage(message string) {
	p.setPods(pod.Status{Name: "web", Message: message})
}

func (p *publisherFixture) readReport() (report pod.Report) {
	p.t.Helper()
	value, _ := p.server.GetGuestAttribute(metadata.StatusAttribute)
	testutil.RequireNoError(p.t, json.Unmarshal([]byte(value), &report))
	return report
}

func (p *publisherFixture) requireMessage(message string) {
	p.t.Helper()
	if got := p.readReport().Pods[0].Message; got != message {
		p.t.Fatalf("published message: expected %q, got %q", message, got)
	}
}

func TestPublisher_RateLimitAndLatestReport(t *testing.T) {
	for seed := range uint64(5) {
		withPublisher(t, "TRUE", func(t *testing.T, p *publisherFixture) {
			random := rand.New(rand.NewPCG(seed, 0))
			for i := range 500 {
				p.server.SetFault([]fakemetadata.Fault{fakemetadata.FaultThrottled, fakemetadata.FaultHang, "", "", "", "", ""}[random.IntN(7)])
				p.setMessage(fmt.Sprint(i))
				advanceClock(time.Duration(random.ExpFloat64() * float64(time.Second<<seed) / 2))
			}
			p.server.SetFault(fakemetadata.FaultNone)
			advanceClock(21 * time.Second)
			p.requireMessage("499")
			writes := p.server.GuestWriteTimes()
			for i, at := range writes {
				if i >= 6 && at.Sub(writes[i-6]) <= time.Minute || i >= 3 && at.Sub(writes[i-3]) <= time.Second {
					t.Fatalf("seed %d: too many writes by %v: %v", seed, at, writes[max(0, i-6):i])
				}
			}
		})
	}
}

func TestPublisher_PullProgressDoesNotDelayChanges(t *testing.T) {
	withPublisher(t, "TRUE", func(t *testing.T, p *publisherFixture) {
		for i := range int64(100) {
			p.setPods(pod.Status{Name: "web", Message: "pulling", Pull: &pod.PullProgress{DownloadedBytes: i}})
			advanceClock(time.Second)
		}
		if done := p.readReport().Pods[0].Pull.DownloadedBytes; done < 80 {
			t.Errorf("progress stuck at %d", done)
		}
		for _, message := range []string{"running", "ready"} {
			p.setMessage(message)
			advanceClock(time.Second)
			p.requireMessage(message)
		}
	})
}

func TestPublisher_UnchangedReportIsOnlyRefreshed(t *testing.T) {
	withPublisher(t, "TRUE", func(t *testing.T, p *publisherFixture) {
		for range 11 * 60 {
			p.Notify()
			advanceClock(time.Second)
		}
		if writes, age := p.server.GuestWriteTimes(), time.Since(p.readReport().Time); len(writes) != 3 || age > 5*time.Minute {
			t.Errorf("expected 3 writes and a report at most 5 minutes old, got age %v and writes at %v", age, writes)
		}
	})
}

func TestPublisher_GuestAttributesDisabled(t *testing.T) {
	for _, watching := range []bool{false, true} {
		withPublisher(t, "FALSE", func(t *testing.T, p *publisherFixture) {
			detectionDelay := time.Minute
			if watching {
				detectionDelay = time.Second
				startWatch(t, p.client, metadata.ScopeInstance)
			}
			for i := range 200 {
				p.setMessage(fmt.Sprint(i))
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				testutil.RequireNoError(t, p.Flush(ctx))
				cancel()
				advanceClock(time.Second)
			}
			if writes := len(p.server.GuestWriteTimes()); writes > 5 || p.logLineCount.Load() != 1 {
				t.Errorf("%d writes, %d log lines", writes, p.logLineCount.Load())
			}
			testutil.RequireNoError(t, p.server.SetInstanceAttribute("enable-guest-attributes", "yes"))
			advanceClock(detectionDelay)
			p.requireMessage("199")
		})
	}
}

func TestPublisher_FlushWaitsForDelivery(t *testing.T) {
	withPublisher(t, "TRUE", func(t *testing.T, p *publisherFixture) {
		for i := range 10 {
			p.setMessage(fmt.Sprint(i))
			testutil.RequireNoError(t, p.Flush(t.Context()))
			p.requireMessage(fmt.Sprint(i))
		}
		p.server.SetFault(fakemetadata.FaultUnavailable)
		p.setMessage("lost")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if p.Flush(ctx) == nil {
			t.Error("Flush succeeded during an outage")
		}
	})
}

func TestPublisher_LargeReportKeepsUpdateResults(t *testing.T) {
	for _, test := range []struct{ pods, messageBytes, minPods int }{
		{2, 1 << 20, 2}, {200, 5000, 200}, {1200, 10, 1200}, {4000, 10, 1000},
	} {
		withPublisher(t, "TRUE", func(t *testing.T, p *publisherFixture) {
			pods := make([]pod.Status, test.pods)
			long := "start" + strings.Repeat("é<", test.messageBytes/3) + "\xffcause"
			for i := range pods {
				hash := pod.ComputeHash(fmt.Sprint(i))
				pods[i] = pod.Status{
					Name: pod.Name(fmt.Sprint("p", i)), Update: pod.UpdateCurrent, IntentHash: hash, RevisionHash: hash,
					Message: long, Warnings: []string{long},
				}
			}
			last := &pods[test.pods-1]
			last.Update = pod.UpdateRolledBack
			p.setPods(pods...)
			testutil.RequireNoError(t, p.Flush(t.Context()))
			got := map[pod.Name]pod.Status{}
			for _, status := range p.readReport().Pods {
				got[status.Name] = status
			}
			kept := got[last.Name]
			lostCause := test.pods <= 200 && !strings.HasSuffix(kept.Message, "cause")
			if len(got) < test.minPods || kept.Update != last.Update || kept.IntentHash != last.IntentHash || lostCause {
				t.Errorf("%+v: got %d pods; the rolled-back pod is %.300v", test, len(got), kept)
			}
			if last.Message != long || last.Warnings[0] != long {
				t.Error("the caller's report was modified")
			}
		})
	}
}

func runUntracked(write func() error) error { return write() }

func TestPublisher_FlushOvertakesEmptyBucket(t *testing.T) {
	withPublisher(t, "TRUE", func(t *testing.T, p *publisherFixture) {
		for i := range 5 {
			p.setMessage(fmt.Sprint(i))
			time.Sleep(time.Second)
		}
		p.setMessage("last")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		testutil.RequireNoError(t, p.Flush(ctx))
		p.requireMessage("last")
	})
}
