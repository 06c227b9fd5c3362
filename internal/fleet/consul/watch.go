package consul

import (
	"context"
	"iter"
	"time"

	"berth/internal/api/consulkv"
	"berth/internal/fleet"
	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
	"berth/internal/pod"
)

const (
	// healthQueryTimeout is short, so that more than maxWatches watches can share the watch slots.
	healthQueryTimeout = 2 * time.Second
	// missingKeyDelay throttles queries for a missing key, which can return after any write to the store.
	missingKeyDelay = 100 * time.Millisecond
)

// WatchReports implements fleet.Backend. Report.Time is the time of the read, because a health key exists only while its
// node's session is alive.
func (b *Backend) WatchReports(ctx context.Context, node string, name pod.Name) iter.Seq2[fleet.Report, error] {
	return func(yield func(fleet.Report, error) bool) {
		backoff := retry.NewJitteredBackoff(consulkv.InitialRetryInterval, maxRetryInterval)
		var index uint64
		for ctx.Err() == nil {
			report, nextIndex, err := b.pollReport(ctx, node, name, index)
			index = nextIndex
			switch {
			case ctx.Err() != nil:
			case err != nil && consulkv.IsPermanent(err):
				yield(fleet.Report{}, err)
				return
			case err != nil:
				if !yield(fleet.Report{UnavailableReason: "Consul is unavailable"}, nil) {
					return
				}
				backoff.Sleep(ctx)
			case !yield(report, nil):
				return
			case len(report.Pods) == 0:
				syncutil.Sleep(ctx, missingKeyDelay)
			}
		}
		yield(fleet.Report{}, ctx.Err())
	}
}

// ReadReport implements fleet.Backend.
func (b *Backend) ReadReport(ctx context.Context, node string, name pod.Name) (fleet.Report, error) {
	return newRetryPolicy().RetryValue(ctx, func() (fleet.Report, error) {
		report, _, err := b.queryReport(ctx, node, name, 0)
		return report, err
	})
}

// RecheckLimit implements fleet.Backend.
func (b *Backend) RecheckLimit() fleet.RecheckLimit {
	return fleet.RecheckLimit{NodeCount: maxWatches, Interval: time.Second}
}

// pollReport calls queryReport once a watch slot is free.
func (b *Backend) pollReport(ctx context.Context, node string, name pod.Name, index uint64) (fleet.Report, uint64, error) {
	select {
	case b.watchSlots <- struct{}{}:
		defer func() { <-b.watchSlots }()
	case <-ctx.Done():
		return fleet.Report{}, 0, ctx.Err()
	}
	return b.queryReport(ctx, node, name, index)
}

// queryReport makes one query of the pod's health key, which blocks unless index is 0, and returns the report and the next index.
func (b *Backend) queryReport(ctx context.Context, node string, name pod.Name, index uint64) (fleet.Report, uint64, error) {
	if b.getApplication() != "" {
		return b.queryApplicationReport(ctx, node, index)
	}
	query, cancel := consulkv.NewBlockingQuery(ctx, index, healthQueryTimeout)
	defer cancel()
	pair, meta, err := b.client.KV().Get(consulkv.HealthKey(node, name), query)
	if err != nil {
		return fleet.Report{}, 0, err
	}
	if pair == nil {
		report, err := b.explainMissingHealth(ctx, node, name)
		return report, meta.LastIndex, err
	}
	status, err := consulkv.DecodeHealth(name, pair.Value)
	if err != nil {
		return fleet.Report{UnavailableReason: err.Error()}, meta.LastIndex, nil
	}
	return fleet.Report{Time: time.Now(), Pods: []pod.Status{status}}, meta.LastIndex, nil
}

// explainMissingHealth returns the report of a node without a health key for id. That is missing if the pod was removed or the node
// is down. In the second case the reality key remains.
func (b *Backend) explainMissingHealth(ctx context.Context, node string, id pod.Name) (fleet.Report, error) {
	reality, err := consulkv.GetKey(ctx, b.client, consulkv.RealityKey(node, id))
	if reality != nil {
		return fleet.Report{UnavailableReason: reasonNoHealth}, nil
	}
	return fleet.Report{Time: time.Now()}, err
}
