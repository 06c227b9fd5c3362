package node

import (
	"context"

	"golang.org/x/time/rate"

	"berth/internal/api/consulkv"
	"berth/internal/platform/retry"
	"berth/internal/platform/syncutil"
)

// watchPrefix notifies dirty whenever the keys under prefix may have changed, until ctx is done.
func (n *Node) watchPrefix(ctx context.Context, prefix string, dirty syncutil.Notifier) {
	// A blocking query on an empty prefix can return after any write to the store, so limit the query rate.
	limiter := rate.NewLimiter(2, 20)
	backoff := retry.NewJitteredBackoff(consulkv.InitialRetryInterval, consulkv.MaxRetryInterval)
	var index uint64
	var wasEmpty bool
	for limiter.Wait(ctx) == nil {
		query, cancel := consulkv.NewBlockingQuery(ctx, index, consulkv.WatchTimeout)
		keys, meta, err := n.client.KV().Keys(prefix, "", query)
		cancel()
		if err != nil {
			// The syncer's read then reports the error.
			dirty.Notify()
			index = 0
			wasEmpty = false
			backoff.Sleep(ctx)
			continue
		}
		backoff.Reset()
		// Compare for inequality, because the index can decrease after a snapshot restore.
		if meta.LastIndex != index && (!wasEmpty || len(keys) > 0) {
			dirty.Notify()
		}
		index = max(meta.LastIndex, 1)
		wasEmpty = len(keys) == 0
	}
}
